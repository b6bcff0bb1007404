import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wavec
import wavec.lang as wl
from tests.standin.tensors import DLPackTensor, all_tensors_on_a_gpu, rocm_torch, torch_tensor
from tests.unit.runtime import handwritten
from tests.unit.runtime.handwritten import ADD, add_program, pointer, slot

RAMP = np.arange(128, dtype=np.int32)


def test_numpy_arrays_are_copied_in_and_out(hip):
    out = np.zeros_like(RAMP)
    assert add_program().launch(out, RAMP, 5, grid=2).backend == "hip"
    np.testing.assert_array_equal(out, RAMP + 5)
    assert hip.calls.count("hipMemcpyWithStream") == 3  # the input does not come back
    assert not hip.allocations


def test_overlapping_host_arrays_overlap_on_the_gpu_too(hip):
    memory = RAMP.copy()
    add_program().launch(memory[1:65], memory[:64], 100, grid=1)
    np.testing.assert_array_equal(memory, [0, *range(100, 164), *range(65, 128)])
    assert hip.calls.count("hipMalloc") == 1


def test_only_the_elements_of_a_strided_array_come_back(hip):
    memory = np.full(129, -1, np.int32)
    add_program().launch(memory[::2], RAMP, 0, grid=2)  # the kernel writes the gaps as well
    np.testing.assert_array_equal(memory[:128], np.where(RAMP % 2, -1, RAMP))


def test_a_write_to_a_read_only_array_is_not_lost_silently(hip):
    program = handwritten.program([pointer("out", 0), pointer("x", 8), slot("n", 16, 4)], ADD)
    frozen = np.frombuffer(RAMP.tobytes(), np.int32)
    program.launch(np.zeros_like(RAMP), frozen, 1, grid=2)
    with pytest.raises(wavec.LaunchError, match="read-only"):
        program.launch(frozen, RAMP, 1, grid=2)


def test_an_empty_grid_launches_nothing(hip):
    empty = np.zeros(0, np.int32)
    for array in (empty, DLPackTensor(empty)):
        assert add_program().launch(array, array, 1, grid=(0, 1, 1)).backend == "hip"
    assert not {"hipModuleLaunchKernel", "hipMalloc", "hipModuleLoadData"} & set(hip.calls)


@pytest.mark.parametrize("wrong", [{"grid": (1, 65536)}, {"block": 128}, {"lds_bytes": 65537}])
def test_a_bad_geometry_never_reaches_hip(hip, wrong):
    with pytest.raises(wavec.LaunchError):
        add_program().launch(RAMP.copy(), RAMP, 1, **{"grid": 1} | wrong)
    assert not hip.calls


def test_dlpack_tensors_pass_without_copies_or_waits(hip):
    out, x = (DLPackTensor(hip.upload(RAMP)) for _ in range(2))
    program, stream = add_program(), hip.new_stream()
    program.launch(out, x, 1, grid=2, stream=stream)
    hip.calls.clear()
    program.launch(x, out, 2, grid=2, stream=stream)
    assert hip.calls == ["hipModuleLaunchKernel"]
    assert list(hip.queues) == [(0, stream)]
    assert x.streams == [stream, stream]
    np.testing.assert_array_equal(x.memory, RAMP)
    hip.synchronize()
    np.testing.assert_array_equal(x.memory, RAMP + 3)


def test_torch_tensors_run_on_their_own_gpu_and_its_current_stream(install):
    pytest.importorskip("torch")
    hip = install("gfx942", "gfx942")
    streams, program = [hip.new_stream(0), hip.new_stream(1)], add_program()
    tensors = [torch_tensor(hip.upload(RAMP, device), device) for device in (0, 1)]
    with rocm_torch(streams.__getitem__):
        for device in (1, 0, 1):
            program.launch(tensors[device], tensors[device], 1, grid=2)
        with pytest.raises(wavec.LaunchError, match="out is on GPU 0 and x is on GPU 1"):
            program.launch(*tensors, 1, grid=2)
    assert {key: len(work) for key, work in hip.queues.items()} == {(0, streams[0]): 1, (1, streams[1]): 2}
    assert hip.thread.device == 0
    hip.synchronize()
    assert [int(tensor[10]) for tensor in tensors] == [11, 12]


def test_a_repeated_launch_keeps_no_tensor_alive(hip):
    pytest.importorskip("torch")
    program, tensor = add_program(), torch_tensor(hip.upload(RAMP))
    with rocm_torch(lambda device: 0):
        program.launch(tensor, tensor, 1, grid=2)
    alive = weakref.ref(tensor)
    del tensor
    gc.collect()
    assert alive() is None


def test_launches_can_be_captured_in_a_graph(hip):
    x, program = DLPackTensor(hip.upload(RAMP)), add_program()
    hip.captured = graph = []
    program.launch(x, x, 1, grid=2)
    program.launch(x, x, 10, grid=2)
    with pytest.raises(wavec.LaunchError, match="hipErrorStreamCaptureUnsupported"):
        program.launch(x, RAMP, 1, grid=2)
    for replay in graph * 2:
        replay()
    np.testing.assert_array_equal(x.memory, RAMP + 22)


def test_a_repeated_launch_is_still_checked(hip):
    memory, program = hip.upload(RAMP), add_program(restrict=True)
    first, second, across = (DLPackTensor(memory[start : start + 64]) for start in (0, 64, 60))
    program.launch(first, second, 1, grid=1)
    with pytest.raises(wavec.LaunchError, match="out and x share memory"):
        program.launch(first, across, 1, grid=1)
    for number in (2**31, 1.5):
        with pytest.raises(wavec.LaunchError, match=f"argument n of sample: {number} does not fit i32"):
            program.launch(first, second, number, grid=1)
    assert hip.calls.count("hipModuleLaunchKernel") == 1


def test_threads_share_a_program(install):
    hip = install("gfx942", "gfx942")
    program = add_program()
    tensors = [DLPackTensor(hip.upload(RAMP, thread % 2), thread % 2) for thread in range(4)]

    def work(thread):
        for _ in range(20):
            program.launch(tensors[thread], tensors[thread], thread, grid=2)
        return hip.thread.device

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(work, range(4))) == {0}
    hip.synchronize()
    assert [tensor.memory[1] for tensor in tensors] == [1, 21, 41, 61]
    assert len(hip.modules) == 2


def test_a_repeated_launch_follows_its_class_and_its_declared_grid(hip):
    @wl.kernel(waves=1, grid=lambda blocks: blocks)
    def increment(x: wl.Tensor, out: wl.Tensor, blocks: wl.i32):
        start = wl.workgroup(0) * 16
        wl.store(out.tile(start, (16,)), wl.load(x.tile(start, (16,))) + 1)

    program, memory, expected = wavec.compile(increment), hip.upload(RAMP), RAMP.copy()
    for source, target, blocks in 2 * [(0, 64, 1), (0, 64, 2), (1, 64, 2), (64, 64, 2)]:
        program.launch(*(DLPackTensor(memory[start:][:32]) for start in (source, target)), blocks)
        expected[target:][: 16 * blocks] = expected[source:][: 16 * blocks] + 1
        hip.synchronize()
        np.testing.assert_array_equal(memory, expected)
    assert len(hip.modules) == 3


def test_an_op_on_numpy_arrays_takes_the_gpu(hip):
    x = np.array([[3, 4]], np.float32)
    np.testing.assert_allclose(wavec.ops.rms_norm(x, (2,), eps=0), x / 12.5**0.5, rtol=1e-6)
    assert "hipModuleLaunchKernel" in hip.calls
    assert not hip.allocations


def test_a_training_step_on_device_tensors_is_captured_and_replayed(hip, monkeypatch):
    torch = pytest.importorskip("torch")

    def step(x, weight, upstream):
        y = wavec.ops.rms_norm(x, 64, weight)
        out = wavec.ops.flash_attn_func(y, upstream, upstream, 0.25, causal=True, seed=5)
        return out, *torch.autograd.grad(out, (x, weight), upstream)

    def on_device(tensor):
        memory = hip.upload(tensor.detach().flatten().view(torch.uint8).numpy())
        return torch.from_numpy(memory).view(tensor.dtype).view(tensor.shape)

    torch.manual_seed(0)
    given = [torch.randn(shape).half() for shape in ((1, 20, 2, 64), (64,), (1, 20, 2, 64))]
    with wavec.use("reference"):
        expected = step(*(tensor.double().requires_grad_(i < 2) for i, tensor in enumerate(given)))
    inputs = [on_device(tensor).requires_grad_(i < 2) for i, tensor in enumerate(given)]
    monkeypatch.setattr(torch, "empty", lambda *args, **named: on_device(torch.ones(*args, **named)))
    hip.captured = graph = []
    with all_tensors_on_a_gpu(), rocm_torch(lambda device: 0):
        found = step(*inputs)
    for replay in graph * 2:
        replay()
    for ours, right in zip(found, expected, strict=True):
        assert (ours - right).norm() < 2**-8 * right.norm()


def test_a_launch_like_the_last_follows_its_addresses_grid_and_overlap(hip):
    pytest.importorskip("torch")
    memory, program = hip.upload(np.arange(512, dtype=np.int32)), add_program(restrict=True)
    expected = memory.copy()

    def launch(target, source, grid):
        program.launch(*(torch_tensor(memory[at:][:128]) for at in (target, source)), n=target, grid=grid)
        expected[target:][: 64 * grid] = expected[source:][: 64 * grid] + target

    with rocm_torch(lambda device: 0):
        for case in [(0, 128, 2), (128, 256, 2), (384, 0, 2), (256, 384, 1), (4, 256, 1), (260, 4, 1)]:
            launch(*case)
        with pytest.raises(wavec.LaunchError, match="share memory"):
            launch(0, 64, 1)
    hip.synchronize()
    np.testing.assert_array_equal(memory, expected)
