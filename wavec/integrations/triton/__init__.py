"""Runs unchanged Triton and Gluon code on the emulator, with tensors in host memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from wavec.errors import Unsupported
from wavec.runtime import selection

if TYPE_CHECKING:
    from wavec.integrations.triton.device import Device

__all__ = ["use"]


@contextmanager
def use(target: str | None = None, *, autotune: bool = True, **settings: Any) -> Iterator["Device"]:
    """In the block, Triton compiles for `target` and the emulator runs the result. "cuda" is host memory.

    Without `autotune`, an autotuner takes its first configuration that fits, and compiles no other.
    `settings` are the emulator's, as for `wavec.use`. Leaving the block undoes every change.
    """
    if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
        raise Unsupported(f"running Triton code needs {' and '.join(missing)}: install it with pip")
    from wavec.integrations.triton import cuda, driver, tensors, timing
    from wavec.integrations.triton.device import Device

    with selection.use(None, target or selection.default_target(), **settings) as chosen:
        device = Device(chosen)
        with (
            driver.installed(device, autotune),
            timing.installed(autotune),
            cuda.installed(device),
            tensors.installed(device),
        ):
            yield device
