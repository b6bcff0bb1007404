"""What the public functions mean, and what they refuse, on the CPU back end."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wavec
from wavec import ops
from wavec.references import mx, rmsnorm


@pytest.fixture(autouse=True)
def on_cpu():
    with wavec.use("cpu"):
        yield


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape).astype(dtype)


def test_dropout_without_a_seed_follows_numpy_and_differs_between_calls():
    q = normal(1, 16, 1, 8)
    np.random.seed(3)
    first, second = (ops.flash_attn_func(q, q, q, 0.5) for _ in range(2))
    np.random.seed(3)
    assert_array_equal(ops.flash_attn_func(q, q, q, 0.5), first)
    assert (first != second).any()


def test_dropping_everything_gives_zeros():
    q = normal(1, 40, 1, 8)
    assert_array_equal(ops.flash_attn_func(q, q, q, 1.0), 0)


def test_tokens_outside_every_sequence_give_zeros():
    q, bounds = normal(9, 1, 8), np.int32([0, 4, 6])
    out = ops.flash_attn_varlen_func(q, q, q, bounds, bounds, 4, 4)
    assert (out[:6] != 0).all()
    assert_array_equal(out[6:], 0)


def test_descales_may_be_numbers():
    q = normal(1, 5, 2, 8, dtype=ml_dtypes.float8_e4m3fn)
    assert_array_equal(ops.flash_attn_func(q, q, q, v_descale=2.0), 2 * ops.flash_attn_func(q, q, q))


Q, PACKED, BOUNDS = normal(1, 4, 6, 8), normal(9, 2, 8), np.int32([0, 4, 9])
CODES, SCALES = np.zeros((2, 32), np.uint8), np.zeros((2, 2), np.uint8)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: ops.flash_attn_func(Q, Q[:, :, :4], Q[:, :, :4]), "4 key heads do not divide 6"),
        (lambda: ops.flash_attn_func(Q, Q, Q[:, :3]), r"v must have shape \(1, 4, 6, 8\)"),
        (lambda: ops.flash_attn_func(Q, Q.astype(np.float16), Q), "k must be float32, not float16"),
        (lambda: ops.flash_attn_func(Q[0], Q[0], Q[0]), "q must have 4 axes"),
        (lambda: ops.flash_attn_func(Q, Q.tolist(), Q), "not list"),
        (lambda: ops.flash_attn_func(None, Q, Q), "not NoneType"),
        (lambda: ops.flash_attn_func(Q, Q, Q, dropout_p=1.5), "dropout_p must be from 0 to 1"),
        (lambda: ops.flash_attn_func(Q, Q, Q, 0.5, seed=2**64), "must fit in 64 bits"),
        (lambda: ops.flash_attn_func(Q, Q, Q, window_size=(-2, 0)), "window"),
        (lambda: ops.flash_attn_func(Q, Q, Q, softmax_scale=np.nan), "scale must be finite"),
        (lambda: ops.flash_attn_func(Q, Q, Q, softcap=1e60), "softcap must be .* below"),
        (lambda: ops.flash_attn_func(Q, Q, Q, rounding="up"), "rounding must be one of"),
        (lambda: ops.flash_attn_func(Q, Q, Q, q_descale=2.0), "q_descale needs FP8"),
        (lambda: ops.flash_attn_func(Q, Q, Q, alibi_slopes=normal(5)), "does not broadcast"),
        (lambda: ops.scaled_dot_product_attention(Q, Q[:, :2], Q[:, :2]), "enable_gqa=True"),
        (lambda: ops.scaled_dot_product_attention(Q, Q, Q, np.ones((6, 6), int)), "mask must be bool or"),
        (lambda: ops.attention_backward(Q, Q, Q, Q, Q, normal(1, 6, 4), 0.5), "dropout needs the seed"),
        (lambda: ops.flash_attn_varlen_func(*[PACKED] * 3, BOUNDS, BOUNDS, 4, 5), "a sequence has 5 tokens"),
        (lambda: ops.flash_attn_varlen_func(*[PACKED] * 3, BOUNDS, BOUNDS * 2, 9, 18), "at most 9"),
        (lambda: ops.flash_attn_varlen_func(*[PACKED] * 3, BOUNDS[::-1], BOUNDS, 9, 9), "must rise"),
        (lambda: ops.flash_attn_func(Q, Q, Q, window_size=3), "window_size a pair"),
        (lambda: ops.flash_attn_func(Q, Q, Q, window_size=(np.inf, 0)), "window_size a pair"),
        (lambda: ops.flash_attn_with_kvcache(Q, Q, Q, window_size=(np.inf, 0)), "window_size a pair"),
        (lambda: ops.flash_attn_func(Q, Q, Q, 0.5, softcap="high"), "softcap must be a number"),
        (lambda: ops.flex_attention(Q, Q, Q, scale=[1, 2]), "scale must be a number"),
        (lambda: ops.scaled_dot_product_attention(*[Q[None]] * 3, [[True]]), "not list"),
        (lambda: ops.rms_norm(Q, 8, eps="small"), "eps must be a number"),
        (lambda: ops.layer_norm(Q, 8, eps="1e-5"), "eps must be a number"),
        (lambda: ops.rms_norm(normal(32), 32, quantize=["fp4"]), "format must be one of"),
        (lambda: ops.quantize_mx(normal(32), format=["fp4"]), "format must be one of"),
        (lambda: ops.dequantize_mx(CODES, SCALES, format=["fp4"]), "format must be one of"),
        (lambda: ops.mx_linear(normal(1, 64), CODES, SCALES, format=["fp4"]), "format must be one of"),
        (lambda: ops.mx_linear(normal(1, 64), CODES, SCALES, activations=["fp4"]), "format must be one of"),
        (lambda: ops.rms_norm(Q, (4, 8)), "does not end with"),
        (lambda: ops.rms_norm(Q, 8, normal(6)), "weight must have shape"),
        (lambda: ops.rms_norm_backward(Q, Q, normal(8), normal(4)), "each of 24 rows"),
        (lambda: ops.quantize_mx(Q), "not a multiple of 32"),
        (lambda: ops.quantize_mx(normal(32), "fp5"), "format must be one of"),
        (lambda: ops.dequantize_mx(CODES, SCALES, "fp6_e2m3"), "not whole fp6_e2m3 blocks"),
        (lambda: ops.scaled_matmul(CODES, SCALES, CODES[:, :16], SCALES[:, :1]), "those of b have 32"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, reason):
    with pytest.raises(wavec.Unsupported, match=reason):
        call()


def test_a_graph_refuses_options_of_the_wrong_type():
    graph = wavec.Graph()
    x = graph.tensor("x", (2, 32), "float32")
    with pytest.raises(wavec.Unsupported, match="format must be one of"):
        graph.quantize_mx(x, format=["fp4"])
    with pytest.raises(wavec.Unsupported, match="eps must be a number"):
        graph.rms_norm(x, eps="1e-5")


def test_keys_that_no_head_reads_have_no_gradient():
    q = Q[:, :, :0]
    out, lse, _ = ops.flash_attn_func(q, Q, Q, return_attn_probs=True)
    dq, dk, dv = ops.attention_backward(out, q, Q, Q, out, lse)
    assert out.shape == dq.shape == q.shape and not dk.any() and not dv.any()


def test_an_op_runs_under_settings_that_cannot_be_hashed():
    with wavec.use(workgroups=[[0, 0, 0]]):
        y = ops.rms_norm(Q, 8)
    assert_array_equal(y, ops.rms_norm(Q, 8))


def test_a_misspelt_keyword_is_an_error():
    with pytest.raises(TypeError, match="atomic_32"):
        ops.flash_attn_func(Q, Q, Q, atomic_32=False)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("shape", "axes"), [((5,), 1), ((0, 7), 1), ((3, 4, 5, 6), 3), ((300, 700), 1)])
def test_rms_norm_on_any_strides(shape, axes, dtype):
    x, dy = normal(*shape[::-1], dtype=dtype).T, normal(*shape, dtype=dtype)
    scale, bias = normal(2, *shape[-axes:])
    y, inv_rms = ops.rms_norm(x, shape[-axes:], scale, 1e-5, bias=bias, return_inv_rms=True)
    gradients = ops.rms_norm_backward(dy, x, scale[None], inv_rms)
    assert [g.shape for g in gradients] == [shape, scale[None].shape, scale[None].shape]
    x, dy = x.reshape(-1, scale.size), dy.reshape(-1, scale.size)
    exact, r = rmsnorm.forward(x, scale.ravel(), bias.ravel(), 1e-5)
    for found, right in zip(
        [y, *gradients], [exact, *rmsnorm.backward(dy, x, scale.ravel(), r)], strict=True
    ):
        eps = float(ml_dtypes.finfo(found.dtype).eps)
        assert_allclose(found.astype(float).ravel(), right.ravel(), rtol=eps, atol=1e-4)


@pytest.mark.parametrize("format", mx.FORMATS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_mx_conversions_give_the_bits_of_the_reference(format, dtype):
    x = (normal(2, 140, 96) * 2.0 ** np.arange(-140, 140, 2).clip(max=125)[:, None]).astype(dtype)
    x[0, 0, :32], x[0, 70, 0], x[0, 71, 40] = 0, np.inf, np.nan
    codes, scales = ops.quantize_mx(x, format)
    for found, right in zip((codes, scales), mx.quantize(x, format), strict=True):
        assert_array_equal(found, right)
    assert_array_equal(
        ops.dequantize_mx(codes, scales, format), mx.dequantize(codes, scales, format).astype("f")
    )


@pytest.mark.parametrize("exponent", [0, 125])
def test_scaled_matmul_is_right_when_only_the_product_fits_float32(exponent):
    a, a_scale = mx.quantize(normal(33, 96, dtype=float) * 2.0**exponent * 16, "fp8_e5m2")
    b, b_scale = mx.quantize(normal(5, 96, dtype=float) * 2.0**-exponent, "fp4")
    operands = a, a_scale, b, b_scale, "fp8_e5m2", "fp4"
    assert_allclose(ops.scaled_matmul(*operands), mx.scaled_matmul(*operands), rtol=1e-5, atol=1e-3)
    assert ops.scaled_matmul(*operands, out_dtype=ml_dtypes.bfloat16).dtype == ml_dtypes.bfloat16
