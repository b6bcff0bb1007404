"""The builder of the kernel being compiled. Going through it keeps MLIR out of `import wavec.lang`."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from wavec.errors import CompileError

if TYPE_CHECKING:
    from wavec.lang.builder import Builder

ACTIVE: ContextVar["Builder | None"] = ContextVar("builder", default=None)


def builder() -> "Builder":
    active = ACTIVE.get()
    if active is None:
        raise CompileError("this function of wavec.lang can only be called inside a kernel")
    return active
