"""Narrowing results to their stored type."""

from typing import Any

from wavec.lazy import NDArray, ml_dtypes, np

# In the order of the registries' `bf16_cvt` codes.
ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero")

_ADDED_BEFORE_TRUNCATING = {"nearest_away": 0x8000, "toward_zero": 0}


def limits(dtype: Any) -> Any:
    """`numpy.finfo`, for the narrow types too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def narrow(x: NDArray[Any], dtype: Any, rounding: str = "nearest_even") -> NDArray[Any]:
    """`x` as `dtype`. Only bfloat16 has a choice of rounding, which starts from float32."""
    if rounding == "nearest_even" or np.dtype(dtype).name != "bfloat16":
        return x.astype(dtype, copy=False)
    bits = x.astype(np.float32).view(np.uint32) + np.uint32(_ADDED_BEFORE_TRUNCATING[rounding])
    rounded = (bits >> 16).astype(np.uint16).view(dtype)
    return np.where(np.isnan(x), np.array(np.nan, dtype), rounded)
