"""Triton and Gluon kernels under `wavec.integrations.triton.use`."""

import contextvars
import linecache
import math
import threading

import pytest
import torch
import triton
from triton.testing import do_bench
from triton.tools.tensor_descriptor import TensorDescriptor

import wavec
from tests.e2e.triton import kernels
from wavec.integrations.triton import use

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


def add(x, y):
    out = torch.zeros_like(x)
    compiled = kernels.add[(triton.cdiv(len(x), 256),)](x, y, out, len(x), BLOCK=256)
    return out, compiled


def tuned_increment(blocks, **options):
    configs = [triton.Config({"BLOCK": block}, num_warps=1) for block in blocks]
    return triton.autotune(configs, ["n"], **options)(kernels.increment)


def increment(kernel, x):
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, len(x))


def source_of(location):
    return linecache.getline(location.file, location.line)


def test_one_function_runs_on_each_target_in_turn():
    x, y = torch.randn(2, 1000)
    for target in ("gfx90a", "gfx942", "gfx950", "gfx942"):
        with use(target) as device:
            out, compiled = add(x, y)
        assert torch.equal(out, x + y)
        assert (compiled.metadata.target.arch, device.launches) == (target, 1)


def test_leaving_the_block_restores_triton_and_torch():
    def state():
        runtime = triton.runtime
        owners = (runtime.driver, runtime.JITFunction, runtime.Autotuner, triton.compiler.CompiledKernel)
        names = [dict(vars(owner)) for owner in (*owners, torch.cuda, torch.version, torch.autograd)]
        return names, do_bench.__code__, torch.Generator, torch._C._len_torch_function_stack()

    before = state()
    with pytest.raises(KeyError), use("gfx950"), use("gfx942"):
        add(torch.ones(4), torch.ones(4))
        raise KeyError
    assert state() == before
    assert not kernels.add.device_caches


def test_a_fault_names_the_source_line_and_the_argument(gpu):
    with pytest.raises(wavec.KernelFault, match=r"of x \(400 bytes\)") as caught:
        kernels.unmasked_sum[(1,)](torch.ones(100), torch.zeros(1), BLOCK=128)
    assert caught.value.kind == "global-bounds"
    assert "tl.load(x + tl.arange" in source_of(caught.value.location)


def test_a_kernel_may_reach_all_of_a_views_storage(gpu):
    out = torch.zeros(1)
    kernels.unmasked_sum[(1,)](torch.ones(2, 64)[0], out, BLOCK=128)
    assert out == 128


def test_numbers_and_tuples_arrive_as_from_tritons_launcher(gpu):
    out = torch.zeros(6, dtype=torch.float64)
    kernels.store_numbers[(1,)](out, (-5, (2**40 + 1, 0.5)), 1.5, 1.01, 0.1, None)
    assert out.tolist() == [-5, 2**40 + 1, 0.5, 1.5, 1.0078125, 0.1]


def test_tensor_descriptors_from_the_host_and_the_kernel(gpu):
    x, out = torch.randn(12, 16), torch.empty(16, 16)
    kernels.transpose_through_descriptors[(1,)](TensorDescriptor.from_tensor(x, [16, 16]), out, 16)
    assert torch.equal(out, torch.cat([x, torch.zeros(4, 16)]).T)


def test_a_table_of_pointers_leads_to_tensors_that_are_no_arguments(gpu):
    x, out = torch.tensor([7.0]), torch.zeros(1)
    kernels.load_through_table[(1,)](torch.tensor([x.data_ptr()]), out)
    assert out == 7


def test_device_print_and_device_assert(gpu, capsys):
    kernels.show_positive[(1,)](torch.tensor([2.5]), num_warps=1)
    assert set(capsys.readouterr().out.splitlines()) == {"pid (0, 0, 0) idx () value: 2.500000"}
    with pytest.raises(wavec.KernelFault, match="must be positive") as caught:
        kernels.show_positive[(1,)](torch.tensor([-1.0]), num_warps=1)
    assert "tl.device_assert" in source_of(caught.value.location)


def test_another_target_within_the_block_is_refused(gpu):
    with wavec.profile("gfx950"), pytest.raises(wavec.LaunchError, match="compiles for gfx942"):
        add(torch.ones(4), torch.ones(4))


def test_gluon(gpu):
    x, out = torch.randn(2, 256)
    kernels.reverse_through_lds[(1,)](x, out, 256)
    assert torch.equal(out, x.flip(0))


def test_a_launch_from_another_thread(gpu):
    results = []
    thread = threading.Thread(target=lambda: results.append(add(torch.ones(4), torch.ones(4))[0]))
    thread.start()
    thread.join()
    assert results[0].tolist() == [2] * 4


def test_heuristics(gpu):
    x = torch.zeros(40)
    triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})(kernels.increment)[(1,)](
        x, 40
    )
    assert x.eq(1).all()


@pytest.mark.parametrize("options", [{}, {"do_bench": do_bench}, {"cache_results": True}])
def test_autotuning_goes_by_the_model_and_runs_only_the_winner(gpu, options):
    kernel, x = tuned_increment([2, 256], **options), torch.zeros(1 << 17)
    with wavec.profile(run=True) as launches:
        increment(kernel, x)
    assert kernel.best_config.kwargs == {"BLOCK": 256}
    assert [launch.microseconds / 1000 for launch in launches] == [
        kernel.configs_timings[kernel.best_config][0]
    ]
    assert x.eq(1).all()


def test_tuning_results_stay_with_their_target_and_their_search():
    kernel, x = tuned_increment([2, 256]), torch.zeros(1 << 17)
    with use("gfx942", autotune=False):
        increment(kernel, x)
        assert kernel.best_config.kwargs == {"BLOCK": 2}
    assert not kernel.cache
    with use("gfx950"):
        assert not kernel.cache
    with use("gfx942"):
        increment(kernel, x)
        assert kernel.best_config.kwargs == {"BLOCK": 256}


def test_do_bench_and_events_give_modelled_times(gpu):
    x = torch.ones(1000)
    with wavec.profile() as launches:
        add(x, x)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    add(x, x)
    end.record()
    times = [do_bench(lambda: add(x, x)), *do_bench(lambda: add(x, x), quantiles=[0.2, 0.8])]
    assert [*times, start.elapsed_time(end)] == pytest.approx([launches.microseconds / 1000] * 4)
    with pytest.warns(UserWarning, match="no kernel to model"):
        assert math.isnan(do_bench(lambda: x + x))


def test_stream_k_runs_and_is_profiled(gpu):
    a, b, c = torch.randn(64, 1024).half(), torch.randn(1024, 64).half(), torch.zeros(64, 64)
    flags = torch.zeros(12, dtype=torch.int32)
    with wavec.profile(run=True) as launches:
        kernels.stream_k[(12,)](a, b, c, torch.empty(12, 32, 32), flags, 64, 64, 1024, TILE=32)
    torch.testing.assert_close(c, a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    assert launches[0].bound_microseconds < launches[0].microseconds < 100


THROUGH_SCRATCH = """
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 1 : i32, "ttg.threads-per-warp" = 64 : i32,
                   ttg.target = "hip:gfx942"} {
  tt.func public @through_scratch() {
    %scratch = ttg.global_scratch_alloc {alignment = 4 : i32, nbytes = 4 : i32} : !tt.ptr<i32>
    %program = tt.get_program_id x : i32
    tt.store %scratch, %program : !tt.ptr<i32>
    tt.return
  }
}
"""


def test_global_scratch_comes_from_the_users_allocator(gpu, tmp_path):
    (tmp_path / "scratch.ttgir").write_text(THROUGH_SCRATCH)
    buffers = []

    def allocate(size, _alignment, _stream):
        buffers.append(torch.full((size // 4,), -1, dtype=torch.int32))
        return buffers[-1]

    def launch():
        triton.set_allocator(allocate)
        triton.compile(str(tmp_path / "scratch.ttgir"))[(3, 1, 1)]()

    contextvars.copy_context().run(launch)
    assert [buffer.tolist() for buffer in buffers] == [[0, 1, 2]]
