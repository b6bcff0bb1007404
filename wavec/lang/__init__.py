"""The kernel language: `import wavec.lang as wl`."""

from wavec.lang.dtypes import *  # noqa: F403
from wavec.lang.kernel import Kernel, kernel
from wavec.lang.parameters import Const, Tensor, unaligned

__all__ = ["Const", "Kernel", "Tensor", "kernel", "unaligned"]
