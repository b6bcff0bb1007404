"""Scales the model from one compute unit to a whole launch, by sampling its workgroups."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wavec.emulator.decode import decode_kernel
from wavec.emulator.instruction import Instruction
from wavec.emulator.launch import launch
from wavec.emulator.settings import Region, Report, Settings, Triple
from wavec.emulator.timing import slices
from wavec.emulator.timing.accesses import Stream, digest
from wavec.emulator.timing.caches import Reuse, measure_reuse
from wavec.emulator.timing.compute_unit import Run, simulate
from wavec.emulator.timing.costs import Records, tabulate
from wavec.emulator.timing.occupancy import Occupancy, occupancy
from wavec.emulator.timing.parameters import HARDWARE, SIMDS, Hardware
from wavec.emulator.timing.placement import Integers, place
from wavec.errors import LaunchError
from wavec.runtime.codeobject import Kernel
from wavec.targets import WAVE_SIZE

_PROBES = 128  # workgroups whose lengths decide whether all are alike
_SURVEY_LIMIT = 1 << 16  # of a larger grid, only a sample is measured
_ALIKE = 1.02
_LONGEST_WAVE = 4_000_000  # instructions; the trace of a workgroup then takes a few gigabytes
_SIMULATED_INSTRUCTIONS = 3_000_000  # workgroups are repeated up to this
_FEWEST_ROUNDS = 3
_REPLAYED_LINES = 40_000_000  # bounds time and memory; with fewer neighbours, L2 seems to miss more
_TRACED_ACCESSES = 200_000  # in one run of neighbours: each takes half a kilobyte


class Dispatch(NamedTuple):
    """A launch with its arguments packed."""

    kernel: Kernel
    kernarg: bytes
    regions: Sequence[Region]
    grid: Triple
    block: Triple
    lds_bytes: int = 0


@dataclass(frozen=True)
class Samples:
    """What the emulator tells of a launch. None of it depends on a latency."""

    dispatch: Dispatch
    program: Sequence[Instruction]
    costs: Records
    occupancy: Occupancy
    lengths: Integers | None  # of the workgroups in their order, unless all are alike
    streams: dict[int, Stream]  # by length: the typical workgroup first, then the extremes
    reuse: Reuse

    @property
    def typical(self) -> Stream:
        return next(iter(self.streams.values()))

    @property
    def workgroups(self) -> int:
        return math.prod(self.dispatch.grid)


@dataclass(frozen=True)
class Estimate:
    samples: Samples
    hardware: Hardware
    cycles: float
    matrix_bound: float
    memory_bound: float
    run: Run  # of the typical workgroup
    typical_workgroups: float  # the work of the whole launch, in those

    @property
    def bound(self) -> float:
        return max(self.matrix_bound, self.memory_bound)

    @property
    def gigahertz(self) -> float:
        return self.hardware.gigahertz

    @property
    def microseconds(self) -> float:
        return self.hardware.launch_microseconds + self.cycles / self.gigahertz / 1000

    @property
    def bound_microseconds(self) -> float:
        return self.bound / self.hardware.gigahertz / 1000


def sample(dispatch: Dispatch) -> Samples:
    """Run a few workgroups, which write to the launch's arrays, and the branches and addresses of more."""
    hardware, count = HARDWARE[dispatch.kernel.target], math.prod(dispatch.grid)
    program = decode_kernel(dispatch.kernel)
    costs, placement = tabulate(program, hardware), place(dispatch.regions)
    waves, offered = -(-math.prod(dispatch.block) // WAVE_SIZE), -(-count // hardware.compute_units)
    fit = occupancy(dispatch.kernel.descriptor, waves, dispatch.lds_bytes, hardware, offered)

    control = slices.control_slice(program)
    surveyed, lengths = _survey(dispatch, control)
    if lengths.max() > _LONGEST_WAVE * (waves if control.reads_lds else 1):
        raise LaunchError(f"a wave runs over {_LONGEST_WAVE:,} instructions: profile a smaller problem")
    alike = lengths.max() <= _ALIKE * lengths.min()
    typical = len(lengths) // 2 if alike else np.abs(lengths - lengths.mean()).argmin()
    streams = {}
    for chosen in [typical] if alike else [typical, lengths.argmin(), lengths.argmax()]:
        if lengths[chosen] not in streams:
            (traces,) = _emulate(dispatch, surveyed[chosen : chosen + 1], trace=True).traces.values()
            streams[int(lengths[chosen])] = digest(traces, costs, placement, hardware)

    typical_lines = len(next(iter(streams.values())).lines)
    neighbours = _neighbours(count, hardware, fit.workgroups)[: _REPLAYED_LINES // (typical_lines + 1) + 1]
    share = len(neighbours) / count
    if not alike:
        share *= np.interp(neighbours, surveyed, lengths).mean() / lengths.mean()
    accesses = max(int(np.count_nonzero(stream.accesses["line_count"])) for stream in streams.values())
    replayed = _trace_addresses(dispatch, program, costs, neighbours, _TRACED_ACCESSES // (accesses + 1) + 1)
    reuse = measure_reuse(replayed, share, costs, placement, hardware)
    return Samples(dispatch, program, costs, fit, None if alike else lengths, streams, reuse)


def estimate(samples: Samples, latency_scale: float = 1.0) -> Estimate:
    hardware = HARDWARE[samples.dispatch.kernel.target].with_latencies(latency_scale)
    count, resident = samples.workgroups, samples.occupancy.workgroups
    matrix_cycles = {length: _matrix_cycles(samples, stream) for length, stream in samples.streams.items()}
    if samples.lengths is None:
        busiest = -(-count // hardware.compute_units)
        run, pace = _steady_state(samples, samples.typical, hardware, busiest, busiest / count)
        cycles = run.cycles + (busiest - run.workgroups) * pace
        matrix, typical_workgroups = count * _matrix_cycles(samples, samples.typical), float(count)
    else:
        share = resident / min(count, resident * hardware.compute_units)
        most = resident if count <= resident * hardware.compute_units else count
        runs = {n: _steady_state(samples, s, hardware, most, share) for n, s in samples.streams.items()}
        run, pace = next(iter(runs.values()))
        durations = _interpolate(samples.lengths, {n: resident * pace for n, (_, pace) in runs.items()})
        start_and_end = max(0, run.cycles - run.workgroups * pace)
        cycles = start_and_end + _schedule(durations, hardware, resident) * count / len(durations)
        matrix = count * float(_interpolate(samples.lengths, matrix_cycles).mean())
        typical_workgroups = count * float(samples.lengths.mean()) / next(iter(runs))
    bounds = matrix / SIMDS / hardware.compute_units, hardware.memory_bound(samples.reuse.necessary_bytes)
    return Estimate(samples, hardware, cycles, *bounds, run, typical_workgroups)


def _emulate(
    dispatch: Dispatch, numbers: Integers, part: slices.Slice | None = None, *, trace: bool
) -> Report:
    """Run the workgroups that are dispatched at these places in the order."""
    z, y, x = (axis.tolist() for axis in np.unravel_index(numbers, dispatch.grid[::-1]))
    settings = Settings(
        checks=False,
        progress=False,
        workgroups=tuple(zip(x, y, z, strict=True)),
        trace=trace,
        only=part.kept if part else None,
        address_only=part.address_only if part else frozenset(),
    )
    return launch(*dispatch, settings)


def _survey(dispatch: Dispatch, control: slices.Slice) -> tuple[Integers, Integers]:
    """Some workgroups, and the instructions that each executes: in its first wave, if that can run alone."""
    count = math.prod(dispatch.grid)
    if not control.reads_lds and dispatch.block[0] > WAVE_SIZE:
        dispatch = dispatch._replace(block=(WAVE_SIZE, 1, 1))
    probes = _spread(count, _PROBES)
    lengths = _emulate(dispatch, probes, control, trace=False).work
    if len(probes) == count or lengths.max() <= _ALIKE * lengths.min():
        return probes, lengths
    surveyed = _spread(count, _SURVEY_LIMIT)
    return surveyed, _emulate(dispatch, surveyed, control, trace=False).work


def _spread(count: int, most: int) -> Integers:
    """The first, the last, and others at random: an even stride could fall in step with the grid."""
    if count <= most:
        return np.arange(count)
    return np.union1d(np.random.default_rng(0).integers(count, size=most), [0, count - 1])


def _neighbours(count: int, hardware: Hardware, resident: int) -> Integers:
    """The workgroups that share the first chiplet's L2, in a round from the middle of the launch."""
    a_round = resident * hardware.compute_units
    first = count // a_round // 2 * a_round
    return np.arange(first, min(count, first + a_round), hardware.chiplets)


def _trace_addresses(
    dispatch: Dispatch, program: Sequence[Instruction], costs: Records, numbers: Integers, at_once: int
) -> list[Stream]:
    part, streams = slices.address_slice(program), []
    for start in range(0, len(numbers), at_once):
        report = _emulate(dispatch, numbers[start : start + at_once], part, trace=True)
        waves = [wave for workgroup in sorted(report.traces) for wave in report.traces[workgroup]]
        stream = digest(waves, costs, place(dispatch.regions), HARDWARE[dispatch.kernel.target])
        streams.append(stream._replace(instructions=stream.instructions[:0].copy()))
    return streams


def _steady_state(
    samples: Samples, stream: Stream, hardware: Hardware, most: int, share: float
) -> tuple[Run, float]:
    """A run of up to `most` workgroups on a compute unit, and the cycles that each further one adds."""
    resident, length = samples.occupancy.workgroups, len(stream.instructions)
    rounds = max(_FEWEST_ROUNDS, _SIMULATED_INSTRUCTIONS // (resident * length))
    count = min(most, rounds * resident)
    run = simulate(stream, samples.costs, samples.reuse, hardware, resident, count, share)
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
