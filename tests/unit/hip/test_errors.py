"""Fails each HIP call of a scenario in turn."""

import itertools

import numpy as np
import pytest

import wavec
from tests.standin.tensors import DLPackTensor
from tests.unit.runtime.handwritten import add_program
from wavec.runtime.hip import devices, dispatch
from wavec.runtime.timing import time_launches

RAMP = np.arange(64, dtype=np.int32)


def on_host(program, resident):
    out = np.zeros_like(RAMP)
    program.launch(out, RAMP, 1, grid=1)
    np.testing.assert_array_equal(out, RAMP + 1)


def on_device(program, resident):
    program.launch(resident, resident, 1, grid=1)


def timed(program, resident):
    time_launches([program.bind(RAMP.copy(), RAMP, 1, grid=1)], warm_up=1, repeats=2)


@pytest.mark.parametrize("scenario", [on_host, on_device, timed])
def test_each_failure_is_a_launch_error_and_leaks_nothing(install, scenario):
    hip = install("gfx90a", "gfx942")
    resident = DLPackTensor(hip.upload(RAMP, 1), 1)
    kept = dict(hip.allocations)
    devices.installed()
    for index in itertools.count():
        for table in (hip.calls, hip.modules, hip.functions, hip.events, hip.queues, dispatch._functions):
            table.clear()
        hip.fail_at, hip.thread.device, hip.allocations = index, 0, dict(kept)
        try:
            scenario(add_program(), resident)
        except wavec.LaunchError as error:
            failed = hip.calls[index]
            assert str(error) == f"{failed} failed: hipErrorUnknown"
        else:
            break
        assert len(hip.allocations) == len(kept) + (failed == "hipFree")
        assert len(hip.events) == (failed == "hipEventDestroy")
        assert len(hip.modules) == len(dispatch._functions)
        assert hip.thread.device == 0 or failed == "hipSetDevice"
        assert not hip.thread.last_error
    assert index == len(hip.calls) > 8


@pytest.mark.parametrize("index", [0, 1, 2])
def test_a_failure_while_looking_for_gpus_is_the_reason_that_hip_is_missing(hip, index):
    hip.fail_at = index
    with (
        wavec.use("hip"),
        pytest.raises(wavec.Unsupported, match=r"hip(GetDevice\w+|RuntimeGetVersion) failed"),
    ):
        on_host(add_program(), None)


def test_a_fault_in_the_kernel_leaves_the_host_arrays_alone(hip):
    out = np.zeros_like(RAMP)
    with pytest.raises(wavec.LaunchError, match="hipStreamSynchronize failed: hipErrorIllegalAddress"):
        add_program().launch(out, RAMP, 1, grid=64)
    assert not out.any()
    assert not hip.allocations
