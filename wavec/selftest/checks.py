"""What a check is, and how one runs in a worker."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import wavec
from wavec.errors import LaunchError
from wavec.lazy import NDArray, np
from wavec.references.tolerances import compare
from wavec.runtime.hip.api import call
from wavec.runtime.hip.devices import Device
from wavec.selftest.isolation import alone

Result = dict[str, Any]  # a `status`, and whatever else the report should hold

FAILURES = ("wrong", "fault", "hang", "error", "not run")


class GpuFault(Exception):
    pass


class Gpu(NamedTuple):
    device: Device
    lock: str  # a file
    seconds: float  # after which a check hangs

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """One check has the GPU at a time, so that it is timed alone, and a fault is its own."""
        with alone(self.lock, self.seconds), wavec.use("hip", self.device.target):
            try:
                call("hipSetDevice", self.device.number)
                yield
            except LaunchError as error:
                raise GpuFault(error.message) from error

    def emulated(self, **settings: Any) -> Any:
        return wavec.use("emulator", self.device.target, progress=False, threads=1, **settings)


class Check(NamedTuple):
    name: str  # starts with its section and a slash
    function: Callable[..., Result]  # takes the `Gpu`, and then `args`
    args: tuple[Any, ...]
    is_observation: bool = False  # wavec is right whatever it finds

    def run(self, gpu: Gpu) -> Result:
        try:
            return self.function(gpu, *self.args)
        except GpuFault as fault:
            return {"status": "fault", "detail": str(fault)}
        except Exception as error:
            return {"status": "error", "detail": f"{type(error).__name__}: {error}"}


def compared(
    found: Mapping[str, NDArray[Any]], emulated: Mapping[str, NDArray[Any]], tolerance: float | None
) -> Result:
    """`tolerance` is that of `compare`. With None, the values must be equal."""
    differences, is_identical = [], True
    for name, right in emulated.items():
        if found[name].tobytes() == right.tobytes():
            continue
        is_identical = False
        if tolerance is not None:
            line = compare(name, found[name], right, tolerance)
            differences += [line.replace("the reference", "the emulator")] if line else []
        elif len(wrong := np.argwhere(_differ(found[name], right))):
            at = tuple(wrong[0].tolist())
            first = f"at {list(at)} it is {found[name][at]}, but the emulator has {right[at]}"
            differences.append(f"{name}: {len(wrong)} of {right.size} elements differ; {first}")
    if differences:
        return {"status": "wrong", "detail": "\n".join(differences)}
    return {"status": "passed", "identical": is_identical}


def _differ(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """A NaN's sign and payload are the probes' matter."""
    return (a != b) & ~(np.isnan(a) & np.isnan(b))
