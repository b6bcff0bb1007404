"""Sinks, the gradient of a mask, wide and float32 heads, the output's strides and the packed functions."""

import numpy as np
import pytest

import wavec
from tests.e2e.ops.attention_trials import Trial, check
from wavec import ops

torch = pytest.importorskip("torch")


def leaves(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_with_gradients(found, right, inputs):
    (upstream,) = leaves(right.shape, dtype=right.dtype)
    results = [(out, *torch.autograd.grad(out, inputs, upstream)) for out in (found, right)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("target", ["gfx942"])
@pytest.mark.parametrize("shape", [(1, 4, 70, 37), (70, 37), (2, 1, 1, 37), (2, 4, 70, 1)])
def test_sinks_and_a_broadcast_mask_get_torchs_gradients(shape, backend):
    q, k, v, mask, sinks = inputs = leaves((2, 4, 70, 16), (2, 2, 37, 16), (2, 2, 37, 16), shape, (4,))
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            out = ops.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, sinks=sinks)
        scores = q @ k.repeat_interleave(2, 1).mT / 4 + mask
        probabilities = torch.cat([scores, sinks[:, None, None].expand(2, 4, 70, 1)], 3).softmax(3)
        assert_same_with_gradients(out, probabilities[..., :-1] @ v.repeat_interleave(2, 1), inputs)


@pytest.mark.parametrize("target", ["gfx950"])
def test_a_sink_is_the_lse_of_a_row_with_no_key_and_may_be_minus_infinity(backend):
    q, k = np.ones((1, 2, 2, 8), np.float16), np.zeros((1, 1, 2, 8), np.float16)
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            options = {"causal": True, "sinks": np.float32([0, -np.inf])}
            out, lse, _ = ops.flash_attn_func(q, k, k + 1, return_attn_probs=True, **options)
            dsinks = ops.attention_backward(q, q, k, k + 1, out, lse, **options)[3]
        np.testing.assert_allclose(lse[0], [[0, np.log(2)], [-np.inf, 0]], atol=1e-6)
        np.testing.assert_allclose(out[0, :, :, 0], [[0, 0], [0.5, 1]])
        np.testing.assert_allclose(dsinks, [-2, 0], atol=1e-5)


@pytest.mark.parametrize("target", ["gfx942"])
def test_heads_of_512_with_dropout(backend):
    """Their tiles nearly fill LDS, and have half the rows of one group of dropout's."""
    plans = []
    check(Trial(dims=(512, 512), lengths=(40, 70), heads=(1, 1), batch=1, dropout="value"), plans)
    assert plans[1].stages[1].constants["BLOCK_Q"] == 16


@pytest.mark.parametrize("target", ["gfx942"])
@pytest.mark.parametrize("keys", [70, 1])
def test_float32_heads_of_512(keys, backend):
    """With one key, dQ and dK must cancel to nothing."""
    check(Trial("float32", (512, 512), (40, keys), (1, 1), batch=1, scale=-0.15))


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize(("value_dim", "dropout_p"), [(8, 0), (4, 0), (8, 0.5)])
def test_the_output_has_the_strides_of_torchs(order, value_dim, dropout_p):
    q = torch.empty_permuted((2, 3, 5, 8), (*order, 3)).normal_()
    k, v = torch.randn(2, 3, 7, 8), torch.randn(2, 3, 7, value_dim)
    found, right = (
        library.scaled_dot_product_attention(q, k, v, dropout_p=dropout_p)
        for library in (ops, torch.nn.functional)
    )
    assert found.stride() == right.stride()
    assert dropout_p or torch.allclose(found, right, atol=1e-5)


def test_the_packed_functions_are_the_plain_one():
    (qkv,) = leaves((2, 9, 3, 2, 8))
    flat, bounds = qkv.flatten(0, 1), torch.tensor([0, 9, 18], dtype=torch.int32)
    for function in (
        lambda: ops.flash_attn_qkvpacked_func(qkv, 0.0, None, True),
        lambda: ops.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], causal=True),
        lambda: ops.flash_attn_varlen_qkvpacked_func(qkv.flatten(0, 1), bounds, 9, causal=True),
        lambda: ops.flash_attn_varlen_kvpacked_func(
            flat[:, 0], flat[:, 1:], bounds, bounds, 9, 9, causal=True
        ),
    ):
        right = ops.flash_attn_func(*qkv.unbind(2), causal=True)
        assert_same_with_gradients(function().view(right.shape), right, [qkv])
    with pytest.raises(wavec.Unsupported, match=r"kv must have 5 axes, the last of them \[2, heads, dim\]"):
        ops.flash_attn_kvpacked_func(qkv[:, :, 0], qkv)
