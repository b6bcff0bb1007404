"""Origins near the ends of their types, long axes, cut bytes, odd sizes and long chains of views."""

import numpy as np
import pytest

import wavec
import wavec.lang as wl

ORIGINS = {
    "narrowed": (lambda n: (n & 255).to(wl.i8), 254, -2),
    "product": (lambda n: wl.maximum(n, 0) * 3, 2**32 // 3, -1),
    "sum": (lambda n: wl.maximum(n, 0) + wl.maximum(n, 0), 2**31 - 2, -4),
    "shift": (lambda n: (n & 2**31 - 1) << 1, -3, -6),
    "unsigned": (lambda n: n.to(wl.u32), -2, 2**32 - 2),
    "wide": (lambda n: n.to(wl.i64) - 2**32, 3, 3 - 2**32),
    "huge": (lambda n: 2**70, 0, 2**70),
}


@wl.kernel(waves=1)
def read_at(x: wl.Tensor, out: wl.Tensor, number: wl.i32, ORIGIN: wl.Const):
    wl.store(out.tile(0, (64,)), wl.load(x.tile(ORIGIN(number), (64,))))


@pytest.mark.parametrize("name", ORIGINS)
def test_an_origin_is_what_its_arithmetic_gives(name):
    (origin, number, first), out = ORIGINS[name], np.ones(64, np.int32)
    wavec.compile(read_at, ORIGIN=origin).launch(np.arange(1, 65, dtype=np.int32), out, number, grid=1)
    assert out.tolist() == [at + 1 if 0 <= at < 64 else 0 for at in range(first, first + 64)]


@wl.kernel(waves=1)
def far_ends(x: wl.Tensor, out: wl.Tensor):
    length = x.shape[0]
    total = wl.zeros((64,), wl.i32)
    for start in range(0, length, 2**30):
        total += wl.load(x.tile(start, (64,)))
    for start in wl.pipeline(length - 128, length, 64):
        total += wl.stage(x.tile(start, (64,)))
    parts = total, wl.load(x[length - 8 :].tile(-4, (64,)), other=9), x[length - 1 - wl.arange(64)]
    for row, part in enumerate(parts):
        wl.store(out[row].tile(0, (64,)), part)
    wl.store(x.tile(wl.workgroups() * 2**30 * 4 + 1, (2,)), 77)


def test_an_axis_may_have_more_than_2_to_the_32_elements():
    x, out = np.zeros(2**32 + 200, np.uint8), np.zeros((3, 64), np.int32)
    x[:: 2**30], x[-128:] = 1, np.arange(128)
    expected = [
        x[-128:-64] + x[-64:] + 5 * (np.arange(64) == 0),
        [9] * 4 + list(x[-8:]) + [9] * 52,
        x[:-65:-1],
    ]
    wavec.compile(far_ends).launch(x, out, grid=1)
    np.testing.assert_array_equal(out, expected)
    assert x[2**32 :][:4].tolist() == [1, 77, 77, 0]


@wl.kernel(waves=1)
def counting(x: wl.Tensor, out: wl.Tensor, blocks: wl.i32):
    start = 0
    for block in range(blocks):
        out[block, 0], out[block, 1] = x[start], x[block * 2**30]
        start += 2**30


def test_counters_reach_the_end_of_a_long_axis():
    x, out = np.zeros(2**31 + 1, np.uint8), np.zeros((3, 2), np.uint8)
    x[:: 2**30] = 1, 2, 3
    wavec.compile(counting).launch(x, out, 3, grid=1)
    assert out.T.tolist() == [[1, 2, 3]] * 2


@wl.kernel(waves=1)
def last_rows(x: wl.Tensor, out: wl.Tensor):
    wl.store(out.tile(0, 0, (4, 2)), wl.load(x.tile(x.shape[0] - 3, 0, (4, 2))))


def test_a_matrix_may_have_more_than_2_to_the_31_rows():
    x, out = np.zeros((2**31 + 1, 2), np.uint8), np.ones((4, 2), np.uint8)
    x[-3:] = [[1, 2], [3, 4], [5, 6]]
    wavec.compile(last_rows).launch(x, out, grid=1)
    assert out.ravel().tolist() == [1, 2, 3, 4, 5, 6, 0, 0]


@wl.kernel(waves=1)
def last_elements(x: wl.Tensor, out: wl.Tensor, FORMAT: wl.Const):
    elements = x.packed(FORMAT)
    wl.store(out.tile(0, (128,)), wl.load(elements.tile(elements.shape[0] // 4 * 4 - 4, (128,))).to(wl.f32))


@pytest.mark.parametrize("length", [3 * 2**28, 3 * 2**29, 3 * 2**30])
@pytest.mark.parametrize(("dtype", "least"), [(wl.fp6_e2m3, -7.5), (wl.fp4, -6)])
def test_packed_lengths_do_not_wrap(length, dtype, least):
    x, out = np.zeros(length, np.uint8), np.ones(128, np.float32)
    x[-3:] = 255
    wavec.compile(last_elements, FORMAT=dtype).launch(x, out, grid=1)
    assert out.tolist() == [least] * 4 + [0] * 124


@wl.kernel(waves=1)
def replace_packed(x: wl.Tensor, out: wl.Tensor, start: wl.i32, FORMAT: wl.Const, BLOCK: wl.Const):
    elements = x.packed(FORMAT, block=BLOCK)
    window = elements.tile(0, start * 4, (2, 16)) if x.ndim == 2 else elements.tile(start * 4, (32,))
    wl.store(out.tile(0, (32,)), wl.load(window).to(wl.f32).reshape(32))
    wl.store(window, wl.zeros(window.shape))


@pytest.mark.parametrize(("dtype", "block"), [(wl.fp6_e2m3, 1), (wl.fp6_e2m3, 3), (wl.fp4, 3)])
@pytest.mark.parametrize("rows", [0, slice(2)])
def test_an_edge_may_fall_among_elements_that_share_bytes(dtype, block, rows):
    program = wavec.compile(replace_packed, FORMAT=dtype, BLOCK=block)
    for length, start in [(7, 0), (5, -1), (6, 1), (1, 0)]:
        memory, out = np.full((3, 16), 255, np.uint8), np.ones(32, np.float32)
        program.launch(memory[rows, :length], out, start, grid=1)
        count, bits = length * 8 // dtype.bits // block * block, np.ones((3, 128), np.uint8)
        places = start * 4 + (np.arange(32) % 16 if rows else np.arange(32))
        np.testing.assert_array_equal(out != 0, (places >= 0) & (places < count))
        bits[rows, max(start, 0) * 4 * dtype.bits : count * dtype.bits] = 0
        np.testing.assert_array_equal(memory, np.packbits(bits, axis=1, bitorder="little"))


@wl.kernel(waves=1)
def spread(out: wl.Tensor, SHAPE: wl.Const):
    wl.store(out.tile(0, 0, (4, 4)), wl.arange(4).reshape(SHAPE))


def test_a_stored_tile_loses_only_the_axes_that_it_must():
    out = np.zeros((4, 4), np.int32)
    for shape, expected in [((4, 1, 1), np.arange(4)[:, None]), ((1, 1, 4), np.arange(4))]:
        wavec.compile(spread, SHAPE=shape).launch(out, grid=1)
        assert (out == expected).all()
    with pytest.raises(wavec.CompileError, match="ambiguous"):
        wavec.compile(spread, SHAPE=(1, 4, 1)).launch(out, grid=1)


@wl.kernel
def increment(x: wl.Tensor, SHAPE: wl.Const):
    window = x.tile(*[1] * len(SHAPE), SHAPE)
    wl.store(window, wl.load(window) + 1)


@pytest.mark.parametrize("shape", [(15, 15, 15), (7, 7, 7, 7), (15, 15), (3, 5, 7, 12)])
def test_odd_sizes_on_several_axes_are_shared_among_threads(shape):
    x, program = np.zeros([size + 3 for size in shape], np.float32), wavec.compile(increment, SHAPE=shape)
    program.launch(x, grid=1)
    np.testing.assert_array_equal(x, np.pad(np.ones(shape), (1, 2)))
    assert program.stats["instructions"] < 1000


def rearranged(x, concatenate):
    joined = concatenate([x[1:4, :, 2:], x[:2, :, :5]], 0)
    return concatenate([joined[:, :5], joined[:, 5:] * 2], 1).transpose(2, 0, 1)


@wl.kernel
def odd_work(x: wl.Tensor, out: wl.Tensor, folded: wl.Tensor, counts: wl.Tensor, FETCH: wl.Const):
    block = FETCH(x.tile(0, 0, 0, (7, 6, 7)))
    total = rearranged(block, wl.concatenate)
    for _ in range(x.shape[0]):
        total += 1
    wl.store(out.tile(0, 0, 0, total.shape), total)
    wl.store(folded[0].tile(0, 0, (5, 6)), total.sum(0))
    wl.store(folded[1].tile(0, 0, (5, 6)), (-total).max(0))
    wl.store(folded[2].tile(0, 0, (5, 6)), total.min(0))
    wl.atomic_add(counts.at(block.to(wl.i32) % 4), 1)


@pytest.mark.parametrize(("fetch", "dtype"), [(wl.load, np.int32), (wl.stage, np.float32)])
def test_padding_never_shows(fetch, dtype):
    x = np.random.default_rng(0).integers(1, 99, (8, 8, 8)).astype(dtype)
    out, folded, counts = np.zeros((8, 8, 8), dtype), np.zeros((3, 5, 6), dtype), np.zeros(4, np.int32)
    wavec.compile(odd_work, FETCH=fetch).launch(x, out, folded, counts, grid=1)
    total = rearranged(x[:7, :6, :7], np.concatenate) + 8
    np.testing.assert_array_equal(out, np.pad(total, [(0, 3), (0, 3), (0, 2)]))
    np.testing.assert_array_equal(folded, [total.sum(0), (-total).max(0), total.min(0)])
    np.testing.assert_array_equal(counts, np.bincount(x[:7, :6, :7].astype(int).ravel() % 4))


@wl.kernel(waves=1)
def chained(x: wl.Tensor, out: wl.Tensor, FETCH: wl.Const):
    for row in range(x.shape[0] // 16):
        block, view = FETCH(x.tile(0, 0, (16, 16))), out
        for _ in wl.unroll(1001):
            block, view = block.T, view[None][row].T if FETCH is wl.load else view.T
        wl.store(view.tile(0, 0, (16, 16)), block)


@pytest.mark.parametrize("fetch", [wl.load, wl.stage])
def test_a_thousand_chained_views(fetch):
    x, out = np.arange(256, dtype=np.float32).reshape(16, 16), np.zeros((16, 16), np.float32)
    wavec.compile(chained, FETCH=fetch).launch(x, out, grid=1)
    np.testing.assert_array_equal(out, x)
