"""LayerNorm on every back end, against torch in float64."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wavec
from tests.e2e.ops.test_rmsnorm import STRIDES, normal
from wavec import ops

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("target", "shape", "axes", "dtype", "strides"),
    [
        ("gfx950", (3, 8192), 1, "bfloat16", "dense"),
        ("gfx942", (2, 70, 50), 1, "float16", "dense"),
        ("gfx90a", (3, 1001), 1, "float32", "misaligned"),
        ("gfx942", (2, 6, 5, 8), 3, "bfloat16", "channels_last"),
        ("gfx950", (2, 65 * 8192 + 8), 1, "float32", "dense"),
    ],
)
def test_forward_and_backward(shape, axes, dtype, strides, backend):
    x, residual, dy = (STRIDES[strides](normal(shape, dtype, seed)) for seed in (1, 2, 3))
    x += np.linspace(0, 4, shape[-1]).astype(dtype)  # so that blocks differ in their means
    weight, bias = normal((2, *shape[-axes:]), "float32", 4)
    leaves = [torch.tensor(each.astype(float), requires_grad=True) for each in (x + residual, weight, bias)]
    y = torch.nn.functional.layer_norm(leaves[0], weight.shape, *leaves[1:])
    expected = y.detach(), *torch.autograd.grad(y, leaves, torch.tensor(dy.astype(float)))
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            y, total, *saved = ops.layer_norm(
                x, weight.shape, weight, bias, residual=residual, return_statistics=True
            )
            found = y, *ops.layer_norm_backward(dy, total, weight, *saved)
        assert_array_equal(total, x + residual)
        for actual, right in zip(found, expected, strict=True):
            rounding = float(ml_dtypes.finfo(actual.dtype).eps)
            assert_allclose(
                actual.astype(float), right, rounding, 2.0**-19 * float(right.abs().max()), err_msg=name
            )


@pytest.mark.parametrize("target", ["gfx942"])
@pytest.mark.parametrize("columns", [1001, 40001])
def test_a_large_mean_costs_no_accuracy(columns, backend):
    x = np.float32([[12345.678], [1e10], [0]]) + np.zeros(columns, "f")
    x[2] = 1e4 + normal(columns, "f", 0)
    expected = torch.nn.functional.layer_norm(torch.tensor(x).double(), (columns,))
    for name in (backend, "cpu"):
        with wavec.use(name):
            assert_allclose(ops.layer_norm(x, columns), expected, atol=1e-3)
            assert_array_equal(ops.layer_norm(x[:1, :1001].astype("float16"), 1001), 0)


def test_every_result_is_differentiable():
    def norm(x, weight, bias, residual):
        return ops.layer_norm(x, (2, 3), weight, bias, residual=residual, return_statistics=True)

    shapes = (2, 2, 3), (2, 3), (2, 3), (2, 2, 3)
    with wavec.use("cpu"):
        assert torch.autograd.gradcheck(
            norm, [torch.randn(each).double().requires_grad_() for each in shapes]
        )


def test_the_graph_method_and_the_source_follow_from_the_record():
    graph = wavec.Graph()
    graph.output(y=graph.layer_norm(graph.tensor("x", (1, 2), "float32"))[0])
    assert_allclose(
        graph.build("cpu").run(x=np.float32([[1, 3]]))["y"], np.float32([[-1, 1]]) / 1.00001**0.5, 1e-6
    )
    assert wavec.compile("layernorm_bwd", columns=64).name == "layernorm_bwd"
