"""The tracer of the kernel being compiled. Going through it keeps MLIR out of `import wavec.lang`."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from wavec.errors import CompileError

if TYPE_CHECKING:
    from wavec.lang.tracer import Tracer

ACTIVE: ContextVar["Tracer | None"] = ContextVar("tracer", default=None)


def tracer() -> "Tracer":
    active = ACTIVE.get()
    if active is None:
        raise CompileError("this function of wavec.lang can only be called inside a kernel")
    return active
