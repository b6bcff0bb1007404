"""Norms that add a residual and write MX codes in one kernel."""

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import wavec
from wavec import ops
from wavec.plans.plan import Plan
from wavec.references import mx
from wavec.targets import Topology


@pytest.mark.parametrize(
    ("target", "norm", "shape", "format", "rule", "shuffled", "residual"),
    [
        ("gfx950", ops.rms_norm, (2, 19, 2880), "fp4", "round_up", True, "float32"),
        ("gfx950", ops.layer_norm, (45, 96), "fp8_e4m3", "floor", True, None),
        ("gfx950", ops.rms_norm, (3, 1024), "fp6_e2m3", "even", False, bfloat16),
        ("gfx950", ops.layer_norm, (3, 2880), "fp6_e3m2", "floor", False, None),
        ("gfx942", ops.layer_norm, (2, 33_024), "fp4", "floor", False, "float32"),
        ("gfx90a", ops.rms_norm, (70, 32), "fp8_e5m2", "round_up", False, None),
    ],
)
def test_they_give_the_bits_of_a_norm_and_then_quantize_mx(
    backend, norm, shape, format, rule, shuffled, residual
):
    x, added = np.random.default_rng(0).standard_normal((2, *shape))
    x[..., 1, 7] = np.inf
    keywords = {"weight": added.reshape(-1, shape[-1])[0].astype(bfloat16), "bias": np.ones(shape[-1], "f")}
    keywords["residual"] = residual and added.astype(residual)
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            plain = norm(x.astype(bfloat16), shape[-1], **keywords)
            encoding = {"quantize": format, "scale_rule": rule, "shuffled_scales": shuffled}
            codes, scales, *total = norm(x.astype(bfloat16), shape[-1], **keywords, **encoding)
        y, *right_total = plain if residual else [plain]
        right_codes, right_scales = mx.quantize(y, format, rule)
        assert_array_equal(codes, right_codes)
        assert_array_equal(
            scales, mx.shuffle(right_scales.reshape(-1, shape[-1] // 32)) if shuffled else right_scales
        )
        assert_array_equal(total, right_total)


@pytest.mark.parametrize("target", ["gfx950"])
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_a_float32_residual_stays_exact_and_has_gradients(backend, name):
    torch.manual_seed(0)
    x, residual, dy = torch.randn(3, 5, 200)
    inputs = [each.requires_grad_() for each in (x.bfloat16(), residual, torch.randn(200).bfloat16())]
    exact = [each.detach().double().requires_grad_() for each in inputs]
    y, total = getattr(ops, name)(inputs[0], 200, inputs[2], eps=1e-5, residual=inputs[1])
    right = getattr(torch.nn.functional, name)(exact[0] + exact[1], (200,), exact[2], eps=1e-5)
    assert y.dtype == torch.bfloat16 and torch.equal(total, inputs[0].float() + inputs[1])
    assert_allclose(y.detach().double(), right.detach(), rtol=2**-8)
    found = torch.autograd.grad(y, inputs, dy.bfloat16())
    for mine, theirs in zip(found, torch.autograd.grad(right, exact, dy.bfloat16().double()), strict=True):
        assert_allclose(mine.double(), theirs, rtol=2**-8 if mine.dtype == torch.bfloat16 else 0, atol=1e-5)


def test_many_rows_take_larger_blocks():
    x = np.random.default_rng(0).standard_normal((1030, 2048)).astype(bfloat16)
    graph = wavec.Graph()
    codes, scales, _ = graph.rms_norm(
        graph.tensor("x", x.shape, x.dtype), quantize="fp4", shuffled_scales=True
    )
    graph.output(codes=codes, scales=scales)
    usual = graph.build("emulator", "gfx950")
    partition = Plan(usual.dataflow, usual.selection, {}, Topology.of("gfx950", 32))
    assert partition.stages[0].row["ts_rows"] == 2 * usual.stages[0].row["ts_rows"]
    for found, right in zip(partition.run(x=x).values(), usual.run(x=x).values(), strict=True):
        assert (found != right).mean() < 1e-3  # the sums are in another order


def test_refusals():
    x = torch.ones(2, 64)
    for call, reason in [
        (lambda: ops.rms_norm(x.clone().requires_grad_(), 64, quantize="fp4"), "input needs a gradient"),
        (lambda: ops.rms_norm(x[:, :48], 48, quantize="fp4"), "multiple of 32"),
        (lambda: ops.layer_norm(x, 64, quantize="int4"), "format must be"),
        (lambda: ops.layer_norm(x, 64, shuffled_scales=True), "need quantize"),
        (lambda: ops.rms_norm(x, 64, residual=x.half()), "residual must be float32"),
    ]:
        with pytest.raises(wavec.Unsupported, match=reason):
            call()
