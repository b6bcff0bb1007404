"""Scales the model from one compute unit to a whole launch, and finds the clock that its power allows."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wavec.emulator.timing import power
from wavec.emulator.timing.accesses import Stream
from wavec.emulator.timing.compute_unit import Run, simulate
from wavec.emulator.timing.costs import Records
from wavec.emulator.timing.parameters import HARDWARE, SIMDS, Hardware
from wavec.emulator.timing.placement import Integers
from wavec.emulator.timing.sampling import Dispatch, Samples, sample

__all__ = ["Dispatch", "Estimate", "Samples", "at_one_clock", "estimate", "sample"]

_SIMULATED_INSTRUCTIONS = 300_000  # workgroups are repeated up to this
_FEWEST_ROUNDS = 3
_LONG_WORKGROUP = 100_000  # instructions; alone on a compute unit, it hardly feels the one before it


class Course(NamedTuple):
    """A whole launch at one clock."""

    cycles: float
    run: Run  # of the typical workgroup
    typical_workgroups: float  # the work of the whole launch, in those
    activity: power.Activity


@dataclass(frozen=True)
class Estimate:
    """Cycles are counted at the nominal clock."""

    samples: Samples
    hardware: Hardware
    cycles: float
    matrix_bound: float
    memory_bound: float
    run: Run  # of the typical workgroup
    typical_workgroups: float  # the work of the whole launch, in those
    microseconds: float  # with the launch cost
    gigahertz: float
    microjoules: dict[str, float]  # by what takes them

    @property
    def bound(self) -> float:
        return max(self.matrix_bound, self.memory_bound)

    @property
    def bound_microseconds(self) -> float:
        return self.bound / self.hardware.gigahertz / 1000


def estimate(samples: Samples, latency_scale: float = 1.0, hardware: Hardware | None = None) -> Estimate:
    hardware = (hardware or HARDWARE[samples.dispatch.kernel.target]).with_latencies(latency_scale)
    cycles, run, typical_workgroups, activity = at_one_clock(samples, hardware)
    energy = power.microjoules(activity, hardware)
    share, microseconds = power.settle(energy, [cycles] * len(power.CLOCKS), hardware)
    if share < 1:
        slower = [at_one_clock(samples, hardware.throttled(each)).cycles for each in power.CLOCKS[1:]]
        share, microseconds = power.settle(energy, [cycles, *slower], hardware)
    return Estimate(
        samples,
        hardware,
        cycles,
        matrix_bound=float(activity.matrix_cycles) / SIMDS / hardware.compute_units,
        memory_bound=hardware.memory_bound(samples.reuse.necessary_bytes),
        run=run,
        typical_workgroups=typical_workgroups,
        microseconds=float(microseconds),
        gigahertz=float(share) * hardware.gigahertz,
        microjoules={name: float(amount) for name, amount in power.at_clock(energy, share, hardware).items()},
    )


def at_one_clock(samples: Samples, hardware: Hardware) -> Course:
    count, resident, units = samples.workgroups, samples.occupancy.workgroups, hardware.compute_units
    if samples.lengths is None:
        busiest = -(-count // units)
        run, pace = _steady_state(samples, samples.typical, hardware, busiest, busiest / count)
        cycles, typical_workgroups = run.cycles + (busiest - run.workgroups) * pace, float(count)
        mean_counts = power.count(samples.typical, samples.costs, run)
    else:
        share = resident / min(count, resident * units)
        most = resident if count <= resident * units else count
        runs = {n: _steady_state(samples, s, hardware, most, share) for n, s in samples.streams.items()}
        run, pace = next(iter(runs.values()))
        durations = _interpolate(samples.lengths, {n: resident * pace for n, (_, pace) in runs.items()})
        start_and_end = max(0, run.cycles - run.workgroups * pace)
        cycles = start_and_end + _schedule(durations, hardware, resident) * count / len(durations)
        typical_workgroups = count * float(samples.lengths.mean()) / next(iter(runs))
        weights = [_interpolate(samples.lengths, {m: m == n for m in runs}).mean() for n in runs]
        counts = [power.count(samples.streams[n], samples.costs, each) for n, (each, _) in runs.items()]
        mean_counts = np.dot(weights, counts)
    busy_units = count / -(-count // units)  # on average: the last round may leave some idle
    return Course(cycles, run, typical_workgroups, power.Activity(busy_units * cycles, *count * mean_counts))


def _steady_state(
    samples: Samples, stream: Stream, hardware: Hardware, most: int, share: float
) -> tuple[Run, float]:
    """A run of up to `most` workgroups on a compute unit, and the cycles that each further one adds."""
    resident, length = samples.occupancy.workgroups, len(stream.instructions)
    rounds = max(_FEWEST_ROUNDS, _SIMULATED_INSTRUCTIONS // (resident * length))
    is_long = resident == 1 and length > _LONG_WORKGROUP
    count = 1 if is_long else min(most, rounds * resident)
    run = simulate(stream, samples.costs, samples.reuse, hardware, resident, count, share)
    if is_long and most > 1:
        return run, max(int(run.progress[0, 0]) + hardware.turnover, *run.busy.values())
    if count < _FEWEST_ROUNDS * resident:
        return run, run.cycles / count
    # From the end of the first round until a place is left empty, counting unfinished workgroups' work too.
    cycles, issued = run.progress[count - resident] - run.progress[resident - 1]
    busiest_stage = max(*run.busy.values(), count * _matrix_cycles(samples, stream) / SIMDS)
    return run, max(length * float(cycles / issued), busiest_stage / count)


def _matrix_cycles(samples: Samples, stream: Stream) -> float:
    return float(samples.costs["matrix_cycles"][stream.instructions].sum())


def _interpolate(lengths: Integers, known: dict[int, float]) -> Records:
    return np.interp(lengths, sorted(known), [known[length] for length in sorted(known)])


def _schedule(durations: Records, hardware: Hardware, resident: int) -> float:
    """Chiplets take workgroups in turn, and each starts its next one in the first place that falls free."""
    finish = 0.0
    for chiplet in range(hardware.chiplets):
        places = [0.0] * (resident * hardware.compute_units // hardware.chiplets)
        for duration in durations[chiplet :: hardware.chiplets].tolist():
            heapq.heapreplace(places, places[0] + duration)
        finish = max(finish, *places)
    return finish
