"""Changes to Triton and torch that last for one `with` block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_ABSENT = object()


@contextmanager
def replaced(owner: object, **attributes: object) -> Iterator[None]:
    with ExitStack() as undo:
        for name, value in attributes.items():
            if (original := getattr(owner, name, _ABSENT)) is _ABSENT:
                undo.callback(delattr, owner, name)
            else:
                undo.callback(setattr, owner, name, original)
            setattr(owner, name, value)
        yield


def package_of(frame: FrameType) -> str:
    """The top-level package whose code the frame runs."""
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def sees_the_host(frame: FrameType) -> bool:
    """torch and wavec are told the truth, so that they take their CPU paths. Other code sees a GPU."""
    return package_of(frame) in ("torch", "wavec")
