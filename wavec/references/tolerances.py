"""How far a result may be from its reference.

The emulator sums every MFMA as exactly as float32. GPUs do not, when an operand is FP8 or FP6 E3M2.
"""

import math
from typing import Any

from wavec.lazy import NDArray, np
from wavec.references.rounding import limits

# The error of such a sum, over the sum of its terms' magnitudes, as carlushuang/gcnasm allows it on MI355X
# (`valid_vector` in opus_gemm/mxfp8_gemm_16x16x128_scale).
COARSE_MFMA_ERROR = 5e-5
# The error over the result's size is this many ε·√K at most in the tests of AMD's rocRoller on gfx950
# (`gemmAcceptableError`). It allows 32.5 for E4M3, 15 for E3M2, and this for E5M2 with another format.
_ROCROLLER_FACTOR = 5 * 7.58


def coarse_mfma_tolerance(terms: int) -> float:
    """The `tolerance` of `compare` for sums of this many terms."""
    return _ROCROLLER_FACTOR * 2.0**-23 * math.sqrt(terms)


def compare(name: str, actual: NDArray[Any], expected: NDArray[Any], tolerance: float) -> str | None:
    """How an output differs from the reference's, if it does.

    `tolerance` is the error allowed beyond the output's own rounding, over the output's largest value.
    """
    rounding = 0.0 if actual.dtype.kind in "biu" else float(limits(actual.dtype).eps)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    allowed = tolerance * abs(expected).max(where=np.isfinite(expected), initial=0)
    wrong = np.argwhere(~np.isclose(actual, expected, rounding, allowed, equal_nan=True))
    if not len(wrong):
        return None
    first = tuple(wrong[0].tolist())
    return (
        f"{name}: {len(wrong)} of {actual.size} elements differ; "
        f"at {list(first)} it is {actual[first]:.6g}, but the reference has {expected[first]:.6g}"
    )
