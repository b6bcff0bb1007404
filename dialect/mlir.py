"""The one module that imports MLIR's Python bindings, which come from the `iree-base-compiler` wheel."""

from iree.compiler import ir, passmanager

from wavec.errors import Location

__all__ = ["ir", "new_context", "passmanager", "source_location"]


def new_context() -> ir.Context:
    """A context that accepts the tile dialect, whose ops are not registered with MLIR."""
    context = ir.Context()
    context.allow_unregistered_dialects = True
    context.enable_multithreading(False)
    return context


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
