"""What each op means, in plain float64 NumPy. These are also the `reference` back end."""

from typing import Any

from wavec.lazy import NDArray

Array = NDArray[Any]
