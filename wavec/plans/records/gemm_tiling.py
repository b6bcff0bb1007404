"""Chooses the scaled GEMM's tiles, split-K and preshuffling on gfx950, from a closed-form estimate of time.

The rates are fitted to the timing model by `python -m benchmarks.gemm_tiling`.
"""

import math
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from wavec.plans.launches import LONGEST_AXIS, cdiv, round_up, splits_for
from wavec.references.mx import BLOCK, SHUFFLED_DEPTH, SHUFFLED_ROWS, WEIGHT_ROWS
from wavec.targets import Topology

_LDS_BYTES = 160 << 10
_USUAL_UNITS = Topology.of("gfx950").compute_units  # that the column `workgroups` is for
_LINE = 128  # bytes
_SUSTAINED_HBM_RATE = 9.3  # bytes a cycle, for each compute unit
_WORKSPACE_MARGIN = 1.05  # splits and copies of codes take memory, so they must gain more than the error
_GROUP = 4  # rows of tiles that `wl.grouped_tile` walks together
_IN_FLIGHT = 28 << 10  # bytes: about what a compute unit's L1 lets it wait for at once
_FREE_REGISTERS = 384 << 10  # bytes, for accumulators and weights
_LARGEST_TIGHT_TILE = 256 * 256  # results, which fill the AGPRs
_LARGEST_MASKED_TILE = 192 * 384  # results, which leave registers for the masks of plain rows along K
_STAGED_TILES = (
    *[(32, 32), (32, 64), (32, 96), (32, 128), (64, 32), (64, 64), (64, 96), (64, 128), (96, 64), (96, 128)],
    *[(128, 128), (128, 192), (128, 256), (160, 128), (192, 128), (192, 192), (192, 256), (256, 256)],
)
# For FP4 with shuffled weights, which leave LDS and registers the most room.
_SHUFFLED_TILES = (
    *_STAGED_TILES,
    *[(64, 256), (96, 96), (96, 256), (128, 64), (160, 256), (224, 256), (256, 192)],
    *[(160, 384), (192, 320), (192, 384), (320, 256)],
)


class Preshuffle(IntEnum):
    """What a first launch reorders, if it does not come so. Each level includes those before it."""

    NOTHING = 0
    SCALES = 1
    B = 2
    A = 3


class Problem(NamedTuple):
    m: int
    n: int
    k: int
    a_bits: int
    b_bits: int
    out_bytes: int
    shuffled_scales: bool
    shuffled_b: bool
    topology: Topology


class Tiling(NamedTuple):
    """The tuning columns of a registry row."""

    ts_m: int
    ts_n: int
    ts_k: int
    waves: int
    stages: int
    instruction: int
    preshuffle: int
    workgroups: int

    def waves_m(self) -> int | None:
        """The waves along M, for the squarest parts that have whole words of shuffled scales, if any do."""
        side = 2 * self.instruction
        splits = [
            (self.ts_m // down + self.ts_n * down // self.waves, down)
            for down in (1, 2, 4)
            if down <= self.waves and self.ts_m % (side * down) == self.ts_n * down % (side * self.waves) == 0
        ]
        return min(splits)[1] if splits else None

    def tiles(self, problem: Problem) -> int:
        return cdiv(problem.m, self.ts_m) * cdiv(problem.n, self.ts_n)

    def splits(self, problem: Problem) -> int:
        workgroups = cdiv(self.workgroups * problem.topology.compute_units, _USUAL_UNITS)
        return splits_for(workgroups, self.tiles(problem), cdiv(problem.k, self.ts_k))

    def padded_k(self, problem: Problem) -> int:
        """If the first launch copies everything, it pads K with zeros, so that the loop needs no masks."""
        copies_all = self.preshuffle >= Preshuffle.A and not (problem.shuffled_b or problem.shuffled_scales)
        return round_up(problem.k, SHUFFLED_DEPTH) if copies_all else problem.k

    def takes_shuffled_scales(self) -> bool:
        whole_blocks = self.ts_k % SHUFFLED_DEPTH == 0 or 2 * self.ts_k == SHUFFLED_DEPTH
        return whole_blocks and self.ts_m % SHUFFLED_ROWS == self.ts_n % SHUFFLED_ROWS == 0

    def stage_bytes(self, problem: Problem) -> tuple[int, int]:
        """Of A and the scales in one iteration, and of B."""
        scales = (self.ts_m + self.ts_n) * self.ts_k // BLOCK
        return (
            self.ts_m * self.ts_k * problem.a_bits // 8 + scales,
            self.ts_n * self.ts_k * problem.b_bits // 8,
        )

    def shuffles_b(self, problem: Problem) -> bool:
        return problem.shuffled_b or self.preshuffle >= Preshuffle.B

    def b_may_skip_lds(self, problem: Problem) -> bool:
        """A load must fill an MFMA's operand as it is, which those of FP6 and of half blocks do not."""
        return self.shuffles_b(problem) and problem.b_bits != 6 and self.ts_k >= SHUFFLED_DEPTH

    def b_skips_lds(self, problem: Problem) -> bool:
        """Shuffled weights go straight to registers if LDS has no room for their ring."""
        ring = self.stages * sum(self.stage_bytes(problem))
        return self.b_may_skip_lds(problem) and ring > _LDS_BYTES


class Rates(NamedTuple):
    """Times are in cycles, rates in bytes a cycle, and energies in a compute unit's cycles at full power.

    They are fitted together under soft maxima, so none is a measure of the hardware on its own.
    """

    launch: float = 7460
    start: float = 2220  # of a workgroup, until its first data is there, and its end
    turnover: float = 1750  # between two workgroups that cannot overlap
    overlap: float = 0.494  # the power of the resident workgroups by which they hide each other's turnover
    drain: float = 0.698  # the share of a lone workgroup's last MFMAs and stores that no load overlaps
    unit_rate: float = 30.9  # what one compute unit's requests in flight allow
    l1_rate: float = 58.3
    l2_rate: float = 49.6  # for each compute unit of the GPU, as are the next two
    fabric_rate: float = 14.8
    hbm_rate: float = 12.5
    reloads: float = 0.396  # the share of A's loads from L2 during which none from HBM is in flight
    iteration: float = 202  # that no MFMA hides
    access: float = 17.5  # the same, for each KiB that a wave reads from LDS or loads
    narrow_mfma: float = 0.785  # the time of 16 x 16 MFMAs, over that of 32 x 32 ones
    shared_scales: float = 1.2  # the slowdown of issuing, if waves share words of both operands' scales
    fp6: float = 1.15  # the slowdown from its narrow accesses
    plain_scales: float = 1.36  # what is lost of their cache lines in each iteration
    cache_sharpness: float = 3.31  # of the soft maximum over the limits short of HBM
    hbm_sharpness: float = 2.6  # of that with HBM's limit
    sharpness: float = 4.7  # and of that with the matrix cores'
    matrix_energy: float = 0.892  # of a cycle
    lds_energy: float = 0.00702  # of a byte
    idle_energy: float = 0.627  # of a cycle
    memory_energy: float = 0.0172  # of a byte


def ranked(problem: Problem, pinned: Mapping[str, int]) -> list[Tiling]:
    """Those that have the pinned values, the fastest first."""

    def cost(tiling: Tiling) -> float:
        takes_memory = tiling.splits(problem) > 1 or tiling.preshuffle >= Preshuffle.B
        return cycles(problem, tiling) * (_WORKSPACE_MARGIN if takes_memory else 1)

    return sorted(dict.fromkeys(_candidates(problem, pinned)), key=cost)


def _candidates(problem: Problem, pinned: Mapping[str, int]) -> Iterator[Tiling]:
    levels = [Preshuffle.NOTHING]
    levels += [Preshuffle.SCALES] * (not problem.shuffled_scales) + [Preshuffle.B] * (not problem.shuffled_b)
    straddles = problem.k * problem.a_bits % (8 * _LINE) != 0  # A's rows start within cache lines
    levels += [Preshuffle.A] * (straddles or problem.a_bits == 6)
    if problem.k * WEIGHT_ROWS * 4 > LONGEST_AXIS:  # an index into a shuffled band would overflow
        levels = [level for level in levels if level < Preshuffle.B]
    for level in [pinned["preshuffle"]] if "preshuffle" in pinned else levels:
        is_roomy = problem.a_bits == problem.b_bits == 4 and (problem.shuffled_b or level >= Preshuffle.B)
        for rows, columns in _SHUFFLED_TILES if is_roomy else _STAGED_TILES:
            rows, columns = pinned.get("ts_m", rows), pinned.get("ts_n", columns)
            tiling = _pipelined(problem, Tiling(rows, columns, 0, 4, 0, 16, int(level), 1))._replace(**pinned)
            tilings = [tiling] * bool(pinned or _fits_registers(problem, tiling))
            if straddles and is_roomy and level < Preshuffle.A:  # each piece of a row wastes about one line
                deep = tiling._replace(ts_k=2 * SHUFFLED_DEPTH, stages=3)._replace(**pinned)
                tilings += [deep] * _fits_deep(problem, deep)
            for each in tilings:
                yield each
                split = each._replace(workgroups=_USUAL_UNITS)
                if "workgroups" not in pinned and split.splits(problem) > 1:
                    yield split


def _fits_registers(problem: Problem, tiling: Tiling) -> bool:
    """Masks take registers, and so do tiles that pass through them."""
    results = tiling.ts_m * tiling.ts_n
    if not tiling.b_skips_lds(problem):
        return results <= _LARGEST_TIGHT_TILE
    is_masked = problem.k % SHUFFLED_DEPTH and tiling.preshuffle < Preshuffle.A
    return results <= _LARGEST_MASKED_TILE or not is_masked


def _fits_deep(problem: Problem, tiling: Tiling) -> bool:
    """With A's ring in LDS, and B in registers beside the accumulators and the masks."""
    (a_size, b_size), waves_m = tiling.stage_bytes(problem), tiling.waves_m()
    held = 4 * tiling.ts_m * tiling.ts_n + b_size * (waves_m or 4)
    return bool(waves_m) and tiling.stages * a_size <= _LDS_BYTES and held <= _FREE_REGISTERS * 3 / 4


def _pipelined(problem: Problem, tiling: Tiling) -> Tiling:
    """Gives a tile the depth and stages that keep enough loads in flight, as LDS and registers allow."""
    tiling = tiling._replace(ts_k=SHUFFLED_DEPTH)
    (a_size, b_size), waves_m = tiling.stage_bytes(problem), tiling.waves_m()
    size, accumulators = a_size + b_size, 4 * tiling.ts_m * tiling.ts_n
    plain_fp6 = (problem.a_bits == 6 and tiling.preshuffle < Preshuffle.A) or (
        problem.b_bits == 6 and not tiling.shuffles_b(problem)
    )
    has_fp6 = 6 in (problem.a_bits, problem.b_bits)
    usable = 2 / 3 if has_fp6 else 1  # FP6 needs much padding in LDS, and copies between registers
    room = _LDS_BYTES * usable
    for times in (4, 2, 1) if plain_fp6 else ():  # only long pieces of its rows fill whole cache lines
        stages = 2 if 2 * times * size <= room else 1
        if stages == 2 or _LDS_BYTES < 2 * times * size <= 2 * room:
            tiling = tiling._replace(ts_k=times * SHUFFLED_DEPTH, stages=stages)
            return _widened(tiling) if stages == 2 or problem.k % tiling.ts_k else tiling
    fits = 3 * a_size <= _LDS_BYTES and accumulators + b_size * (waves_m or 4) <= _FREE_REGISTERS * usable
    if tiling.b_may_skip_lds(problem) and waves_m and fits and size > _IN_FLIGHT:
        # Registers are refilled one iteration ahead, so an iteration must be long.
        tiling = tiling._replace(ts_k=SHUFFLED_DEPTH * (2 if 2 * size < 3 * _IN_FLIGHT else 1), stages=3)
        return tiling if tiling.b_skips_lds(problem) else tiling._replace(stages=4)
    if 2 * size > room:
        tiling = tiling._replace(ts_k=SHUFFLED_DEPTH // 2, stages=3)
        return _widened(tiling) if has_fp6 else tiling
    # An iteration takes a cache line for each row of plain scales, however few of them it uses.
    wastes_lines = size > _IN_FLIGHT and not (problem.shuffled_scales or tiling.preshuffle)
    if 3 * size < _IN_FLIGHT or (wastes_lines and 4 * size <= _LDS_BYTES):
        tiling, size = tiling._replace(ts_k=2 * SHUFFLED_DEPTH), 2 * size
    tiling = tiling._replace(stages=4 if 4 * size <= _LDS_BYTES else 3)
    return _widened(tiling) if 3 * size > _LDS_BYTES else tiling


def _widened(tiling: Tiling) -> Tiling:
    """The larger MFMA takes more energy, but hides the instructions that pass tiles through registers."""
    wide = tiling._replace(instruction=32)
    return wide if wide.waves_m() else tiling


def cycles(problem: Problem, tiling: Tiling, rates: Rates = Rates()) -> float:  # noqa: B008
    """Of all the launches, at the nominal clock."""
    m, n, k, units = problem.m, problem.n, problem.k, problem.topology.compute_units
    splits = tiling.splits(problem)
    a_bytes, b_bytes = m * k * problem.a_bits / 8, n * k * problem.b_bits / 8
    copied = (m + n) * k / BLOCK * (tiling.preshuffle >= Preshuffle.SCALES and not problem.shuffled_scales)
    copied += b_bytes * (tiling.preshuffle >= Preshuffle.B and not problem.shuffled_b)
    copied += a_bytes * (tiling.preshuffle >= Preshuffle.A)
    joined = m * n * (4 * splits + problem.out_bytes) * (splits > 1)
    others = (
        rates.launch + rates.start + size / units / rates.hbm_rate for size in (2 * copied, joined) if size
    )
    return sum(others) + _main_cycles(problem, tiling, splits, rates)


def _main_cycles(problem: Problem, tiling: Tiling, splits: int, rates: Rates) -> float:
    m, n, k, a_bits, b_bits, out_bytes, _, _, (units, chiplets) = problem
    rows, columns, depth = tiling.ts_m, tiling.ts_n, tiling.ts_k
    down, across = cdiv(m, rows), cdiv(n, columns)
    count, iterations = down * across * splits, cdiv(cdiv(k, depth), splits)
    rounds, (a_stage, b_stage) = cdiv(count, units), tiling.stage_bytes(problem)
    skips_lds = tiling.b_skips_lds(problem)
    ring = tiling.stages * (a_stage + b_stage * (not skips_lds))
    resident = max(
        min(_LDS_BYTES // ring, _FREE_REGISTERS // (8 * rows * columns + 2 * b_stage * skips_lds)), 1
    )

    # What the workgroups ask of L2, in whole cache lines, and what lies behind it.
    a_row = _row_bytes(k, depth, a_bits, tiling.preshuffle >= Preshuffle.A)
    b_row = _row_bytes(k, depth, b_bits, tiling.shuffles_b(problem))
    scale_row = k / BLOCK
    if not (problem.shuffled_scales or tiling.preshuffle):
        lost = rates.plain_scales * min((a_stage + b_stage) / _IN_FLIGHT, 1)
        scale_row += lost * (cdiv(k, depth) - 1) * min(scale_row, _LINE)
    stored = m * n * (out_bytes if splits == 1 else 4 * splits)
    loaded = down * across * (min(m, rows) * (a_row + scale_row) + min(n, columns) * (b_row + scale_row))
    a_bytes, b_bytes = m * k * (a_bits / 8 + 1 / BLOCK), n * k * (b_bits / 8 + 1 / BLOCK)
    together = max(min(down * across, units) / chiplets, 1)  # the tiles that share an L2
    tall = min(max(min(_GROUP, down), together / across), together)
    past_l2 = a_bytes * across * tall / together + b_bytes * math.ceil(down / tall)

    matrix = rows * columns * depth / 8192 * (2 if 8 in (a_bits, b_bits) else 1)
    is_wide, waves_m = tiling.instruction == 32, tiling.waves_m() or 2
    storing = 2 * stored / units / rates.l2_rate  # a store's requests are half as large as a load's
    caches = _soft_maximum(
        rates.cache_sharpness,
        rounds * (loaded + stored) / count / rates.unit_rate,
        rounds * iterations * (a_stage + b_stage * (waves_m if skips_lds else 1)) / rates.l1_rate,
        loaded / units / rates.l2_rate + storing,
        past_l2 / units / rates.fabric_rate,
    )
    reloading = rounds * iterations * min(m / rows, 1) * a_stage / rates.unit_rate
    needed = (a_bytes + b_bytes + stored) / units
    memory = _soft_maximum(rates.hbm_sharpness, caches, needed / rates.hbm_rate + rates.reloads * reloading)
    memory = max(memory, needed / _SUSTAINED_HBM_RATE)
    lds = a_stage * (1 + tiling.waves / waves_m) + b_stage * (1 + waves_m) * (not skips_lds)
    accesses = (lds + b_stage * waves_m * skips_lds) / tiling.waves / 1024
    issuing = matrix * (1 if is_wide else rates.narrow_mfma) + rates.iteration + accesses * rates.access
    shares_words = rows % (2 * SHUFFLED_ROWS) and columns % (2 * SHUFFLED_ROWS)
    multiplying = rounds * iterations * issuing * (rates.shared_scales if shares_words else 1)
    busy = _soft_maximum(rates.sharpness, memory, multiplying) * (rates.fp6 if 6 in (a_bits, b_bits) else 1)
    busy += rates.start + rates.drain * (matrix + storing / rounds) * max(rounds / resident, 1)
    busy += (cdiv(rounds, resident) - 1) * rates.turnover / resident**rates.overlap

    # Under the power limit the clock falls, and the time is near the geometric mean of time and energy.
    work = matrix * rates.matrix_energy + lds * rates.lds_energy
    energy = count * (iterations * work + busy / rounds * rates.idle_energy) + past_l2 * rates.memory_energy
    throttling = math.sqrt(max(energy / units / (rates.launch + busy), 1))
    return float(rates.launch + busy * throttling)


def _soft_maximum(sharpness: float, *limits: float) -> float:
    """Limits that are near each other overlap imperfectly."""
    return math.pow(sum(limit**sharpness for limit in limits), 1 / sharpness)


def _row_bytes(k: int, depth: int, bits: int, shuffled: bool) -> float:
    """Of the cache lines that the pieces of a row touch, on average."""
    piece, whole = depth * bits // 8, k * bits // 8
    return whole if shuffled else whole * (piece + _LINE - math.gcd(piece, whole, _LINE)) / piece
