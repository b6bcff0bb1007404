"""The one register budget, which ordering, the choice of banks, scheduling and allocation all work to."""

from collections import Counter
from math import prod

from wavec.errors import CompileError
from wavec.machine.ir import AGPR, SGPR, VGPR, Bank, Function
from wavec.machine.latencies import ISSUE, LDS_ROUND_TRIP, SHORTEST_MFMA
from wavec.machine.registers import ADDRESSABLE
from wavec.options import Options
from wavec.targets import WAVE_SIZE

SIMDS = 4  # in a compute unit
MAX_WAVES = 8  # on a SIMD
GRANULE = 8  # of the vector registers that a wave is given
WIDEST_LOAD = 4  # dwords; also the alignment of a buffer descriptor, and of the first AGPR
_FILE_SIZE = 512  # VGPRs and AGPRs of a SIMD
# Vector registers for hiding latency: those of the LDS reads in flight, where each feeds one short MFMA.
HEADROOM = WIDEST_LOAD * (LDS_ROUND_TRIP // (ISSUE + SHORTEST_MFMA))


class Budget:
    """What a wave may have. The rest is what failed allocations have shown that it should give up."""

    def __init__(self, function: Function, options: Options, most_waves: int = MAX_WAVES) -> None:
        self.function = function
        self.most_waves = most_waves  # on a SIMD: more have been tried, and did not fit
        self.trial = 0  # the waves on a SIMD that are being tried, if that takes registers from each
        waves = max(function.waves_per_simd, -(-waves_per_workgroup(function) // SIMDS))
        self.vectors = _lowered(_share(waves), "max_vgprs", options.max_vgprs)  # VGPRs and AGPRs together
        self.scalars = _lowered(ADDRESSABLE[SGPR], "max_sgprs", options.max_sgprs)
        self.unscheduled_peak = self.vectors  # of the VGPRs, before the scheduler spent any on latency
        self.agprs = 0  # wanted, of the vector registers
        # What the scheduler leaves free, for the gaps between aligned tuples. Each descriptor may leave one.
        self.gaps = {SGPR: 5 * WIDEST_LOAD, VGPR: WIDEST_LOAD, AGPR: WIDEST_LOAD}
        self.slack: Counter[Bank] = Counter()  # what the spiller leaves free, for the same
        self.spares: Counter[Bank] = Counter()  # kept from values, for moves and for the lanes of spills
        self.split: set[Bank] = set()  # banks whose long-lived values are copied out of their tuples
        self.hoists_copies = True  # out of loops, where they then hold registers throughout

    def try_occupancy(self, waves: int) -> None:
        waves = resident_waves(self.function, _share(min(waves, self.most_waves)))
        if _share(waves) < self.vectors and waves <= self.most_waves:
            self.vectors, self.trial = _share(waves), waves

    def banks(self, vectors: int | None = None) -> dict[Bank, int]:
        """Divides the one vector file. AGPRs start at a multiple of four, and leave VGPRs a fair share."""
        total = vectors or self.vectors
        agprs = min(self.agprs, ADDRESSABLE[AGPR], total - min(-(-total // 8) * 4, 64))
        vgprs = min(ADDRESSABLE[VGPR], (total - agprs) // 4 * 4 if agprs else total)
        return {SGPR: self.scalars, VGPR: vgprs, AGPR: min(ADDRESSABLE[AGPR], total - vgprs)}

    def at_same_occupancy(self, registers: int) -> int:
        """The most vector registers with which as many waves share a SIMD as with `registers`."""
        return min(self.vectors, _share(resident_waves(self.function, registers)))


def waves_per_workgroup(function: Function) -> int:
    return -(-prod(function.block_size) // WAVE_SIZE)


def resident_waves(function: Function, registers: int) -> int:
    """How many waves share the fullest SIMD, if each has so many vector registers."""
    group = waves_per_workgroup(function)
    waves = min(MAX_WAVES, _FILE_SIZE // (-(-max(registers, 1) // GRANULE) * GRANULE))
    groups = waves * SIMDS // group
    if function.lds_bytes:
        groups = min(groups, function.target.lds_bytes // function.lds_bytes)
    return -(-max(groups, 1) * group // SIMDS)


def _share(waves: int) -> int:
    return _FILE_SIZE // min(waves, MAX_WAVES) // GRANULE * GRANULE


def _lowered(budget: int, name: str, limit: int | None) -> int:
    if limit is not None and limit < GRANULE:
        raise CompileError(f"{name} must be at least {GRANULE}, not {limit}")
    return min(budget, limit or budget)
