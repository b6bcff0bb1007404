"""Which back end computes, when some are missing or fail."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wavec
from wavec import ops
from wavec.ops import execution
from wavec.runtime.hip import devices
from wavec.runtime.repeats import Repeats
from wavec.runtime.selection import Selection

X = np.full((1, 2, 1, 8), 3, np.float64)


@pytest.fixture(autouse=True)
def nothing_named_and_no_gpu(monkeypatch):
    monkeypatch.setattr(execution, "_repeats", Repeats())
    monkeypatch.setattr(devices, "missing", lambda: "no GPU today")
    with Selection().active():
        yield


def test_the_first_back_end_that_applies_computes_and_says_so():
    assert_allclose(ops.flash_attn_func(X, X, X), 3)
    assert (ops.last_plan().backend, ops.last_plan().skipped) == ("cpu", {"hip": "no GPU today"})
    assert "not hip: no GPU today" in str(ops.last_plan())


def test_a_gpu_without_a_kernel_for_the_problem_is_passed_over(monkeypatch):
    monkeypatch.setattr(devices, "missing", lambda: None)
    monkeypatch.setattr(devices, "device", lambda index=None: devices.Device(0, "", "gfx942", 304, 0, 0))
    assert_allclose(ops.flash_attn_func(X, X, X), 3)
    assert "no kernel for float64" in ops.last_plan().skipped["hip"]


@pytest.mark.parametrize("backend", ["hip", "emulator"])
def test_a_named_back_end_is_never_swapped(backend):
    with wavec.use(backend), pytest.raises(wavec.Unsupported) as caught:
        ops.flash_attn_func(X, X, X)
    assert list(caught.value.reasons) == [backend]


def test_a_failure_during_a_run_is_raised_every_time(monkeypatch):
    def fail(*arguments):
        raise MemoryError("in the middle")

    monkeypatch.setattr("wavec.cpu.rmsnorm.forward", fail)
    for _ in range(2):
        with pytest.raises(MemoryError, match="in the middle"):
            ops.rms_norm(X, 8)


WITHOUT_A_LIBRARY = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import numpy as np, wavec

x = np.full((1, 2, 1, 32), 3, np.float32)
for backend in (None, "reference"):
    for op in (lambda: wavec.ops.flash_attn_func(x, x, x), lambda: wavec.ops.rms_norm(x, 32) * 3):
        try:
            with wavec.use(backend):
                print(round(float(op().mean()), 3))
        except wavec.Unsupported as refusal:
            print(*refusal.reasons, sys.argv[1] in refusal.reasons["cpu"])
"""


@pytest.mark.parametrize(
    ("libraries", "refused"),
    [(["torch", "scipy", "iree", "rocm"], 0), (["numba", "rocm"], 1), (["threadpoolctl", "rocm"], 2)],
)
def test_a_missing_library_gives_the_right_value_or_each_back_ends_reason(libraries, refused, monkeypatch):
    monkeypatch.delenv("WAVEC_BACKEND", raising=False)
    command = [sys.executable, "-c", WITHOUT_A_LIBRARY, *libraries]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    assert lines == ["hip cpu True"] * refused + ["3.0"] * (4 - refused)
