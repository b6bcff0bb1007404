"""Learns from the emulator what a launch does, by running a few workgroups and slices of more."""

import ctypes
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wavec.emulator.image import decode_with_callees
from wavec.emulator.instruction import Instruction
from wavec.emulator.launch import launch
from wavec.emulator.settings import Region, Report, Settings, Triple
from wavec.emulator.timing import slices
from wavec.emulator.timing.accesses import Stream, digest
from wavec.emulator.timing.caches import Reuse, measure_reuse
from wavec.emulator.timing.costs import Records, kernel_costs
from wavec.emulator.timing.occupancy import Occupancy, occupancy
from wavec.emulator.timing.parameters import HARDWARE, Hardware
from wavec.emulator.timing.placement import Integers, place
from wavec.emulator.timing.spins import without_spins
from wavec.errors import LaunchError
from wavec.targets import WAVE_SIZE

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_FIRST_PROBES = 8  # workgroups that show what it costs to follow one
_PROBES = 128  # workgroups whose lengths decide whether all are alike
_SURVEY_LIMIT = 1 << 16  # of a larger grid, only a sample is measured
_PROBED_INSTRUCTIONS, _SURVEYED_INSTRUCTIONS = 5_000_000, 50_000_000  # fewer workgroups, if each costs much
_ALIKE = 1.02
_LONGEST_WAVE = 4_000_000  # instructions; the trace of a workgroup then takes a few gigabytes
_REPLAYED_LINES = 40_000_000  # bounds time and memory; with fewer neighbours, L2 seems to miss more
_TRACED_ACCESSES = 200_000  # in one run of neighbours: each takes half a kilobyte
_COUNTER_BYTES = 1 << 20  # larger arrays are taken to hold no counters or locks


class Dispatch(NamedTuple):
    """A launch with its arguments packed."""

    kernel: "Kernel"
    kernarg: bytes
    regions: Sequence[Region]
    grid: Triple
    block: Triple
    lds_bytes: int = 0


@dataclass(frozen=True)
class Samples:
    """What the emulator tells of a launch. None of it depends on a latency, a rate or the clock."""

    dispatch: Dispatch
    occupancy: Occupancy
    lengths: Integers | None  # of the workgroups in their order, unless all are alike
    streams: dict[int, Stream]  # by length: the typical workgroup first, then the extremes
    reuse: Reuse

    @property
    def program(self) -> Sequence[Instruction]:
        return decode_with_callees(self.dispatch.kernel)

    @property
    def costs(self) -> Records:
        return kernel_costs(self.dispatch.kernel)

    @property
    def typical(self) -> Stream:
        return next(iter(self.streams.values()))

    @property
    def workgroups(self) -> int:
        return math.prod(self.dispatch.grid)


def sample(dispatch: Dispatch) -> Samples:
    """Run a few workgroups, which write to the launch's arrays, and the branches and addresses of more."""
    hardware, count = HARDWARE[dispatch.kernel.target], math.prod(dispatch.grid)
    waves, offered = -(-math.prod(dispatch.block) // WAVE_SIZE), -(-count // hardware.compute_units)
    fit = occupancy(dispatch.kernel.descriptor, waves, dispatch.lds_bytes, hardware, offered)
    sampler = _Sampler(dispatch, hardware)

    surveyed, lengths = sampler.survey()
    if lengths.max() > _LONGEST_WAVE * (waves if sampler.control.reads_lds else 1):
        raise LaunchError(f"a wave runs over {_LONGEST_WAVE:,} instructions: profile a smaller problem")
    alike = _are_alike(lengths)
    typical = len(lengths) // 2 if alike else int(np.abs(lengths - lengths.mean()).argmin())
    # Run one at a time, the first workgroup empties a work queue that all of them would share.
    shares_queue = (
        sampler.takes_tickets and not alike and _are_alike(lengths[1:]) and lengths[0] > 2 * lengths[1]
    )
    typical, streams = 0 if shares_queue else typical, {}
    for chosen in [typical] if alike else [typical, int(lengths.argmin()), int(lengths.argmax())]:
        if lengths[chosen] not in streams:
            streams[int(lengths[chosen])] = sampler.trace_last(surveyed[: chosen + 1])

    typical_lines = len(next(iter(streams.values())).lines)
    neighbours = _neighbours(count, hardware, fit.workgroups)[: _REPLAYED_LINES // (typical_lines + 1) + 1]
    share = len(neighbours) / count
    if not alike:
        share *= np.interp(neighbours, surveyed, lengths).mean() / lengths.mean()
    accesses = max(int(np.count_nonzero(stream.accesses["line_count"])) for stream in streams.values())
    replayed = sampler.trace_addresses(neighbours, _TRACED_ACCESSES // (accesses + 1) + 1)
    reuse = measure_reuse(replayed, share, sampler.costs, sampler.placement, hardware)
    if alike:
        return Samples(dispatch, fit, None, streams, reuse)
    if shares_queue:
        lengths = np.full(min(count, _SURVEY_LIMIT), round(lengths.mean()))
    elif len(surveyed) < count <= _SURVEY_LIMIT:  # each of the others counts as the next that was surveyed
        lengths = lengths[np.searchsorted(surveyed, np.arange(count))]
    return Samples(dispatch, fit, lengths, streams, reuse)


class _Sampler:
    """Each pass over the workgroups finds the counters and locks as the launch would."""

    def __init__(self, dispatch: Dispatch, hardware: Hardware) -> None:
        self.dispatch, self.hardware = dispatch._replace(kernel=without_spins(dispatch.kernel)), hardware
        self.costs, self.placement = kernel_costs(dispatch.kernel), place(dispatch.regions)
        self.control, self.addresses = _slices(self.dispatch.kernel)
        program = decode_with_callees(dispatch.kernel)
        self.takes_tickets = any("atomic" in program[index].opcode for index in self.control.kept)
        small = (each for each in dispatch.regions if each.writable and 0 < each.size <= _COUNTER_BYTES)
        self._saved = [(each.address, ctypes.string_at(each.address, each.size)) for each in small]

    def survey(self) -> tuple[Integers, Integers]:
        """Some workgroups, and the instructions that each executes: in its first wave, if that runs alone."""
        count = math.prod(self.dispatch.grid)
        numbers = _spread(count, _FIRST_PROBES)
        report = self._follow(numbers)
        for most, instructions in (_PROBES, _PROBED_INSTRUCTIONS), (_SURVEY_LIMIT, _SURVEYED_INSTRUCTIONS):
            # Which workgroup draws a counter's last ticket is only seen if all of them draw.
            if most > _PROBES and _are_alike(report.work) and not self.takes_tickets:
                break
            affordable = min(most, instructions * len(numbers) // report.instructions)
            if len(numbers) < min(count, affordable):
                numbers = _spread(count, affordable)
                report = self._follow(numbers)
        return numbers, report.work

    def trace_last(self, numbers: Integers) -> Stream:
        """The whole of the last of these workgroups, after the others have drawn from its counters."""
        if self.takes_tickets and len(numbers) > 1:
            self._follow(numbers[:-1])
        else:
            self._restore()
        (traces,) = self._emulate(self.dispatch, numbers[-1:], None, trace=True).traces.values()
        return digest(traces, self.costs, self.placement, self.hardware)

    def trace_addresses(self, numbers: Integers, at_once: int) -> list[Stream]:
        self._restore()
        streams = []
        for start in range(0, len(numbers), at_once):
            traces = self._emulate(
                self.dispatch, numbers[start : start + at_once], self.addresses, True
            ).traces
            waves = [wave for workgroup in sorted(traces) for wave in traces[workgroup]]
            stream = digest(waves, self.costs, self.placement, self.hardware)
            streams.append(stream._replace(instructions=stream.instructions[:0].copy()))
        return streams

    def _follow(self, numbers: Integers) -> Report:
        """Runs only what decides these workgroups' branches."""
        self._restore()
        dispatch = self.dispatch
        if not self.control.reads_lds and dispatch.block[0] > WAVE_SIZE:
            dispatch = dispatch._replace(block=(WAVE_SIZE, 1, 1))
        return self._emulate(dispatch, numbers, self.control, trace=False)

    def _restore(self) -> None:
        for address, data in self._saved:
            if ctypes.string_at(address, len(data)) != data:  # an input may be mapped read-only
                ctypes.memmove(address, data, len(data))

    def _emulate(
        self, dispatch: Dispatch, numbers: Integers, part: slices.Slice | None, trace: bool
    ) -> Report:
        """Run the workgroups that are dispatched at these places in the order."""
        z, y, x = (axis.tolist() for axis in np.unravel_index(numbers, dispatch.grid[::-1]))
        settings = Settings(
            checks=False,
            threads=1 if self.takes_tickets else None,
            progress=False,
            prints=False,
            workgroups=tuple(zip(x, y, z, strict=True)),
            trace=trace,
            only=part.kept if part else None,
            address_only=part.address_only if part else frozenset(),
        )
        return launch(*dispatch, settings)


@functools.lru_cache(maxsize=64)
def _slices(kernel: "Kernel") -> tuple[slices.Slice, slices.Slice]:
    program = decode_with_callees(kernel)
    return slices.control_slice(program), slices.address_slice(program)


def _are_alike(lengths: Integers) -> bool:
    return bool(lengths.max() <= _ALIKE * lengths.min())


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
