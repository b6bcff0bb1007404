"""The stream that a launch goes to."""

import sys
from typing import Any

from wavec.errors import LaunchError
from wavec.runtime.torch_internals import current_raw_stream

NULL_STREAM = 0


def stream_handle(stream: Any) -> int:
    """Of a torch stream, one of hip-python's, or a number."""
    try:
        return int(getattr(stream, "cuda_stream", stream))
    except (TypeError, ValueError):
        raise LaunchError(f"expected a torch stream or a HIP stream's handle, not {stream!r}") from None


def current_stream(device: int) -> int:
    """torch's current stream if a ROCm build of it is imported, else the null stream."""
    torch = sys.modules.get("torch")
    if torch and torch.version.hip:
        return current_raw_stream(device)
    return NULL_STREAM
