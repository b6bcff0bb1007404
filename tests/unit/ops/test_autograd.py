"""No gradient is lost or stale without an error, and a backward pass runs where its forward ran."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import wavec
import wavec.lang as wl
from tests import standin
from tests.standin.tensors import rocm_torch, torch_tensor
from wavec import ops

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
forward_ad = torch.autograd.forward_ad

Q, BOUNDS = torch.ones(1, 4, 2, 32), torch.tensor([0, 4], dtype=torch.int32)
FP8 = Q.to(torch.float8_e4m3fn)
USES = {
    "scale": lambda t: ops.scaled_dot_product_attention(Q, Q, Q, scale=t),
    "scale beside NumPy": lambda t: ops.flash_attn_func(*[Q.numpy()] * 3, softmax_scale=t),
    "packed scale": lambda t: ops.flash_attn_varlen_func(*[Q[0]] * 3, BOUNDS, BOUNDS, 4, 4, 0, t),
    "softcap": lambda t: ops.flash_attn_func(Q, Q, Q, softcap=t),
    "dropout_p": lambda t: ops.flash_attn_func(Q, Q, Q, t),
    "alibi_slopes": lambda t: ops.flash_attn_func(Q, Q, Q, alibi_slopes=t),
    "descale": lambda t: ops.flash_attn_func(FP8, FP8, FP8, v_descale=t),
    "lse": lambda t: ops.attention_backward(Q, Q, Q, Q, Q, t.expand(1, 2, 4))[0],
    "eps": lambda t: ops.rms_norm(Q, 32, eps=t),
    "inv_rms": lambda t: ops.rms_norm_backward(Q, Q, Q[0, 0, 0], t.expand(8))[0],
    "quantize_mx": lambda t: ops.dequantize_mx(*ops.quantize_mx(Q * t)),
    "quantize_mx of a leaf": lambda t: ops.dequantize_mx(*ops.quantize_mx(t.expand(32))),
    "plan": lambda t: norm_plan("cpu").run(x=Q * t)["y"],
}


def norm_plan(backend):
    graph = wavec.Graph()
    graph.output(y=graph.rms_norm(graph.tensor("x", Q.shape, "float32"))[0])
    return graph.build(backend)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_derivative_that_would_be_lost_is_an_error(use):
    value = torch.tensor(0.5, requires_grad=True)
    with wavec.use("cpu"):
        with pytest.raises(wavec.Unsupported, match="gradient"):
            (use(value).sum() + value).backward()
        with forward_ad.dual_level(), pytest.raises(wavec.Unsupported, match=r"gradient|forward-mode"):
            use(forward_ad.make_dual(value.detach(), value.detach()))
        with torch.no_grad():
            use(value)


def test_a_parameter_can_be_quantised():
    weight = torch.nn.Parameter(torch.ones(32, 32))
    compiled = torch.compile(ops.quantize_mx, backend="aot_eager", fullgraph=True)
    with wavec.use("cpu"):
        for codes, scales in (ops.quantize_mx(weight), ops.quantize_mx(weight.T[:4]), compiled(weight)):
            assert (ops.dequantize_mx(codes, scales) == 1).all()


@wl.kernel(waves=1, grid=lambda: 1)
def assign(absent: wl.Tensor, value: float, source: wl.Tensor, target: wl.Tensor):
    target[0] = source[0] + value


def test_a_launch_bumps_the_version_of_what_it_writes():
    program, source, target = wavec.compile(assign), torch.ones(4), torch.ones(4)
    product = torch.ones(4, requires_grad=True) * target
    with wavec.use("emulator"):
        program.launch(None, 1.0, source, target[1:])
        program.bind(None, 1.0, source, target).run()
        with torch.inference_mode():
            program.launch(None, 1.0, source, torch.ones(4))
    assert (source._version, target._version) == (0, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_repeated_launch_on_a_gpu_bumps_it_each_time():
    with standin.installed("gfx950", launches_do_nothing=True), rocm_torch(lambda device: 0):
        program, (source, target) = wavec.compile(assign), map(torch_tensor, np.ones((2, 4), "f"))
        for _ in range(4):
            program.launch(None, 1.0, source, target)
    assert (source._version, target._version) == (0, 4)


@pytest.mark.parametrize("backend", ["emulator", "cpu", "reference"])
def test_a_plan_bumps_the_versions_of_its_outputs_and_workspace(backend):
    plan, x, y = norm_plan(backend), Q.clone(), Q.clone()
    workspace = torch.empty(plan.workspace_bytes, dtype=torch.uint8)
    for _ in range(2):
        plan.run(x=x, y=y, workspace=workspace)
    assert (x._version, y._version, workspace._version) == (0, 2, 2)
    with pytest.raises(wavec.LaunchError, match="shares memory"):
        plan.run(x=x, y=x, workspace=workspace)


@pytest.fixture
def places(monkeypatch):
    """The back end of each op that runs."""
    found, execute = [], ops.execution.execute

    def spy(*arguments):
        results = execute(*arguments)
        found.append(ops.last_plan().backend)
        return results

    monkeypatch.setattr("wavec.ops.dispatch.execute", spy)
    monkeypatch.setattr("wavec.ops.torch_ops.execute", spy)
    return found


def block(x):
    return (ops.rms_norm(x.sin(), 32) * ops.rms_norm(Q, 32)).sin()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("kind", ["plain", "nested", "compiled", "on another thread"])
def test_a_recomputation_and_its_backward_run_where_the_forward_ran(kind, reentrant, places):
    checkpointed = partial(checkpoint, use_reentrant=reentrant)
    function = partial(checkpointed, block) if kind == "nested" else block
    function = torch.compile(block, backend="aot_eager") if kind == "compiled" else function
    losses = {}
    for backend in ("reference", "cpu"):
        with wavec.use(backend):
            losses[backend] = checkpointed(function, Q.clone().requires_grad_()).sum()
    for backend, other in (("reference", "cpu"), ("cpu", "reference")):
        places.clear()
        with wavec.use(other), ThreadPoolExecutor(1) as pool:
            backward = losses[backend].backward
            pool.submit(backward).result() if kind == "on another thread" else backward()
        assert len(places) >= 3 and set(places) == {backend}


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_choice_inside_a_checkpointed_function_holds_there_alone(reentrant, places):
    def function(x):
        x = ops.rms_norm(x, 32)
        with wavec.use("cpu"):
            return ops.rms_norm(x, 32).sin()

    with wavec.use("reference"):
        loss = checkpoint(function, Q.clone().requires_grad_(), use_reentrant=reentrant).sum()
    loss.backward()
    assert places == ["reference", "cpu", "reference", "cpu", "cpu", "reference"]
