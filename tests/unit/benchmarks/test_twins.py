"""The twins, on ragged shapes, ties and layouts that the suite does not draw."""

import numpy as np
import pytest

import wavec
from examples.mamba_scan import mamba_scan

torch = pytest.importorskip("torch")

from benchmarks.twins import recurrences, routing, rowwise, sampling, sequential  # noqa: E402


@pytest.fixture(autouse=True)
def emulated():
    torch.manual_seed(0)
    with wavec.use("emulator", "gfx942", strict=True):
        yield


def test_routing_and_alignment():
    logits, top = torch.randn(45, 20), 3
    scores, chosen = logits.topk(top)
    order, counts = chosen.flatten().argsort(stable=True), chosen.flatten().bincount(minlength=20)
    gates, histogram, tokens = routing.aiter_moe_routing(logits, top, tokens=16, waves=2)
    torch.testing.assert_close(gates, scores.softmax(-1).flatten()[order])
    assert histogram.tolist() == counts.tolist() and tokens.tolist() == (order // top).tolist()

    slots, owners, length = routing.aiter_moe_align(chosen.int(), 20, 4, block=64, waves=1)
    slots, blocks = slots[: length.item()].long(), (counts + 3) // 4
    assert slots[slots < chosen.numel()].tolist() == order.tolist()
    assert owners[: length.item() // 4].tolist() == torch.repeat_interleave(blocks).tolist()


def test_top_k_keeps_the_first_of_equal_logits():
    x = torch.randint(-40, 0, (2, 700)).float()
    values, indices = sampling.aiter_top_k(x, 5, block=256, waves=1)
    expected = x.sort(descending=True, stable=True)
    assert torch.equal(values, expected.values[:, :5]) and torch.equal(indices, expected.indices[:, :5])


def test_top_p_keeps_only_as_many_equal_logits_as_it_needs():
    logits, p = torch.randint(-3, 3, (4, 700)).float(), torch.tensor([0.0, 0.37, 0.9, 1.0])
    ranked, order = logits.double().softmax(-1).sort(descending=True, stable=True)
    kept = ranked.cumsum(-1) - ranked < p[:, None].clamp(1e-9)
    found = sampling.vllm_top_p(logits.clone(), p, block=256, waves=4)
    assert torch.equal(found.gather(1, order) > 0, kept)


def test_the_mamba_scan_whole_and_in_segments():
    arguments = mamba_scan.inputs(75, 2, 1)
    expected = mamba_scan.call(mamba_scan.reference, arguments)
    wavec.compile(mamba_scan).launch(**arguments)
    given = [arguments[name] for name in ("x", "steps", "rates", "b", "c")]
    tensors = [torch.tensor(each.astype(np.float32)) for each in given]
    tensors = [each if each.ndim == 1 else each.bfloat16() for each in tensors]
    in_segments = recurrences.vllm_mamba_scan(*tensors).float().numpy()
    for found, name in ((arguments["out"], "out"), (arguments["final"], "final"), (in_segments, "out")):
        assert np.abs(found.astype(np.float64) - expected[name]).max() <= 2**-6 * np.abs(expected[name]).max()


def test_rope_shares_one_table_among_a_batch():
    q, k, angles = torch.randn(2, 3, 5, 16), torch.randn(2, 1, 5, 16), torch.randn(1, 5, 8).repeat(1, 1, 2)
    expected = [x * angles.cos() + torch.cat([-x[..., 8:], x[..., :8]], -1) * angles.sin() for x in (q, k)]
    torch.testing.assert_close(rowwise.liger_rope(q, k, angles.cos(), angles.sin()), expected)


def test_swiglu_of_transposed_matrices():
    a, b = torch.randn(7, 5).T, torch.randn(7, 5).T
    torch.testing.assert_close(rowwise.liger_swiglu(a, b, block=256), a * a.sigmoid() * b)


def test_running_sums_of_bfloat16_are_float32():
    x = torch.randn(1, 40, 2, 8).bfloat16()
    torch.testing.assert_close(sequential.fla_cumsum(x, tokens=32, width=8), x.float().cumsum(1))
