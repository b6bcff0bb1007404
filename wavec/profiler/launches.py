"""Puts launches through the cycle model."""

from collections.abc import Iterable

from wavec.emulator.timing import gpu
from wavec.errors import LaunchError
from wavec.runtime.launch import Launch


def sample(launch: Launch) -> gpu.Samples:
    """Runs a few workgroups on the emulator, so it writes to a part of the launch's arrays."""
    if launch.device is not None:
        raise LaunchError(f"the cycle model needs arrays in host memory, but one is on GPU {launch.device}")
    return gpu.sample(gpu.Dispatch(launch.kernel, launch.kernarg(), launch.regions(), *launch.geometry))


def estimate(launches: Iterable[Launch], latency_scale: float = 1.0) -> list[gpu.Estimate]:
    """One estimate for each launch that has workgroups."""
    estimates = [gpu.estimate(sample(launch), latency_scale) for launch in launches if 0 not in launch.grid]
    if not estimates:
        raise LaunchError("the problem is empty: there is nothing to profile")
    return estimates
