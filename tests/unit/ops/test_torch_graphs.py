"""A user's own kernel under `torch.compile` and `torch.export`."""

import copy
import subprocess
import sys

import pytest

import wavec
import wavec.lang as wl
from wavec import ops

torch = pytest.importorskip("torch")


@wl.kernel(waves=1, grid=lambda x: -(-x.shape[0] // 64))
def affine(x: wl.Tensor, bias: wl.Tensor, out: wl.Tensor, factor: float = 2.0):
    start = wl.workgroup(0) * 64
    y = wl.load(x.tile(start, (64,))) * factor
    wl.store(out.tile(start, (64,)), y if bias is None else y + wl.load(bias.tile(start, (64,))))


@pytest.fixture(autouse=True)
def on_the_emulator():
    with wavec.use("emulator"):
        yield


@pytest.fixture(scope="module")
def program():
    return wavec.compile(affine)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_launch_compiles_with_no_graph_break(program, backend):
    def function(x, total):
        program.launch(x, None, out=(out := torch.empty_like(x)), factor=0.5)
        program.launch(out, total[1:], total[1:], x.shape[0], grid=(x.shape[0] + 63) // 64)
        return out

    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    for length, stance in ((70, "default"), (200, "fail_on_recompile")):
        x, total = torch.randn(length), torch.ones(length + 1)
        with torch.compiler.set_stance(stance):
            assert torch.equal(compiled(x, total), x / 2)
        torch.testing.assert_close(total, torch.cat([torch.ones(1), x / 2 * length + 1]))


def test_each_program_runs_its_own_kernel(program):
    @wl.kernel(waves=1, grid=lambda: 1)
    def affine(x: wl.Tensor, bias: wl.Tensor, out: wl.Tensor):
        out[0] = x[0] - 1

    @torch.compile(backend="aot_eager", fullgraph=True)
    def function(chosen, x):
        chosen.launch(x, None, out := torch.zeros(1))
        return out

    programs = program, wavec.compile(affine), copy.copy(program)
    assert [function(each, torch.full((1,), 3.0)).item() for each in programs] == [6, 2, 6]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_launch_with_lists_compiles_with_no_graph_break(backend):
    @wl.kernel(waves=1, grid=lambda sums: len(sums))
    def add_to_each(sums: list[wl.Tensor], terms: list[wl.Tensor]):
        total, term = (each[wl.workgroup()].tile(0, (64,)) for each in (sums, terms))
        wl.store(total, wl.load(total) + wl.load(term))

    program = wavec.compile(add_to_each)

    @torch.compile(backend=backend, fullgraph=True)
    def function(terms):
        program.launch(sums := [term * 2 for term in terms], terms=terms)
        return torch.cat(sums)

    for terms in torch.arange(9.0).split(4), torch.arange(9.0).split(5):
        assert torch.equal(function([term.clone() for term in terms]), torch.arange(9.0) * 3)


def test_launches_in_an_autograd_function_compile(program):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            program.launch(x, None, out := torch.empty_like(x), 3.0)
            return out

        @staticmethod
        def backward(ctx, dy):
            program.launch(dy, None, dx := torch.empty_like(dy), 3.0)
            return dx

    x = torch.randn(5, requires_grad=True)
    torch.compile(lambda x: Triple.apply(x).sin(), backend="aot_eager", fullgraph=True)(x).sum().backward()
    torch.testing.assert_close(x.grad, 3 * (3 * x.detach()).cos())


def test_a_launch_with_settings_runs_between_graphs(program):
    from wavec.emulator.settings import Settings

    def function(x):
        return program.launch(x, None, out := x + 1, settings=Settings(seed=1)).backend, out + 1

    where, result = torch.compile(function, backend="eager")(torch.ones(2))
    assert (where, result.tolist()) == ("emulator", [3, 3])


_LOAD = """
import sys, torch
from torch.utils.flop_counter import FlopCounterMode

counter = FlopCounterMode(display=False)  # made before the ops exist
import wavec.ops.torch_ops

inputs, expected = torch.load(sys.argv[2])
with counter:
    torch.testing.assert_close(torch.export.load(sys.argv[1]).module()(*inputs), expected)
assert counter.get_total_flops() > 0
"""


def test_an_exported_model_loads_in_a_fresh_process(program, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, bounds):
            program.launch(x.flatten(), None, (out := torch.empty_like(x)).view(-1))
            q, longest = ops.rms_norm(out, 8), bounds.diff().max().item()
            return ops.flash_attn_varlen_func(q, q, out, bounds, bounds, longest, longest)

    def inputs(tokens):
        return torch.randn(tokens, 2, 8), torch.tensor([0, 2, tokens], dtype=torch.int32)

    paths = tmp_path / "model.pt2", tmp_path / "data.pt"
    shapes = {0: torch.export.Dim.DYNAMIC}, None
    torch.export.save(torch.export.export(Model(), inputs(5), dynamic_shapes=shapes), paths[0])
    with wavec.runtime.selection.Selection().active():
        torch.save((longer := inputs(23), Model()(*longer)), paths[1])
    subprocess.run([sys.executable, "-c", _LOAD, *paths], check=True, cwd=tmp_path)
