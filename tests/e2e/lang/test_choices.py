"""What the compiler chooses unasked: the order of workgroups, occupancy, and a softmax's instructions."""

import itertools

import numpy as np
import pytest

import wavec
import wavec.lang as wl
from wavec.emulator.settings import Settings

# For each kind of kernel: the rows that its loop loads, and how long that loop is.
KINDS = {
    "gemm": lambda x, y, z, n: ((x + z, y + z), n),
    "shared along y": lambda x, y, z, n: ((x + z,), n),
    "quotients": lambda x, y, z, n: ((x // n, x % n), n),
    "split-K": lambda x, y, z, n: ((x, y), z + 1),
    "causal": lambda x, y, z, n: ((y + z,), x + 1),
    "ragged": lambda x, y, z, n: ((y,), y % 3 + 1),
}
GRIDS = [(1, 1, 1), (9, 1, 1), (5, 7, 1), (16, 8, 1), (3, 17, 2), (10, 3, 5), (9, 67, 1), (1, 1, 11)]


@wl.kernel(waves=1)
def mark(data: wl.Tensor, out: wl.Tensor, flag: wl.Tensor, n: wl.i32, KIND: wl.Const, ALSO: wl.Const = None):
    x, y, z = map(wl.workgroup, range(3))
    rows, length = KINDS[KIND](x, y, z, n)
    total = wl.zeros((64,), wl.i32)
    for column in range(length):
        total += sum(wl.load(data.tile(row, column, (1, 64)))[0] for row in rows)
    out[x, y, z] += 1 + total.sum()
    if ALSO:
        ALSO(flag, x)


def visits(kind, grid, settings=None, **constants):
    out = np.zeros(grid, np.int32)
    with wavec.use("emulator"):
        program = wavec.compile(mark, target="gfx942", KIND=kind, **constants)
        data, flag = np.zeros((4, 64), np.int32), np.zeros(1, np.int32)
        program.launch(data, out, flag, 3, grid=grid, settings=settings)
    return out


def first_chiplets(kind, grid, **constants):
    """The coordinates that the workgroups of the first of eight chiplets take."""
    dealt = tuple(each[::-1] for each in list(np.ndindex(grid[::-1]))[::8])
    return [set(axis) for axis in visits(kind, grid, Settings(workgroups=dealt), **constants).nonzero()]


@pytest.mark.parametrize("chiplets", [6, 8])
@pytest.mark.parametrize("kind", KINDS)
def test_renumbering_is_a_bijection(kind, chiplets):
    for grid in GRIDS:
        assert (visits(kind, grid, chiplets=chiplets) == 1).all(), grid


def test_workgroups_that_share_data_share_a_chiplet():
    assert first_chiplets("gemm", (16, 32, 1)) == [set(range(8)), set(range(8)), {0}]
    assert first_chiplets("shared along y", (8, 5, 1)) == [{0}, set(range(5)), {0}]
    # Where the work is uneven, each chiplet gets its share of long and short workgroups.
    assert first_chiplets("causal", (5, 16, 1)) == [set(range(5)), {0, 1}, {0}]
    assert first_chiplets("ragged", (5, 16, 1)) == [set(range(5)), {0, 8}, {0}]


def test_the_longest_workgroups_start_first():
    assert visits("causal", (5, 16, 1), Settings(workgroups=((0, 0, 0),)))[4, 0, 0] == 1


@pytest.mark.parametrize(
    "also",
    [
        lambda flag, x: wl.atomic_add(flag.at(0), 1),
        lambda flag, x: wl.store(flag.at(0), x, cache="coherent"),
        lambda flag, x: wl.store(flag.at(1), wl.load(flag.at(0), cache="coherent")),
        lambda flag, x: wl.store(flag.at(1), wl.workgroup_by_chiplet()),
    ],
)
def test_a_kernel_that_could_tell_keeps_the_hardwares_order(also):
    assert first_chiplets("gemm", (16, 32, 1), ALSO=also) == [{0, 8}, set(range(32)), {0}]


def test_a_grid_beyond_32_bits_is_renumbered_along_x_alone():
    @wl.kernel(waves=1)
    def report(data: wl.Tensor, out: wl.Tensor):
        total = wl.zeros((64,), wl.i32)
        for column in range(data.shape[1]):
            total += sum(wl.load(data.tile(wl.workgroup(axis), column, (1, 64)))[0] for axis in (0, 1))
        out[0], out[1] = wl.workgroup(0) + total.sum(), wl.workgroup(1)

    out, last = np.zeros(2, np.int32), Settings(workgroups=((1, 60_000, 0),))
    with wavec.use("emulator"):
        program = wavec.compile(report, target="gfx942")
        program.launch(np.zeros((4, 64), np.int32), out, grid=(1 << 20, 65_535), settings=last)
    assert out.tolist() == [1 << 17, 60_000]


@wl.kernel(waves_per_simd=lambda WAVES_PER_SIMD: WAVES_PER_SIMD)
def crowded(x: wl.Tensor[wl.f32, 2], KEPT: wl.Const, IDLE: wl.Const, WAVES_PER_SIMD: wl.Const = None):
    """Each row is a register. The loop needs `KEPT` of them, and `IDLE` more are live across it."""
    rows = [wl.load(x[row].tile(0, (256,))) for row in range(KEPT + IDLE)]
    for step in range(x.shape[1]):
        rows[:KEPT] = [row * row + x[0, step] for row in rows[:KEPT]]
    wl.store(x[0].tile(0, (256,)), sum(rows))


@pytest.mark.parametrize(
    ("kept", "idle", "pin", "fits"),
    [(116, 0, None, True), (114, 16, None, True), (132, 0, None, False), (114, 16, 1, False)],
)
def test_a_few_registers_cost_no_wave_unless_a_loop_would_spill(kept, idle, pin, fits):
    stats = wavec.compile(crowded, target="gfx942", KEPT=kept, IDLE=idle, WAVES_PER_SIMD=pin).stats
    assert (stats["vgprs"] + stats["agprs"] <= 128) == fits
    assert (stats["scratch_bytes"] > 0) == (fits and idle > 0)


@pytest.mark.parametrize(("persistent", "buffers"), [(False, 1), (True, 2)])
def test_a_persistent_kernel_spends_lds_on_stages_and_not_on_occupancy(persistent, buffers):
    @wl.kernel
    def squares(x: wl.Tensor[wl.f16, 2], out: wl.Tensor[wl.f32, 2]):
        for tile in range(wl.workgroup(), x.shape[0], wl.workgroups()) if persistent else [wl.workgroup()]:
            total = wl.zeros((128, 128))
            for k in range(0, x.shape[1], 128):
                total = wl.mma(block := wl.load(x.tile(tile, k, (128, 128))), block.T, total)
            wl.store(out.tile(tile, 0, (128, 128)), total)

    assert wavec.compile(squares, target="gfx942").stats["lds_bytes"] == buffers * 128 * 128 * 2


MASKS = {
    "none": lambda where, x, row, column, keys: x,
    "kept": lambda where, x, row, column, keys: where((column < keys) & (row + 31 >= column), x, -np.inf),
    "hidden": lambda where, x, row, column, keys: where(column >= keys, -1e30, x),
    "added": lambda where, x, row, column, keys: where(column < keys, 0.0, -np.inf) + x,
    "irregular": lambda where, x, row, column, keys: where(column % keys == 7, -np.inf, x),
}


@wl.kernel(waves=1, grid=lambda: 1)
def powers(
    q: wl.Tensor, k: wl.Tensor, out: wl.Tensor, keys: wl.i32, scale: wl.f32, MASK: wl.Const, SCALE: wl.Const
):
    scores = wl.mma(wl.load(q.tile(0, 0, (32, 16))), wl.load(k.tile(0, 0, (32, 16))).T) * (SCALE or scale)
    scores = MASKS[MASK](wl.where, scores, wl.arange(32)[:, None], wl.arange(32), keys)
    largest = scores.max(1)
    shifted = scores - largest
    wl.store(
        out.tile(0, 0, (32, 32)), wl.exp2(shifted * 1.4426950409) if SCALE else wl.exp(shifted, fast=True)
    )
    wl.store(out.tile(0, 32, (32, 1)), largest)


@pytest.mark.parametrize("constant", [None, 0.3, -0.3])
@pytest.mark.parametrize("mask", MASKS)
def test_a_simplified_softmax_keeps_its_meaning_for_any_scale_and_magnitude(mask, constant):
    random, out = np.random.default_rng(0), np.zeros((32, 33), np.float32)
    q, k = (random.integers(-9, 9, (32, 16)).astype(np.float32) for _ in range(2))
    q *= 4.0 ** np.arange(-6, 26)[:, None]
    program = wavec.compile(powers, target="gfx942", MASK=mask, SCALE=constant)
    for keys, scale in itertools.product((20, 32), [constant] if constant else [0.3, 0.0, -0.3]):
        program.launch(q, k, out, keys, scale)
        scores = MASKS[mask](np.where, q @ k.T * np.float32(scale), *np.ogrid[:32, :32], keys).astype(
            np.float32
        )
        assert (out[:, 32] == scores.max(1)).all()
        np.testing.assert_allclose(out[:, :32], np.exp(scores - out[:, 32:]), rtol=2**-10, atol=1e-30)


def _running_sum(earlier, later):
    largest = wl.maximum(earlier[0], later[0])
    return largest, sum(total * wl.exp(own - largest) for own, total in (earlier, later))


def _in_two_passes(x, n):
    largest = wl.full((32, 1), -np.inf)
    for _ in range(n):
        largest = wl.maximum(largest, (x * 0.3).max(1))
    return wl.exp(x * 0.3 - largest - wl.log(n / 2), fast=True).sum(1)


# Each is 1 for a row whose largest score stands far above the rest.
SHIFTED_SUMS = {
    "of the scaled": lambda x, n: wl.exp(x * 0.3 - (x * 0.3).max(1)).sum(1),
    "scaled afterwards": lambda x, n: wl.exp2(x * 0.3 - x.max(1) * 0.3).sum(1),
    "negated": lambda x, n: wl.exp(-(x * 0.3).max(1) + x * 0.3).sum(1),
    "of the least": lambda x, n: (2 ** (((x * 0.3).min(1) - x * 0.3) * n)).sum(1),
    "in two passes": _in_two_passes,
    "in a fold": lambda x, n: wl.reduce(_running_sum, (x * 0.3, 1.0), 1)[1],
}


@pytest.mark.parametrize("from_mma", [False, True])
@pytest.mark.parametrize("kind", SHIFTED_SUMS)
def test_a_softmax_of_huge_scores_does_not_overflow(kind, from_mma):
    @wl.kernel(waves=1)
    def shifted_sums(x: wl.Tensor, out: wl.Tensor, n: wl.i32):
        scores = wl.load(x.tile(0, 0, (32, 16)))
        if from_mma:
            scores @= (wl.arange(16)[:, None] == wl.arange(16)).to(wl.f32)
        wl.store(out.tile(0, (32,)), SHIFTED_SUMS[kind](scores, n))

    x, out = np.random.default_rng(0).normal(0, 1e12, (32, 16)).astype(np.float32), np.zeros(32, np.float32)
    wavec.compile(shifted_sums, target="gfx942").launch(x, out, 2, grid=1)
    assert (out == 1).all()


def test_an_accurate_exponential_of_scores_in_a_loop_is_remarked():
    @wl.kernel(waves=1)
    def sums(x: wl.Tensor[wl.f16, 2]):
        total = wl.zeros((32, 1))
        for row in range(0, x.shape[0], 32):
            scores = wl.mma(block := wl.load(x.tile(row, 0, (32, 32))), block.T)
            total += wl.exp(scores - scores.max(1)).sum(1)
        wl.store(x.tile(0, 0, (32, 1)), total)

    assert any("fast=True" in each.reason for each in wavec.compile(sums).binary.kernel.remarks)
