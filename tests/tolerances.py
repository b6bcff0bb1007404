"""What a test of an MMA allows: float32's accuracy on the emulator, and what the hardware gives on a GPU."""

import re

from wavec.references.tolerances import COARSE_MFMA_ERROR
from wavec.runtime.hip import devices
from wavec.runtime.selection import current

_COARSE_TYPES = re.compile(r"(f|fp|bf|float)8|e3m2", re.IGNORECASE)


def mma_error(target, *operand_types, exact=0.0):
    """The error allowed in `a @ b`, as a share of `abs(a) @ abs(b)`.

    It is `exact` unless the launch runs on a GPU and an operand is FP8 or FP6 E3M2. A type may be the DSL's,
    NumPy's, an MX format or MLIR's name.
    """
    on_gpu = current().backend in (None, "hip") and devices.matching(target) is not None
    is_coarse = any(_COARSE_TYPES.search(str(each)) for each in operand_types)
    return max(exact, COARSE_MFMA_ERROR) if on_gpu and is_coarse else exact
