"""Runs a kernel on the emulator."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wavec.emulator import layout
from wavec.emulator.dispatch import Dispatcher
from wavec.emulator.executable import Executable, Variant, prepare, wait_state_table
from wavec.emulator.faults import report_findings
from wavec.emulator.hazards import Level
from wavec.emulator.hostcall import ARGUMENT_KIND, Hostcalls
from wavec.emulator.origin import is_from_wavec
from wavec.emulator.settings import Region, Report, Settings, Triple
from wavec.emulator.worker import Worker, aligned_zeros
from wavec.errors import LaunchError

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_LDS_BYTES = {"gfx90a": 64 << 10, "gfx942": 64 << 10, "gfx950": 160 << 10}
_MAX_SCRATCH_BYTES = 1 << 17  # of a lane
_MAX_WORKGROUPS = 1 << 28
_ARGUMENT_SLACK = 64  # compilers round a load of arguments up, and the runtime's allocation allows it
_RESIDENT_WAVES = 304 * 32  # on the largest GPU
_DEFAULTS = Settings()


def launch(
    kernel: "Kernel",
    kernarg: bytes,
    regions: Sequence[Region],
    grid: Triple,
    block: Triple,
    lds_bytes: int = 0,
    settings: Settings = _DEFAULTS,
) -> Report:
    """Runs `grid` workgroups of `block` threads. `lds_bytes` is added to the kernel's own."""
    checks = settings.checks and settings.only is None
    variant = Variant(checks, settings.trace, settings.stop_on_nan, settings.only, settings.address_only)
    return _Launch(prepare(kernel, variant), kernarg, regions, grid, block, lds_bytes, settings).run()


class _Launch:
    def __init__(
        self,
        executable: Executable,
        kernarg: bytes,
        regions: Sequence[Region],
        grid: Triple,
        block: Triple,
        extra_lds: int,
        settings: Settings,
    ) -> None:
        self.executable, self.grid, self.settings = executable, grid, settings
        descriptor, target = executable.descriptor, executable.kernel.target
        lds_bytes = -(-(descriptor.lds_bytes + extra_lds) // 4) * 4
        _check_limits(executable, grid, block, lds_bytes, settings)
        self._alive: list[NDArray[Any]] = []

        arguments = aligned_zeros(-(-len(kernarg) // 4) * 4 + _ARGUMENT_SLACK)
        arguments[: len(kernarg)] = np.frombuffer(kernarg, np.uint8)
        packet = np.frombuffer(
            descriptor.dispatch_packet(grid, block, lds_bytes, arguments.ctypes.data), np.uint8
        )
        chosen = None if settings.workgroups is None else _numbers(settings.workgroups, grid)
        self.count = math.prod(grid) if chosen is None else len(chosen)
        self.wave_count, self.hostcalls = -(-math.prod(block) // 64), None
        for slot in executable.kernel.arguments:
            if slot.kind == ARGUMENT_KIND:
                running = min(self.count * self.wave_count, _RESIDENT_WAVES)
                self.hostcalls = Hostcalls(running, settings.prints)
                arguments[slot.offset :][:8].view(np.uint64)[0] = self.hostcalls.address
        self.regions = [
            *regions,
            *(self.hostcalls.regions if self.hostcalls else ()),
            Region(self._address(arguments), arguments.nbytes, "the kernel's arguments", writable=False),
            Region(self._address(packet), packet.nbytes, "the dispatch packet", writable=False),
            Region(executable.image.ctypes.data, executable.image.nbytes, "the code object"),
        ]
        state = descriptor.initial_state(target, block, arguments.view(np.uint32), packet.ctypes.data)

        self.shuffle, random, order = None, 0, chosen
        if settings.seed is not None:
            generator = np.random.default_rng(settings.seed % (1 << 64))
            self.shuffle, random = generator.permutation(self.count), int(generator.integers(1, 1 << 62))
            order = self.shuffle if chosen is None else chosen[self.shuffle]
        self.work = np.zeros(self.count, np.int64)
        strict = is_from_wavec(executable.kernel) if settings.strict is None else settings.strict
        self.shared = {
            "instructions": executable.instructions.ctypes.data,
            "instruction_count": len(executable.instructions),
            "by_address": executable.by_address.ctypes.data,
            "loads_whole_words": executable.has_compare_and_swap,
            "entry": executable.entry,
            "wait_states": wait_state_table(target, Level.STRICT if strict else Level.MANUAL).ctypes.data,
            "tolerated_wait_states": wait_state_table(target, Level.TOLERATED).ctypes.data,
            "vector_registers": descriptor.vector_registers,
            "workgroup_id_registers": descriptor.workgroup_id_registers,
            "grid": grid,
            "wave_count": self.wave_count,
            "initial_state": self._address(state),
            "regions": self._address(self._region_table()),
            "region_count": len(self.regions),
            "order": 0 if order is None else self._address(order),
            "workgroup_count": self.count,
            "cursor": self._address(np.zeros(1, np.int64)),
            "work": self.work.ctypes.data,
            "lds_bytes": lds_bytes,
            "scratch_bytes": descriptor.scratch_bytes,
            "checks": executable.variant.checks,
            "strict": strict,
            "poisons": settings.only is None,
            "global_races": settings.global_races,
            "bounds_count_scalar_offset": settings.buffer_bounds == "silicon",
            "max_instructions": min(settings.max_instructions, 1 << 62),
            "random": random,
        }

    def _address(self, array: NDArray[Any]) -> int:
        self._alive.append(array)
        return array.ctypes.data

    def _region_table(self) -> NDArray[Any]:
        """Regions that overlap share what races are found by: a bit, and on request a shadow."""
        rows, unwatched = [], self.hostcalls.regions if self.hostcalls else []
        for number, group in enumerate(_overlapping(self.regions)):
            start, end = group[0].address, max(region.address + region.size for region in group)
            bit = any(region.writable and region not in unwatched for region in group) << number % 63
            shadow = (
                self._address(np.zeros(3 * (end - start), np.uint32)) if self.settings.global_races else 0
            )
            rows += [
                (r.address, r.address + r.size, r.writable, shadow + 12 * (r.address - start), bit)
                for r in group
            ]
        return np.array(rows, layout.REGION)

    def run(self) -> Report:
        settings = self.settings
        dispatcher = Dispatcher(
            lambda: Worker(self.executable, self.shared),
            self.count,
            _RESIDENT_WAVES // self.wave_count,
            self.hostcalls.serve if self.hostcalls else lambda: False,
        )
        is_serial = settings.global_races or self.hostcalls
        threads = 1 if is_serial else settings.threads or len(os.sched_getaffinity(0))
        dispatcher.run(threads, f"emulating {self.executable.kernel.name}" if settings.progress else None)
        workers = dispatcher.workers
        complaint = self.hostcalls.last_error if self.hostcalls else ""
        warned = report_findings(self.executable, workers, self.regions, complaint)
        counts = np.sum([worker.counts for worker in workers], axis=0)
        work = self.work if self.shuffle is None else self.work[np.argsort(self.shuffle)]
        traces = {workgroup: waves for worker in workers for workgroup, waves in worker.traces.items()}
        return Report(int(counts.sum()), self.executable.count_opcodes(counts), work, traces, warned)


def _check_limits(
    executable: Executable, grid: Triple, block: Triple, lds_bytes: int, settings: Settings
) -> None:
    workgroups = math.prod(grid) if settings.workgroups is None else len(settings.workgroups)
    limits = {
        "threads in a workgroup": (math.prod(block), 64 * layout.MAX_WAVES),
        "workgroups": (workgroups, _MAX_WORKGROUPS),
        "bytes of LDS": (lds_bytes, _LDS_BYTES[executable.kernel.target]),
        "bytes of scratch for each lane": (executable.descriptor.scratch_bytes, _MAX_SCRATCH_BYTES),
    }
    for what, (asked, limit) in limits.items():
        if not 0 <= asked <= limit:
            raise LaunchError(f"{executable.kernel.name} asks for {asked} {what}; the limit is {limit}")
    if settings.buffer_bounds not in ("silicon", "manual"):
        raise LaunchError(f"buffer_bounds is {settings.buffer_bounds!r}, but must be silicon or manual")
    if min(block) < 1:
        raise LaunchError(f"a workgroup of {block} has no threads")


def _numbers(workgroups: Sequence[Triple], grid: Triple) -> NDArray[np.int64]:
    try:
        axes = tuple(np.array(workgroups, np.int64).reshape(-1, 3).T)
        return np.asarray(np.ravel_multi_index(axes, grid, order="F"), np.int64)
    except ValueError:
        raise LaunchError(f"the chosen workgroups must be triples inside the grid {grid}") from None


def _overlapping(regions: Sequence[Region]) -> list[list[Region]]:
    groups: list[list[Region]] = []
    end = -1
    for region in sorted(regions):
        if region.address >= end:
            groups.append([])
        groups[-1].append(region)
        end = max(end, region.address + region.size)
    return groups
