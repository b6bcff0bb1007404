"""The GPUs of this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from wavec.errors import LaunchError, Unsupported
from wavec.runtime.hip.api import call
from wavec.targets import TARGET_NAMES

_FIRST_WITH_GFX950 = 7


class Device(NamedTuple):
    number: int
    name: str
    architecture: str  # such as gfx942:sramecc+:xnack-
    compute_units: int
    clock_khz: int
    memory_bytes: int

    @property
    def target(self) -> str:
        return self.architecture.partition(":")[0]

    def __str__(self) -> str:
        return (
            f"{self.name}, {self.architecture}, {self.compute_units} CUs at {self.clock_khz / 1e6:.2f} GHz, "
            f"{self.memory_bytes / 2**30:.0f} GiB"
        )


def installed() -> tuple[Device, ...]:
    return _probe()[0]


def missing() -> str | None:
    """Why no GPU can be used, or None if one can."""
    return _probe()[1]


def device(number: int | None = None) -> Device:
    """The GPU of this number; by default the thread's current one, or else the first that wavec serves."""
    found, reason = _probe()
    if reason:
        raise LaunchError(f"there is no usable GPU: {reason}")
    if number is None:
        return next(each for each in _current_first() if each.target in TARGET_NAMES)
    if not 0 <= number < len(found):
        raise LaunchError(f"there is no GPU {number}: HIP sees {len(found)}")
    return found[number]


def matching(target: str) -> int | None:
    return next((each.number for each in _current_first() if each.target == target), None)


def for_backend(backend: str | None, target: str, action: str) -> int | None:
    """The GPU that runs code for `target` under this back end, or None for the emulator."""
    if backend not in (None, "hip", "emulator"):
        reason = "it computes wavec.ops on the host; code objects run on hip or the emulator"
        raise Unsupported(f"cannot {action}", {backend: reason})
    number = None if backend == "emulator" else matching(target)
    if number is None and backend == "hip":
        raise Unsupported(f"cannot {action}", {"hip": missing() or f"no GPU here is a {target}"})
    return number


@contextmanager
def selected(number: int) -> Iterator[None]:
    """Makes a GPU the thread's current one, and then puts the caller's back."""
    previous = call("hipGetDevice")
    if previous == number:
        yield
        return
    call("hipSetDevice", number)
    try:
        yield
    finally:
        call("hipSetDevice", previous)


def _current_first() -> tuple[Device, ...]:
    found = installed()
    return (found[call("hipGetDevice")], *found) if len(found) > 1 else found


@cache
def _probe() -> tuple[tuple[Device, ...], str | None]:
    too_old = ""
    try:
        major, minor = divmod(call("hipRuntimeGetVersion") // 100_000, 100)
        if major < _FIRST_WITH_GFX950:  # which may not even list such a GPU
            too_old = f"gfx950 needs ROCm {_FIRST_WITH_GFX950}, and this is HIP {major}.{minor}"
        found = tuple(map(_describe, range(call("hipGetDeviceCount"))))
    except LaunchError as error:
        return (), f"{error.message} ({too_old})" if too_old else error.message
    except ImportError as error:
        return (), f"hip-python cannot be imported ({error})"
    targets = [each.target for each in found]
    if too_old and "gfx950" in targets:
        return (), too_old
    if set(targets) & set(TARGET_NAMES):
        return found, None
    unserved = f"wavec serves {', '.join(TARGET_NAMES)}, not {', '.join(targets)}"
    return found, unserved if found else "HIP finds no GPU"


def _describe(number: int) -> Device:
    found = call("hipGetDeviceProperties", number)
    return Device(
        number,
        found.name,
        found.gcnArchName,
        found.multiProcessorCount,
        found.clockRate,
        found.totalGlobalMem,
    )
