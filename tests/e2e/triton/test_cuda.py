"""Code that asks for `device="cuda"`."""

import pytest
import torch

import wavec
from tests.e2e.triton import kernels

pytestmark = pytest.mark.usefixtures("gpu")


def increment(x):
    assert x.is_cuda
    out = torch.empty(x.shape, device="cuda").copy_(x)
    kernels.increment[(1,)](out, out.numel(), BLOCK=64)
    return out


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.cuda(),
        lambda x: x.cuda(None),  # as `Module.cuda` calls it
        lambda x: x.to("cuda:0"),
        lambda x: x.to(0),
        lambda x: x.to(device=torch.device("cuda"), dtype=torch.float32),
        lambda x: x.to(torch.ones(1, device="cuda")),
        lambda x: x.type_as(torch.ones(1, device="cuda")),
        lambda x: torch.as_tensor(x, device="cuda"),
    ],
)
def test_moving_copies_exactly_when_it_would_with_a_gpu(move):
    host = torch.zeros(4)
    moved = move(host)
    assert move(moved) is moved
    snapshot = moved.cpu()
    kernels.increment[(1,)](moved, 4, BLOCK=64)
    assert (host.sum(), snapshot.sum(), moved.sum()) == (0, 0, 4)
    assert [each.device.type for each in (host, snapshot, moved, moved[1:] * 2)] == [
        "cpu",
        "cpu",
        "cuda",
        "cuda",
    ]
    assert not host.copy_(moved).is_cuda


def test_a_default_device_and_a_generator():
    with torch.device("cuda"):
        x = torch.randn(3, generator=torch.Generator("cuda").manual_seed(1))
    assert x.is_cuda
    assert isinstance(torch.default_generator, torch.Generator)


def test_training_a_module_with_a_custom_backward():
    class Shift(torch.autograd.Function):
        forward = staticmethod(lambda context, x: increment(x))
        backward = staticmethod(lambda context, gradient: increment(gradient))

    layer = torch.nn.Linear(2, 2).to(device="cuda")
    optimizer = torch.optim.Adam(layer.parameters())
    Shift.apply(layer(torch.ones(2, device="cuda"))).sum().backward()
    optimizer.step()
    assert layer.weight.is_cuda
    assert layer.bias.grad.tolist() == [2, 2]


def test_a_custom_op_that_is_only_for_gpus():
    @torch.library.custom_op("wavec_tests::increment", mutates_args=(), device_types="cuda")
    def op(x: torch.Tensor) -> torch.Tensor:
        return increment(x)

    x = torch.zeros(2, device="cuda")
    assert op(x).tolist() == torch.ops.wavec_tests.increment(x).tolist() == [1, 1]
    with pytest.raises(NotImplementedError):
        op(torch.zeros(2))


def test_wavecs_own_ops_take_such_tensors():
    x, weight = torch.randn(2, 64, device="cuda"), torch.ones(64, device="cuda")
    torch.testing.assert_close(
        wavec.ops.rms_norm(x, [64], weight, 1e-6), torch.rms_norm(x, [64], weight, 1e-6)
    )


def test_the_gpu_describes_the_target():
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    assert torch.cuda.is_available() and torch.version.hip
    assert (properties.gcnArchName, properties.multi_processor_count) == ("gfx942", 304)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: torch.ones(1, device="cuda:1"), 'change "cuda:1" to "cuda"'),
        (lambda: torch.cuda.CUDAGraph(), "call the function directly"),
        (lambda: torch.cuda.get_rng_state(), 'device="cpu"'),
    ],
)
def test_what_needs_a_real_gpu_says_what_to_change(call, advice):
    with pytest.raises(wavec.Unsupported, match=advice):
        call()
