"""The one module that imports MLIR's Python bindings, which come from the `iree-base-compiler` wheel."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from iree.compiler import ir, passmanager
from iree.compiler._mlir_libs._mlir import globals as _bindings

from wavec.errors import Location

__all__ = ["ir", "new_context", "passmanager", "source_location", "without_op_classes"]


def new_context(dialects: Sequence[str] | None = None) -> ir.Context:
    """A context that accepts the tile dialect, whose ops are not registered with MLIR.

    It loads the `dialects` whose ops will be created, or by default all, which takes five times as long.
    """
    context = ir.Context(load_on_create_dialects=dialects)
    context.allow_unregistered_dialects = True
    context.enable_multithreading(False)
    return context


@contextmanager
def without_op_classes() -> Iterator[None]:
    """Stops the bindings from importing a Python class for each op that they hand out. We use none.

    For a dialect that has no classes, such as ours, they would search the disk again at every op.
    """
    packages, _bindings.dialect_search_modules = _bindings.dialect_search_modules, []
    try:
        yield
    finally:
        if packages:  # else an enclosing call, or another thread's, puts them back
            _bindings.dialect_search_modules = packages


def source_location(location: ir.Location) -> Location | None:
    """The innermost file position that an MLIR location holds."""
    if isinstance(location, ir.FileLineColLoc):
        return Location(location.filename, location.start_line, location.start_col)
    if isinstance(location, ir.CallSiteLoc):
        return source_location(location.callee)
    if isinstance(location, ir.NameLoc):
        return source_location(location.child_loc)
    if isinstance(location, ir.FusedLoc):
        return next(filter(None, map(source_location, location.locations)), None)
    return None
