import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wavec
from wavec import ops


def norm_then_attention():
    graph = wavec.Graph()
    x, scale = graph.tensor("x", (2, 9, 32), np.float32), graph.tensor("scale", (32,), "float32")
    q = graph.rms_norm(x, scale, eps=1e-5)[0].reshape(2, 9, 4, 8).permute(0, 2, 1, 3)
    words = {"seed": graph.integer("seed"), "offset": graph.integer("offset")}
    out, _ = graph.attention(q, q, q, causal=True, layout="bhsd", dropout_p=0.5, **words)
    graph.output(out=out.reshape(8, 72))
    return graph


def buffers(seed=0):
    rng = np.random.default_rng(seed)
    return {"x": rng.random((2, 9, 32), "f"), "scale": rng.random(32, "f"), "seed": seed, "offset": 0}


def by_ops(x, scale, **words):
    q = ops.rms_norm(x, 32, scale, 1e-5).reshape(2, 9, 4, 8)
    return ops.flash_attn_func(q, q, q, 0.5, causal=True, **words).swapaxes(1, 2).reshape(8, 72)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_one_plan_runs_on_new_buffers_of_any_strides(backend):
    plan = norm_then_attention().build(backend)
    assert [stage.name for stage in plan.stages] == ["rmsnorm_fwd", "attention_fwd"]
    assert plan.workspace_bytes >= 4 * (2 * 9 * 32 + 2 * 9 + 2 * 4 * 9)
    for seed, order in enumerate("CCF"):
        given = buffers(seed)
        given["x"] = np.asarray(given["x"], order=order)
        with wavec.use("cpu"):
            assert_allclose(plan.run(**given)["out"], by_ops(**given), rtol=1e-5)


def test_outputs_and_workspace_may_be_the_callers():
    plan = norm_then_attention().build("cpu")
    out, workspace = np.full((8, 72), np.nan, "f"), np.full(plan.workspace_bytes, 0xFF, np.uint8)
    assert plan.run(**buffers(), out=out, workspace=workspace)["out"] is out
    assert_array_equal(out, plan.run(**buffers())["out"])
    assert (workspace != 0xFF).any()


SHARED = np.zeros((2, 9, 32), "f")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": None}, "needs a buffer for x"),
        ({"x": np.zeros((2, 9, 32))}, "x must be float32 of shape .*, not float64"),
        ({"y": SHARED}, "no tensor called y"),
        ({"workspace": np.zeros(8, np.uint8)}, "workspace must have"),
        ({"workspace": np.zeros(9999, np.uint8)[2:]}, "must start at a multiple of 4 bytes"),
        ({"out": np.zeros((72, 8), "f").T}, "out must be writable and contiguous"),
        ({"x": SHARED, "out": SHARED.reshape(8, 72)}, "out is written, but shares memory with x"),
    ],
)
def test_wrong_buffers_are_refused(change, cause):
    given = {name: buffer for name, buffer in (buffers() | change).items() if buffer is not None}
    with pytest.raises(wavec.LaunchError, match=cause):
        norm_then_attention().build("cpu").run(**given)


def test_wrong_graphs_are_refused():
    graph = wavec.Graph()
    x = graph.tensor("x", (4, 8), "float32")
    for mistake, cause in [
        (lambda: graph.tensor("x", (1,), "float32"), "is taken"),
        (lambda: graph.tensor("y", (1,), "float33"), "float33"),
        (lambda: graph.output(y=x), "must be an op's result"),
        (lambda: graph.rms_norm(wavec.Graph().tensor("z", (4,), "float32")), "tensor of this graph"),
        (lambda: x.reshape(5, 6), "cannot reshape"),
        (lambda: graph.tensor("y", (2.5,), "float32"), "sizes of y must be whole numbers"),
        (lambda: graph.tensor("y", 2, "float32"), "sizes of y must be whole numbers"),
        (lambda: graph.integer(3), "cannot be a keyword"),
        (lambda: x.reshape((8, 4)), "reshape must be whole numbers"),
        (lambda: x.permute(1.0, 0), "permute must be whole numbers"),
        (graph.backends, "no output"),
    ]:
        with pytest.raises(wavec.Unsupported, match=cause):
            mistake()


def test_each_back_end_says_why_it_does_not_apply():
    graph = wavec.Graph()
    x = graph.tensor("x", (1, 4, 1, 8), "float64")
    graph.output(out=graph.attention(x, x, x)[0])
    reasons = graph.backends("gfx942")
    assert (reasons["cpu"], reasons["reference"]) == (None, None)
    assert "attention_fwd has no kernel for float64" in reasons["emulator"]
    assert reasons["hip"]
