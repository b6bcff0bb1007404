"""The references against known values, torch and finite differences."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from wavec.references import dropout, mx, rmsnorm
from wavec.references.attention import Attention
from wavec.references.rounding import narrow


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def assert_gradients(loss, arrays, gradients):
    """Compare each gradient with a central difference along a random direction."""
    directions = normal(*(array.shape for array in [*arrays, *arrays]))[len(arrays) :]
    for index, (gradient, direction) in enumerate(zip(gradients, directions, strict=True)):
        above, below = (
            loss(*(a + step * direction if i == index else a for i, a in enumerate(arrays)))
            for step in (1e-6, -1e-6)
        )
        assert_allclose((above - below) / 2e-6, (gradient * direction).sum(), rtol=1e-6, atol=1e-7)


def test_philox_gives_the_known_words_and_bytes():
    assert dropout.philox((0, 0, 0, 0), 0).tolist() == [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]
    assert dropout.random_bytes(10, 123, 0, 1, 8).tolist() == [[247, 159, 94, 110, 75, 83, 79, 243]]


def test_philox_offset_carries_and_wraps():
    assert_array_equal(
        dropout.random_bytes(1, 2**64 - 3, 0, 1, 32)[0, 3:], dropout.random_bytes(1, 0, 0, 1, 29)[0]
    )


@pytest.mark.parametrize("kind", ["plain", "causal", "boolean", "additive"])
def test_attention_matches_torch(kind):
    torch = pytest.importorskip("torch")
    q, k, v, do, bias = normal((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 6), (2, 4, 5, 6), (4, 5, 7))
    mask = {"boolean": bias > -0.5, "additive": bias}.get(kind)
    attention = Attention(window=(-1, 0 if kind == "causal" else -1), bottom_right=False, mask=mask)
    out, lse = attention.forward(q, k, v)

    leaves = [torch.tensor(array, requires_grad=True) for array in (q, k, v)]
    expected = torch.nn.functional.scaled_dot_product_attention(
        *leaves, None if mask is None else torch.tensor(mask), is_causal=kind == "causal", enable_gqa=True
    )
    expected.backward(torch.tensor(do))
    assert_allclose(out, expected.detach(), atol=1e-12)
    for gradient, leaf in zip(attention.backward(do, q, k, v, out, lse), leaves, strict=True):
        assert_allclose(gradient, leaf.grad, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": -0.7, "softcap": 1.5},
        {"window": (2, 1), "alibi_slopes": np.array([0.1, 0.2, 0.3, 0.4])},
        {"window": (-1, 0), "dropout_p": 0.3, "seed": 5, "offset": 9},
    ],
)
def test_attention_gradients_match_finite_differences(options):
    q, k, v, do, dlse = normal((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 6), (2, 4, 5, 6), (2, 4, 5))
    attention = Attention(**options)

    def loss(*arrays):
        out, lse = attention.forward(*arrays)
        return (out * do).sum() + (lse * dlse).sum()

    assert_gradients(loss, [q, k, v], attention.backward(do, q, k, v, *attention.forward(q, k, v), dlse))


def test_weights_add_up_to_one_under_a_mask_of_the_lowest_number():
    zeros, v = np.zeros((1, 1, 2, 1)), np.array([1.0, 3.0]).reshape(1, 1, 2, 1)
    assert_allclose(Attention(mask=np.full(2, np.finfo(np.float32).min)).forward(zeros, zeros, v)[0], 2)


def test_window_and_alibi_follow_the_bottom_right_diagonal():
    q, k = np.zeros((1, 1, 2, 4)), np.zeros((1, 1, 5, 4))
    attention = Attention(window=(1, 0), alibi_slopes=np.array([np.log(3)]))
    probabilities = attention.probabilities(q, k, attention.forward(q, k, k)[1])
    assert_allclose(probabilities[0, 0], [[0, 0, 0.25, 0.75, 0], [0, 0, 0, 0.25, 0.75]])


def test_rmsnorm_gives_the_known_gradients():
    x, scale = np.array([[3.0, 4.0]]), np.ones(2)
    dx, dscale, _ = rmsnorm.backward(np.array([[1.0, 0.0]]), x, scale, rmsnorm.forward(x, scale, None, 0)[1])
    assert_allclose(dx, [[0.181019, -0.135765]], atol=1e-6)
    assert_allclose(dscale, [0.848528, 0], atol=1e-6)


def test_rmsnorm_matches_torch():
    torch = pytest.importorskip("torch")
    x, scale = normal((3, 4, 9), (9,))
    expected = torch.nn.functional.rms_norm(torch.tensor(x), (9,), torch.tensor(scale), 1e-3)
    assert_allclose(rmsnorm.forward(x, scale, None, 1e-3)[0], expected, atol=1e-12)


def test_rmsnorm_gradients_match_finite_differences():
    x, scale, bias, dy = normal((3, 4, 9), (9,), (9,), (3, 4, 9))
    gradients = rmsnorm.backward(dy, x, scale, rmsnorm.forward(x, scale, bias, 1e-3)[1])
    assert_gradients(lambda *a: (rmsnorm.forward(*a, 1e-3)[0] * dy).sum(), [x, scale, bias], gradients)


def test_codes_pack_little_endian():
    assert mx.pack(np.uint8([1, 2]), 4).tolist() == [0x21]
    word = 1 | 2 << 6 | 3 << 12 | 63 << 18
    assert mx.pack(np.uint8([1, 2, 3, 63]), 6).tobytes() == word.to_bytes(3, "little")


@pytest.mark.parametrize("largest", [6.5, 7.0])
def test_fp4_takes_the_floor_scale_rounds_ties_to_even_and_saturates(largest):
    block = np.zeros(32)
    block[:7] = largest, 0.25, 0.75, 2.5, 3.5, -5, 1.25 + 2**-40
    codes, scales = mx.quantize(block, "fp4")
    assert scales.tolist() == [127]
    assert mx.dequantize(codes, scales, "fp4")[:7].tolist() == [6, 0, 1, 2, 4, -4, 1.5]


@pytest.mark.parametrize("format", mx.FORMATS)
def test_every_finite_code_survives_a_round_trip(format):
    bits, element = mx.FORMATS[format].bits, mx.FORMATS[format].element
    values = np.arange(2**bits, dtype=np.uint8).view(element).astype(np.float32)
    blocks = np.full((np.isfinite(values).sum(), 32), float(ml_dtypes.finfo(element).max))
    blocks[:, 5] = values[np.isfinite(values)]
    codes, scales = mx.quantize(blocks / 8, format)
    assert_array_equal(scales, 124)
    assert_array_equal(mx.dequantize(codes, scales, format), blocks / 8)


def test_blocks_of_zeros_stay_zero_and_blocks_that_are_not_finite_become_nan():
    blocks = np.zeros((3, 32))
    blocks[1:, 0] = np.inf, np.nan
    codes, scales = mx.quantize(blocks, "fp4")
    assert scales[:, 0].tolist() == [0, 255, 255]
    assert_array_equal(mx.dequantize(codes, scales, "fp4")[:, 1], [0, np.nan, np.nan])


def test_scaled_matmul_gradients_match_finite_differences():
    a, b, dc = normal((3, 64), (5, 64), (3, 5))
    operands = (*mx.quantize(a, "fp4"), *mx.quantize(b, "fp6_e3m2"), "fp4", "fp6_e3m2")
    a, b = mx.dequantize(*operands[:2], "fp4"), mx.dequantize(*operands[2:4], "fp6_e3m2")
    assert_allclose(mx.scaled_matmul(*operands), a @ b.T)
    assert_gradients(lambda a, b: (a @ b.T * dc).sum(), [a, b], mx.scaled_matmul_backward(dc, *operands))


@pytest.mark.parametrize(
    ("rounding", "steps"),
    [("nearest_even", [0, 2, -1]), ("nearest_away", [1, 2, -1]), ("toward_zero", [0, 1, -0.0])],
)
def test_bfloat16_roundings(rounding, steps):
    ulp = 2.0**-7
    x = np.array([1 + ulp / 2, 1 + 1.5 * ulp, -1 - 0.75 * ulp, np.nan, np.inf])
    expected = [np.copysign(1, step) + step * ulp for step in steps] + [np.nan, np.inf]
    assert_array_equal(narrow(x, ml_dtypes.bfloat16, rounding).astype(float), expected)
