"""What follows from an op's record: profiler names, FLOP counts, `vmap`, DTensor, export and errors."""

import subprocess
import sys

import pytest

import wavec
from wavec import ops
from wavec.plans.library import OPS
from wavec.plans.op import Op

torch = pytest.importorskip("torch")
flop_counter = pytest.importorskip("torch.utils.flop_counter")
functional = torch.nn.functional

BOUNDS = torch.tensor([0, 2, 6], dtype=torch.int32)


@pytest.fixture(autouse=True)
def on_cpu():
    torch.manual_seed(0)
    with wavec.use("cpu"):
        yield


def packed(q, k, v, **keywords):
    return ops.flash_attn_varlen_func(q, k, v, BOUNDS, BOUNDS, 4, 4, **keywords)


def masked(q, k, v, mask):
    return ops.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def mx_product(a, b):
    return ops.scaled_matmul(*ops.quantize_mx(a), *ops.quantize_mx(b))


def quantised(*shape):
    return ops.quantize_mx(torch.randn(shape, generator=torch.Generator().manual_seed(1)).numpy())


WEIGHT, EXPERTS = ([torch.from_numpy(each) for each in quantised(*shape)] for shape in ((6, 32), (2, 6, 32)))
ENDS = torch.tensor([1, 4], dtype=torch.int32)


def linear(x, bias=None):
    return ops.mx_linear(x, *WEIGHT, bias=bias)


def mixture(x):
    return ops.grouped_mx_linear(x, *EXPERTS, ENDS)


def decode(q, k, v):
    return ops.flash_attn_with_kvcache(q.detach(), k, v, cache_seqlens=ENDS)


def flex(score_mod):
    return lambda q: ops.flex_attention(q, q, q, score_mod)


class Calls(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs or {}))
        self.seen += [(op, results)] * (op.namespace == "wavec")
        return results


def test_no_op_returns_a_tensor_on_another_device():
    q, weight = (torch.empty(shape, device="meta", requires_grad=True) for shape in ((1, 4, 2, 32), (32,)))
    with Calls() as calls:
        normalised = ops.layer_norm(ops.rms_norm(q, 32, weight), 32, weight)
        ops.flash_attn_func(q, q, normalised, 0.5).sum().backward()
        mx_product(q[0, 0].detach(), q[0, 0].detach())
    assert len(calls.seen) == 9
    assert {tensor.device.type for _, results in calls.seen for tensor in results} == {"meta"}


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_the_profiler_shows_ops_in_inference(mode):
    q = torch.randn(1, 2, 4, 8)
    with mode(), torch.profiler.profile(record_shapes=True) as profile:
        ops.scaled_dot_product_attention(q, q, ops.rms_norm(q, 8))
    shapes = {event.name: event.input_shapes[0] for event in profile.events() if "wavec" in event.name}
    assert shapes == {"wavec::rmsnorm_fwd": [1, 2, 4, 8], "wavec::attention_fwd": [1, 2, 4, 8]}


def flops(function, *inputs):
    with flop_counter.FlopCounterMode(display=False) as counter:
        if (result := function(*inputs)).requires_grad:
            result.sum().backward()
    return counter.get_total_flops()


def test_flops_are_counted_as_torch_counts_them():
    q, k, v = shapes = (2, 4, 5, 8), (2, 4, 7, 8), (2, 4, 7, 6)
    forward, backward = flop_counter.sdpa_flop_count(*shapes), flop_counter.sdpa_backward_flop_count
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    assert flops(ops.scaled_dot_product_attention, *inputs) == forward + backward((2, 4, 5, 6), q, k, v)
    with torch.inference_mode():
        assert flops(ops.scaled_dot_product_attention, *map(torch.randn, shapes)) == forward
        assert flops(packed, *torch.randn(3, 6, 2, 8)) == 2 * 2 * (2 * 2 + 4 * 4) * 16
        assert flops(mx_product, torch.randn(3, 64), torch.randn(5, 64)) == 2 * 3 * 5 * 64
        assert flops(linear, torch.randn(4, 32)) == flops(mixture, torch.randn(5, 32)) == 2 * 4 * 6 * 32
        assert flops(decode, torch.randn(2, 1, 4, 8), *torch.randn(2, 2, 5, 2, 8)) == 2 * 4 * (1 + 4) * 16
        assert flops(flex(None), torch.randn(2, 2, 5, 8)) == 2 * 4 * 25 * 16


def test_every_record_knows_its_axes():
    assert all(record.axes is not Op.axes for record in OPS)


def test_an_op_that_writes_in_place_is_mapped_and_compiled():
    def append(q, cache):
        return ops.flash_attn_with_kvcache(q, cache, cache.flip(-1), q, q, cache_seqlens=ENDS)

    q, caches = torch.randn(3, 2, 1, 2, 8), torch.randn(3, 2, 5, 2, 8).repeat(3, 1, 1, 1, 1, 1)
    compiled = torch.compile(append, backend="aot_eager", fullgraph=True)
    expected, found = (
        torch.stack([*map(each, q, c)]) for each, c in zip((append, compiled), caches, strict=False)
    )
    torch.testing.assert_close([found, torch.vmap(append)(q, caches[2])], [expected] * 2)
    assert torch.equal(caches[0], caches[1]) and torch.equal(caches[0], caches[2])
    with pytest.raises(wavec.Unsupported, match="vmap must map k_cache"):
        torch.vmap(append, (0, None))(q, caches[0, 0])


GROUPED = [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)]
# A function, its inputs' shapes, where the mapped axis lies in each, and how many ops that takes.
MAPPED = {
    "attention": (masked, [*GROUPED, (5, 7)], (0, 0, 0, None), 1),
    "shared keys": (masked, [*GROUPED, (2, 1, 5, 7)], (2, None, None, None), 1),
    "masks": (masked, [*GROUPED, (5, 7)], (None, None, None, 1), 1),
    "packed": (packed, [(6, 4, 8), (6, 2, 8), (6, 2, 8)], (0, 3, None), 1),
    "packed, one key head": (packed, [(6, 4, 8), (6, 1, 8), (6, 1, 8)], (None, 0, None), 3),
    "dropout": (lambda q: ops.flash_attn_func(q, q, q, 0.5, seed=3), [(2, 5, 2, 8)], (0,), 3),
    "rows": (lambda x, weight: ops.rms_norm(x, 8, weight), [(8,), (8,)], (1, None), 1),
    "residuals": (lambda x, r: ops.layer_norm(x, (2, 4), residual=r)[0], [(5, 2, 4)] * 2, (None, 0), 1),
    "weights": (lambda x, weight: ops.layer_norm(x, 8, weight), [(2, 8), (8,)], (0, 0), 3),
    "matmul": (mx_product, [(4, 32), (5, 32)], (None, 0), 3),
    "linear": (linear, [(4, 32), (6,)], (1, None), 1),
    "experts": (mixture, [(4, 32)], (0,), 3),
    "cache": (decode, [(2, 1, 4, 8), (2, 5, 2, 8), (2, 5, 2, 8)], (0, 0, None), 1),
    "flex": (flex(lambda score, b, h, q, k: score + h * (q - k)), [(2, 2, 5, 8)], (0,), 1),
    "flex by batch and head": (flex(lambda score, b, h, q, k: score * (b + h)), [(2, 2, 5, 8)], (0,), 3),
}


@pytest.mark.parametrize(("function", "shapes", "dims", "count"), MAPPED.values(), ids=MAPPED)
def test_vmap_is_a_loop_with_fewer_calls(function, shapes, dims, count):
    inputs = [
        torch.randn(shape if dim is None else (*shape[:dim], 3, *shape[dim:]))
        for shape, dim in zip(shapes, dims, strict=True)
    ]
    first = inputs[0].requires_grad_(function not in (mx_product, decode))
    with Calls() as calls:
        found = torch.vmap(function, dims)(*inputs)
    parts = [
        function(*(x if dim is None else x.select(dim, index) for x, dim in zip(inputs, dims, strict=True)))
        for index in range(3)
    ]
    torch.testing.assert_close(found, expected := torch.stack(parts))
    assert len(calls.seen) == count
    if first.requires_grad:
        upstream = torch.randn_like(found)
        torch.testing.assert_close(*(torch.autograd.grad(out, first, upstream) for out in (found, expected)))


def test_gradients_of_each_sample():
    def gradients(library):
        def loss(weight, x):
            y = library.rms_norm(x, (8,), weight)
            return library.scaled_dot_product_attention(y, x, x, is_causal=True).square().sum()

        return torch.vmap(torch.func.grad(loss), (None, 0))(weight, samples)

    weight, samples = torch.randn(8), torch.randn(3, 1, 2, 5, 8)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        torch.testing.assert_close(gradients(ops), gradients(functional), rtol=1e-4, atol=1e-4)


def test_dtensors_on_four_ranks():
    subprocess.run([sys.executable, "-m", "tests.unit.ops.ranks"], check=True, timeout=600)


def longest_from_data(q, bounds):
    longest = bounds.diff().max().item()
    return ops.flash_attn_varlen_func(q, q, q, bounds, bounds, longest, longest, causal=True)


def test_a_max_seqlen_from_item_compiles():
    compiled = torch.compile(longest_from_data, backend="aot_eager", fullgraph=True)
    q = torch.randn(6, 2, 8, requires_grad=True)
    for bounds in (BOUNDS, torch.tensor([0, 5, 6], dtype=torch.int32)):
        results = [function(q, bounds) for function in (compiled, longest_from_data)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), q) for each in results))


def test_torchs_keywords_are_taken():
    x, weight = torch.randn(1, 2, 4, 8), torch.randn(8)
    calls = {
        "rms_norm": {"input": x, "normalized_shape": (8,), "weight": weight, "eps": 0.1},
        "layer_norm": {"input": x, "normalized_shape": (8,), "weight": weight, "bias": weight, "eps": 0.1},
        "scaled_dot_product_attention": {"query": x, "key": x, "value": x, "attn_mask": None}
        | {"dropout_p": 0.0, "is_causal": True, "scale": 0.1, "enable_gqa": True},
    }
    for name, keywords in calls.items():
        torch.testing.assert_close(getattr(ops, name)(**keywords), getattr(functional, name)(**keywords))


@pytest.mark.parametrize("trains", [False, True])
def test_errors_use_the_callers_names(trains):
    x = torch.randn(1, 2, 4, 8, requires_grad=trains)
    with pytest.raises(wavec.Unsupported, match=r"^rms_norm: weight must have shape \(8,\)"):
        ops.rms_norm(x, 8, torch.ones(7))
    with pytest.raises(wavec.Unsupported, match=r"^layer_norm: input must be bfloat16"):
        ops.layer_norm(x.int(), 8)
    with pytest.raises(wavec.Unsupported, match=r"^scaled_dot_product_attention: key must be float32"):
        ops.scaled_dot_product_attention(x, x.half(), x)
    with pytest.raises(wavec.Unsupported, match=r"^flash_attn_func: attn_mask \(3, 3\) does not broadcast"):
        ops.flash_attn_func(x, x, x, attn_mask=torch.ones(3, 3))
