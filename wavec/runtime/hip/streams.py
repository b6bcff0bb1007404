"""The stream that a launch goes to when the caller names none."""

import sys

NULL_STREAM = 0


def current_stream(device: int) -> int:
    """torch's current stream if a ROCm build of it is imported, else the null stream."""
    torch = sys.modules.get("torch")
    if torch and torch.version.hip:
        return torch._C._cuda_getCurrentRawStream(device)  # type: ignore[no-any-return]
    return NULL_STREAM
