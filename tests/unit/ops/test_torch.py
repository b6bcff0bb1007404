"""The ops inside PyTorch."""

import pytest

import wavec
from wavec import ops

torch = pytest.importorskip("torch")
functional = torch.nn.functional


@pytest.fixture(autouse=True)
def on_cpu():
    torch.manual_seed(0)
    with wavec.use("cpu"):
        yield


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_function(ours, theirs, inputs):
    found, expected = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, upstream) for out in (found, expected)))


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)], {"is_causal": True}),
        ([(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)], {"enable_gqa": True, "scale": 0.3}),
        ([(2, 4, 5, 8), (2, 2, 7, 8), (2, 1, 7, 8)], {"enable_gqa": True}),
        ([(2, 4, 5, 8), (1, 1, 7, 8), (1, 1, 7, 8)], {}),
        ([(2, 1, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8)], {}),
        ([(5, 8), (7, 8), (7, 8)], {"attn_mask": torch.rand(5, 7) > 0.3}),
        ([(3, 5, 8), (3, 7, 8), (7, 8)], {"attn_mask": torch.randn(3, 1, 7)}),
        ([(2, 3, 2, 5, 8), (2, 1, 2, 7, 8), (2, 1, 2, 7, 8)], {"attn_mask": torch.randn(3, 1, 5, 7)}),
    ],
)
def test_attention_is_torchs(shapes, options):
    assert_same_function(
        lambda *qkv: ops.scaled_dot_product_attention(*qkv, **options),
        lambda *qkv: functional.scaled_dot_product_attention(*qkv, **options),
        leaves(*shapes),
    )


@pytest.mark.parametrize(("corner", "diagonal"), [("upper_left", 0), ("lower_right", 2)])
def test_a_causal_bias_is_not_read_as_a_mask(corner, diagonal):
    bias = getattr(pytest.importorskip("torch.nn.attention.bias"), f"causal_{corner}")(5, 7)
    q, k, v = leaves((1, 2, 5, 8), (1, 2, 7, 8), (1, 2, 7, 8))
    assert_same_function(
        lambda *qkv: ops.scaled_dot_product_attention(*qkv, bias),
        lambda *qkv: functional.scaled_dot_product_attention(*qkv, torch.ones(5, 7).tril(diagonal) > 0),
        [q, k, v],
    )
    with pytest.raises(wavec.Unsupported, match="does not fit"):
        ops.scaled_dot_product_attention(k, k, v, bias)
    with pytest.raises(wavec.Unsupported, match="use causal=True"):
        ops.flash_attn_func(*(x.transpose(1, 2) for x in (q, k, v)), attn_mask=bias)


def test_rms_norm_is_torchs():
    assert_same_function(
        lambda x, weight, bias: ops.rms_norm(x, (4, 6), weight, bias=bias),
        lambda x, weight, bias: functional.rms_norm(x, (4, 6), weight) + bias,
        leaves((3, 4, 6), (4, 6), (4, 6)),
    )
    assert_same_function(
        lambda x: ops.rms_norm(x, [6]).mul_(2), lambda x: functional.rms_norm(x, [6]) * 2, leaves((3, 6))
    )


def test_every_returned_tensor_is_differentiable():
    bounds = torch.tensor([0, 2, 5], dtype=torch.int32)

    def attention(q, k, v):
        options = {"dropout_p": 0.3, "seed": 2**64 - 1, "softcap": 2, "return_attn_probs": True}
        return ops.flash_attn_varlen_func(q, k, v, bounds, bounds, 3, 3, **options)[:2]

    def norm(x, weight, residual):
        return ops.rms_norm(x, 4, weight, residual=residual, return_inv_rms=True)

    assert torch.autograd.gradcheck(attention, leaves((5, 2, 3), (5, 1, 3), (5, 1, 2), dtype=torch.float64))
    assert torch.autograd.gradcheck(norm, leaves((2, 4), (4,), (2, 4), dtype=torch.float64))


def test_a_gradient_that_is_not_computed_is_an_error():
    q, mask, slopes = leaves((1, 4, 2, 8), (4, 4), (2,))
    with pytest.raises(wavec.Unsupported, match="gradient of alibi_slopes"):
        ops.flash_attn_func(q, q, q, attn_mask=mask, alibi_slopes=slopes).sum().backward()
    with pytest.raises(wavec.Unsupported, match="probabilities"):
        ops.flash_attn_func(q, q, q, 0.5, return_attn_probs=True)[2].sum().backward()
    (dq,) = torch.autograd.grad(ops.flash_attn_func(q, q, q).sum(), q, create_graph=True)
    with pytest.raises(wavec.Unsupported, match="attention_bwd does not compute the gradient"):
        dq.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(wavec.Unsupported, match="forward-mode"):
        ops.rms_norm(torch.autograd.forward_ad.make_dual(q.detach(), q.detach()), 8)
    with pytest.raises(wavec.Unsupported, match="forward-mode"):
        torch.func.jvp(lambda x: ops.rms_norm(x, 8), (q.detach(),), (q.detach(),))


def test_dropout_follows_manual_seed():
    q = torch.randn(1, 16, 1, 8)
    torch.manual_seed(1)
    first, second = (ops.flash_attn_func(q, q, q, 0.5) for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(ops.flash_attn_func(q, q, q, 0.5), first)
    assert not torch.equal(first, second)


def test_attention_follows_autocast():
    (q,) = leaves((1, 2, 4, 8))
    with torch.autocast("cpu", torch.bfloat16):
        out = ops.scaled_dot_product_attention(q, q, q.bfloat16())
    assert out.dtype == torch.bfloat16
    assert torch.autograd.grad(out.sum(), q)[0].dtype == torch.float32


def test_deterministic_algorithms_are_followed_without_autograd():
    q = torch.randn(1, 4, 2, 8)
    out, lse, _ = ops.flash_attn_func(q, q, q, return_attn_probs=True)
    torch.use_deterministic_algorithms(True)
    try:
        ops.attention_backward(q, q, q, q, out, lse)
    finally:
        torch.use_deterministic_algorithms(False)
    assert ops.execution.last_op().options.deterministic


def test_libraries_cannot_be_mixed():
    x = torch.ones(2, 4)
    with pytest.raises(wavec.Error, match="input is numpy's, on the host, weight is torch's"):
        ops.rms_norm(x.numpy(), 4, x[0])
    with pytest.raises(wavec.Error, match="weight must be a torch tensor"):
        ops.rms_norm(x.clone().requires_grad_(), 4, x[0].numpy())


def test_meta_tensors_give_shapes():
    codes, scales = ops.quantize_mx(torch.empty(3, 64, device="meta"), "fp6_e2m3")
    assert (codes.shape, scales.shape, codes.device.type) == ((3, 48), (3, 2), "meta")


def block(x, weight):
    q = ops.rms_norm(x, (8,), weight)
    heads_first = q.transpose(1, 2)
    q = q + ops.scaled_dot_product_attention(heads_first, heads_first[:, :1], heads_first[:, :1]).transpose(
        1, 2
    )
    bounds = torch.arange(2, dtype=torch.int32) * q.shape[1]
    q = q + ops.flash_attn_varlen_func(q[0], q[0], q[0], bounds, bounds, q.shape[1], q.shape[1], causal=True)
    return ops.flash_attn_func(q, q, q, 0.25, window_size=(3, 0), seed=7, offset=1)


def test_compiles_with_no_graph_break_and_once_for_all_lengths():
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_function(compiled, block, leaves((1, 9, 2, 8), (8,)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_function(compiled, block, leaves((1, 21, 2, 8), (8,)))


@pytest.mark.parametrize("compiled", [False, True])
def test_backward_runs_where_forward_ran(compiled):
    def norm(x):
        return ops.rms_norm(x, (8,))

    function = torch.compile(norm, backend="aot_eager", fullgraph=True) if compiled else norm
    for backend in ("cpu", "reference"):
        with wavec.use(backend):
            loss = function(*leaves((2, 8))).sum()
        loss.backward()
        assert (ops.last_plan().backend, ops.last_plan().stages[0].name) == (backend, "rmsnorm_bwd")


def test_every_op_passes_opcheck():
    calls = {}

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "wavec":
                calls[op] = args
            return op(*args, **(kwargs or {}))

    with Recorder():
        q, weight = leaves((1, 4, 2, 32), (32,))
        ops.flash_attn_func(q, q, ops.rms_norm(q, 32, weight, bias=weight), 0.5, seed=1).sum().backward()
        codes, scales = ops.quantize_mx(q[0, 0].detach())
        ops.dequantize_mx(codes, scales)
        ops.scaled_matmul(codes, scales, codes, scales, out_dtype=torch.bfloat16)
    assert len(calls) == 7
    for op, args in calls.items():
        trains = op.name().endswith("_fwd")
        fresh = [a.detach().clone().requires_grad_(trains) if torch.is_tensor(a) else a for a in args]
        assert set(torch.library.opcheck(op, fresh).values()) == {"SUCCESS"}
