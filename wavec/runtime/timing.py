"""Times launches on a GPU with HIP events."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

from wavec.errors import LaunchError
from wavec.runtime.hip import devices
from wavec.runtime.hip.api import call
from wavec.runtime.hip.staging import Staging
from wavec.runtime.launch import Launch
from wavec.runtime.streams import NULL_STREAM

WARM_UP = 10
REPEATS = 100


class Timing(NamedTuple):
    device: devices.Device
    microseconds: list[list[float]]  # for each repeat, of each launch

    @property
    def totals(self) -> list[float]:
        return [sum(repeat) for repeat in self.microseconds]


def time_launches(launches: Sequence[Launch], warm_up: int = WARM_UP, repeats: int = REPEATS) -> Timing:
    """Host arrays are copied to the GPU once. All repeats are enqueued before any is waited for."""
    if not launches:
        raise LaunchError("the problem is empty: there is nothing to time")
    device = launches[0].gpu("hip")
    assert device is not None
    arrays = [array for launch in launches for array in launch.host_arrays()]
    with Staging(arrays, device, NULL_STREAM) as staging, ExitStack() as cleanup:
        steps = [(launch.dispatch(device), launch.staged_values(staging)) for launch in launches]
        events = []
        for _ in range(repeats * len(steps) + 1):
            events.append(call("hipEventCreate"))
            cleanup.callback(call, "hipEventDestroy", events[-1])
        for dispatch, values in steps * warm_up:
            dispatch.enqueue(values, NULL_STREAM)
        call("hipEventRecord", events[0], NULL_STREAM)
        for (dispatch, values), event in zip(steps * repeats, events[1:], strict=True):
            dispatch.enqueue(values, NULL_STREAM)
            call("hipEventRecord", event, NULL_STREAM)
        call("hipEventSynchronize", events[-1])
        times = [1000 * call("hipEventElapsedTime", start, stop) for start, stop in pairwise(events)]
    return Timing(
        devices.device(device), [times[i : i + len(steps)] for i in range(0, len(times), len(steps))]
    )
