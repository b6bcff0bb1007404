"""The MX ops as kernels."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wavec
from tests.tolerances import mma_error
from wavec import ops
from wavec.plans.graph import Graph
from wavec.references import mx

PAIRS = list(itertools.product(mx.FORMATS, repeat=2))

on_gfx950 = pytest.mark.parametrize("target", ["gfx950"])


def operand(rows, k, format, seed):
    rng = np.random.default_rng(seed)
    return mx.quantize(
        rng.standard_normal((rows, k)) * 2.0 ** rng.integers(-4, 5, (rows, k // 32)).repeat(32, 1), format
    )


def inside_nan(array, margin):
    """A view whose surroundings are NaN, as scales and as FP8."""
    view = np.full((len(array) + 2, array.shape[1] + 2 * margin), 0xFF, np.uint8)[1:-1, margin:-margin]
    view[...] = array
    return view


def assert_product(found, a, a_scale, b, b_scale, a_format="fp4", b_format="fp4", rtol=0):
    """On the emulator, the bound is that of a float32 sum: its terms' sizes, times a few units."""
    error = mma_error("gfx950", a_format, b_format, exact=2.0**-20)
    a, b = mx.dequantize(a, a_scale, a_format), mx.dequantize(b, b_scale, b_format)
    assert found.shape == (len(a), len(b))
    assert (abs(found.astype(float) - a @ b.T) <= error * (abs(a) @ abs(b).T) + rtol * abs(a @ b.T)).all()


@on_gfx950
@pytest.mark.parametrize(("formats", "m"), list(zip(PAIRS, itertools.cycle([1100, 5, 37, 300]))), ids=str)
def test_every_pair_of_formats(formats, m, backend):
    operands = *operand(m, 640, formats[0], 1), *operand(70, 640, formats[1], 2), *formats
    assert_product(ops.scaled_matmul(*operands), *operands)


@on_gfx950
@pytest.mark.parametrize(
    ("m", "n", "k", "format"),
    [
        *[
            (m, n, k, "fp4")
            for m, n, k in [(1, 1, 32), (257, 300, 96), (300, 129, 1056), (0, 5, 64), (3, 5, 0)]
        ],
        (33, 31, 160, "fp6_e2m3"),
        (33, 31, 160, "fp8_e4m3"),
    ],
)
def test_ragged_sizes(m, n, k, format, backend):
    operands = *operand(m, k, format, 1), *operand(n, k, format, 2), format, format
    assert_product(ops.scaled_matmul(*operands), *operands)


@on_gfx950
@pytest.mark.parametrize("m", [1, 33])
def test_padding_does_not_reach_the_result(m, backend):
    def filled(rows):
        codes, scales = np.full((rows, 144), 0x22, np.uint8), np.full((rows, 9), 127, np.uint8)
        return inside_nan(codes, 16), inside_nan(scales, 3)

    assert_array_equal(ops.scaled_matmul(*filled(m), *filled(32)), np.full((m, 32), 288))


@on_gfx950
def test_misaligned_and_transposed_operands_and_a_narrow_result(backend):
    (a, a_scale), (b, b_scale) = operand(40, 256, "fp4", 1), operand(24, 256, "fp4", 2)
    operands = inside_nan(a, 1), np.asfortranarray(a_scale), np.asfortranarray(b), b_scale[::-1]
    assert_product(ops.scaled_matmul(*operands, out_dtype="bfloat16"), *operands, rtol=2.0**-8)


@on_gfx950
def test_a_skinny_product_splits_its_long_sums(backend):
    operands = *operand(3, 29248, "fp4", 1), *operand(40, 29248, "fp4", 2)
    assert_product(ops.scaled_matmul(*operands), *operands)
    assert ops.last_plan().stages[-1].name == "add_parts"


@on_gfx950
@pytest.mark.parametrize("k", [512, 288])
def test_shuffled_scales_with_nan_in_their_padding(k, backend):
    a, a_scale, b, b_scale = *operand(37, k, "fp4", 1), *operand(300, k, "fp4", 2)
    shuffled = [ops.shuffle_scales(scales) for scales in (a_scale, b_scale)]
    assert shuffled[0][0, :5].tolist() == a_scale[[0, 16, 0, 16, 1], [0, 0, 4, 4, 0]].tolist()
    for scales in shuffled:
        scales[scales == 0] = 0xFF
    for name in (backend, "cpu"):
        with wavec.use(name):
            found = ops.scaled_matmul(a, shuffled[0], b, shuffled[1], shuffled_scales=True)
        assert_product(found, a, a_scale, b, b_scale)


@on_gfx950
@pytest.mark.parametrize(("m", "format"), [(5, "fp4"), (70, "fp4"), (70, "fp6_e3m2"), (5, "fp8_e5m2")])
def test_shuffled_weights(m, format, backend):
    a, a_scale, b, b_scale = *operand(m, 608, "fp4", 1), *operand(272, 608, format, 2)
    for name in (backend, "cpu"):
        with wavec.use(name):
            found = ops.scaled_matmul(
                a, a_scale, ops.shuffle_weights(b, format), b_scale, "fp4", format, shuffled_b=True
            )
            assert_product(found, a, a_scale, b, b_scale, "fp4", format)


def multiply(operands, formats, shuffled, target="gfx950", **tuning):
    given = dict(zip(("a", "a_scale", "b", "b_scale"), operands, strict=True))
    if shuffled:
        given |= {name: ops.shuffle_scales(given[name]) for name in ("a_scale", "b_scale")}
        for name in ("a_scale", "b_scale"):
            given[name][given[name] == 0] = 0xFF  # the padding
        given["b"] = ops.shuffle_weights(given["b"], formats[1])
    graph = Graph()
    tensors = {name: graph.tensor(name, array.shape, array.dtype) for name, array in given.items()}
    options = {"a_format": formats[0], "b_format": formats[1], "out_dtype": "bfloat16"}
    graph.output(c=graph.scaled_matmul(**tensors, **options, shuffled_scales=shuffled, shuffled_b=shuffled))
    plan = graph.build("emulator", target, **tuning)
    found = np.zeros(*plan.outputs["c"])
    plan.run(**given, c=found)
    with wavec.use("emulator"):
        assert_product(found, *operands, *formats, rtol=2.0**-8)


@pytest.mark.parametrize(
    ("tile", "k", "formats", "shuffled", "preshuffle"),
    [
        ((320, 256), 1280, ("fp4", "fp4"), True, 0),
        ((256, 256), 1120, ("fp4", "fp4"), True, 0),
        ((256, 256), 1280, ("fp4", "fp4"), False, 1),
        ((256, 256), 1184, ("fp8_e4m3", "fp6_e2m3"), True, 0),
        ((160, 128), 1120, ("fp4", "fp4"), False, 3),
        ((96, 64), 1280, ("fp8_e5m2", "fp4"), False, 2),
        ((128, 128), 2208, ("fp6_e3m2", "fp8_e4m3"), False, 3),
        ((128, 128), 1280, ("fp6_e2m3", "fp6_e2m3"), False, 0),
    ],
    ids=str,
)
def test_the_tilings_of_large_products(tile, k, formats, shuffled, preshuffle):
    """`python -m tests.sweeps.gemm` runs random ones of all that the estimate may choose."""
    operands = *operand(tile[0] + 14, k, formats[0], 1), *operand(tile[1] + 16, k, formats[1], 2)
    multiply(operands, formats, shuffled, ts_m=tile[0], ts_n=tile[1], preshuffle=preshuffle, workgroups=1)


@pytest.mark.parametrize(("target", "shuffled"), [("gfx90a", False), ("gfx942", True)])
def test_older_targets_dequantise(target, shuffled):
    formats = "fp8_e4m3", "fp4"
    multiply((*operand(7, 288, formats[0], 1), *operand(48, 288, formats[1], 2)), formats, shuffled, target)


@pytest.mark.parametrize(
    ("format", "target"), list(zip(mx.FORMATS, itertools.cycle(["gfx950", "gfx942", "gfx90a"])))
)
def test_conversions_give_the_bits_of_the_reference(format, backend):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((140, 192)) * 2.0 ** np.arange(-140, 140, 2).clip(max=125)[:, None]).astype("f")
    x[::2] = x[::2].astype("bfloat16")  # so that some values are ties
    x[0, :32], x[70, 0], x[71, 40] = 0, np.inf, np.nan
    x[80, 0], x[81, 0] = np.finfo("f").max, np.uint32(2**31 - 1).view("f")
    for name, rule in itertools.product((backend, "cpu"), mx.SCALE_RULES):
        with wavec.use(name):
            codes, scales = ops.quantize_mx(x[:, :96], format, rule)
        for found, right in zip((codes, scales), mx.quantize(x[:, :96], format, rule), strict=True):
            assert_array_equal(found, right)
    codes[72:80] = np.arange(codes[72:80].size).reshape(8, -1) * 37
    with np.errstate(over="ignore"):  # the largest float32 rounds up to infinity
        right = mx.dequantize(codes, scales, format).astype("f")
    assert_array_equal(ops.dequantize_mx(codes, scales, format), right)


@on_gfx950
def test_a_graph_quantizes_multiplies_and_differentiates(backend):
    graph, rng = wavec.Graph(), np.random.default_rng(0)
    given = {name: rng.standard_normal(shape, "f") for name, shape in (("x", (37, 640)), ("w", (70, 640)))}
    operands = [
        v for name, x in given.items() for v in graph.quantize_mx(graph.tensor(name, x.shape, x.dtype))
    ]
    c = graph.scaled_matmul(*operands)
    dx, dw = graph.scaled_matmul_backward(c, *operands)
    graph.output(c=c, dx=dx, dw=dw)
    expected = graph.build("reference").run(**given)
    for plan in (graph.build(), graph.build("cpu")):
        for name, found in plan.run(**given).items():
            assert_allclose(found, expected[name], atol=1e-5 * abs(expected[name]).max())
