"""What a SOURCE names: a file or a library kernel, and perhaps one kernel of it."""

import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Literal, NamedTuple

from wavec.errors import CompileError, Location, users_code
from wavec.usage import CompileUsageError, UsageError

if TYPE_CHECKING:
    from wavec.lang.kernel import Kernel

Kind = Literal["python", "mlir", "assembly", "code object", "library"]

MAX_FILE_BYTES = 256 << 20
_KINDS: dict[str, Kind] = {
    ".py": "python",
    ".mlir": "mlir",
    ".s": "assembly",
    ".hsaco": "code object",
    ".co": "code object",
}


class Source(NamedTuple):
    kind: Kind
    path: str  # or the library's name for it
    kernel: str | None

    @classmethod
    def parse(cls, source: str | os.PathLike[str]) -> "Source":
        if not isinstance(source, str | os.PathLike):
            raise CompileUsageError(f"expected a @wl.kernel function or a path, not {type(source).__name__}")
        path, kernel = os.fspath(source), ""
        if ":" in os.path.basename(path) and not os.path.exists(path):
            path, _, kernel = path.rpartition(":")
        return cls(_KINDS.get(Path(path).suffix.lower(), "library"), path, kernel or None)

    @property
    def is_compiled(self) -> bool:
        return self.kind in ("assembly", "code object")


def read_bytes(path: str, refusal: type[UsageError] = CompileUsageError) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise refusal(f"cannot read the file: {error.strerror}", Location(path, 1)) from None
    if len(data) > MAX_FILE_BYTES:
        raise refusal(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB", Location(path, 1))
    return data


def read_text(path: str, refusal: type[UsageError] = CompileUsageError) -> str:
    try:
        return read_bytes(path, refusal).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CompileError("the file is not UTF-8 text", Location(path, line)) from None


def import_kernel(source: Source) -> "Kernel":
    """Runs a Python file as it is now, and picks its kernel."""
    from wavec.lang.kernel import Kernel

    kernels = {name: value for name, value in vars(_run(source.path)).items() if isinstance(value, Kernel)}
    own = {name: kernel for name, kernel in kernels.items() if kernel.location.file == source.path}
    if source.kernel is None and len(choices := set((own or kernels).values())) == 1:
        return choices.pop()
    if source.kernel is not None and source.kernel in kernels:
        return kernels[source.kernel]
    if not kernels:
        raise CompileError("the file defines no @wl.kernel function", Location(source.path, 1))
    problem = f"there is no kernel {source.kernel}" if source.kernel else "name a kernel, as FILE:KERNEL"
    raise CompileUsageError(f"{problem}; the file has {', '.join(kernels)}", Location(source.path, 1))


def _run(path: str) -> ModuleType:
    text = read_bytes(path)
    module = sys.modules["__wavec_source__"] = ModuleType("__wavec_source__")
    module.__file__ = path
    linecache.clearcache()
    with users_code(Location(path, 1)), _neighbours_importable(Path(path).resolve().parent):
        exec(compile(text, path, "exec"), vars(module))
    return module


@contextmanager
def _neighbours_importable(folder: Path) -> Iterator[None]:
    """Lets a file import helpers beside it, afresh each time.

    They leave no bytecode behind: Python would take it for current after an edit within the same second.
    """
    before, wrote_no_bytecode = set(sys.modules), sys.dont_write_bytecode
    was_importable = folder in {Path(entry).resolve() for entry in sys.path}
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_no_bytecode
        for name in set() if was_importable else sys.modules.keys() - before:
            top = name.partition(".")[0]
            if top not in before and ((folder / f"{top}.py").exists() or (folder / top).is_dir()):
                del sys.modules[name]
