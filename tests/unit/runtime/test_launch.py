import struct
import threading

import ml_dtypes
import numpy as np
import pytest

import wavec
from tests.unit.runtime.handwritten import add_program
from wavec.runtime.arrays import as_numpy, describe
from wavec.runtime.selection import current

RAMP = np.arange(128, dtype=np.int32)


class Exporter:
    """Speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldExporter(Exporter):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.fixture(autouse=True)
def emulator():
    with wavec.use("emulator"):
        yield


@pytest.mark.parametrize("kind", ["numpy", "torch", Exporter, OldExporter])
def test_a_launch_writes_any_kind_of_array_in_place(kind):
    wrap = (
        np.asarray
        if kind == "numpy"
        else pytest.importorskip("torch").from_numpy
        if kind == "torch"
        else kind
    )
    out = np.zeros_like(RAMP)
    report = add_program().launch(wrap(out), n=7, x=wrap(RAMP), grid=[2])
    np.testing.assert_array_equal(out, RAMP + 7)
    assert (report.backend, report.instructions, report.opcodes["s_waitcnt"]) == ("emulator", 20, 4)


def test_a_bound_launch_runs_on_other_addresses():
    launch, out = add_program().bind(RAMP.copy(), RAMP, 1, grid=2), np.zeros_like(RAMP)
    launch.run([out.ctypes.data, RAMP.ctypes.data, 9])
    np.testing.assert_array_equal(out, RAMP + 9)


def test_a_packed_block_passes_as_it_is():
    out = np.zeros_like(RAMP)
    block = struct.pack("<QQi", out.ctypes.data, RAMP.ctypes.data, 2)
    add_program().launch(block, out, RAMP, grid=2)
    np.testing.assert_array_equal(out, RAMP + 2)
    with pytest.raises(wavec.LaunchError, match="take 20 bytes, not 16"):
        add_program().launch(block[:16], out, RAMP, grid=2)


def test_a_kernel_may_touch_only_its_arrays():
    with pytest.raises(wavec.KernelFault):
        add_program().launch(RAMP.copy(), RAMP, 1, grid=3)
    with pytest.raises(wavec.KernelFault):
        add_program().launch(np.frombuffer(bytes(512), np.int32), RAMP, 1, grid=2)


def test_a_host_back_end_is_not_swapped_for_the_emulator():
    with wavec.use("cpu"), pytest.raises(wavec.Unsupported, match="cpu: it computes wavec"):
        add_program().launch(RAMP.copy(), RAMP, 1, grid=2)


def test_settings_reach_the_emulator(monkeypatch):
    monkeypatch.setenv("WAVEC_EMULATOR", "seed = 3, checks=False")
    with wavec.use(workgroups=[(1, 0, 0)]) as selection:
        assert (selection.settings.seed, selection.settings.checks) == (3, False)
        assert add_program().launch(RAMP.copy(), RAMP, 1, grid=2).instructions == 10


def test_a_choice_nests_and_stays_in_its_thread(monkeypatch):
    monkeypatch.setenv("WAVEC_BACKEND", "CPU")
    monkeypatch.setenv("WAVEC_TARGET", "gfx90a:xnack-")
    seen = []
    with wavec.use(target="gfx942"):
        seen.append(current()[:2])
        thread = threading.Thread(target=lambda: seen.append(current()[:2]))
        thread.start()
        thread.join()
    assert seen == [("emulator", "gfx942"), ("cpu", "gfx90a")]


@pytest.mark.parametrize("choice", [{"backend": "cuda"}, {"target": "gfx1100"}, {"sede": 1}])
def test_a_wrong_choice_lists_the_right_ones(choice):
    with pytest.raises(wavec.Unsupported, match=r"emulator|gfx942|seed"):
        wavec.use(**choice)


@pytest.mark.parametrize("setting", [{"seed": "abc"}, {"checks": "no"}, {"buffer_bounds": "loose"}])
def test_a_setting_of_the_wrong_type_is_refused(setting):
    with pytest.raises(wavec.Unsupported, match="cannot be"):
        wavec.use(**setting)


@pytest.mark.parametrize("keyword", [{"stream": "main"}, {"settings": {"seed": 1}}])
def test_a_keyword_of_the_wrong_type_is_refused(keyword):
    with pytest.raises(wavec.LaunchError, match=next(iter(keyword))):
        add_program().launch(RAMP.copy(), RAMP, 1, grid=2, **keyword)


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = pytest.importorskip("torch").ones(2, 64)
    with wavec.use("cpu"):
        wavec.ops.rms_norm(x, 64)
        x.untyped_storage().resize_(0)
        with pytest.raises(wavec.LaunchError, match="has no memory"):
            wavec.ops.rms_norm(x, 64)


def test_views_are_described_as_they_lie():
    view = np.zeros((4, 6), np.int16)[::-1, 1::2]
    for source in (view, Exporter(view)):
        array = describe(source)
        assert array[:4] == (view.ctypes.data, "int16", (4, 3), (-12, 4))
        assert array.span == range(view.base.ctypes.data + 2, view.base.ctypes.data + 48)


def test_narrow_torch_types_are_seen_without_a_copy():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(3, 2, dtype=torch.bfloat16, requires_grad=True).T
    as_numpy(tensor)[1, 2] = 1.5
    assert as_numpy(Exporter(tensor.detach())).dtype == ml_dtypes.bfloat16
    assert tensor[1, 2] == 1.5
    for odd in (torch.zeros(2, device="meta"), torch.zeros(2).to_sparse()):
        with pytest.raises(wavec.LaunchError):
            describe(odd)
