"""Twins on inputs that their Triton kernels take, but that the suite does not draw."""

import pytest

import wavec

torch = pytest.importorskip("torch")

from benchmarks.twins import rowwise, sequential  # noqa: E402


@pytest.fixture(autouse=True)
def emulated():
    torch.manual_seed(0)
    with wavec.use("emulator", "gfx942", strict=True):
        yield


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
