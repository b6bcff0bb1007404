"""Only FP8 MFMAs on a GPU get more room."""

import pytest

import wavec
import wavec.lang as wl
from tests import standin
from tests.tolerances import mma_error
from wavec.runtime.launch import Report
from wavec.workloads import Request


@pytest.mark.parametrize(("format", "is_coarse"), [("fp4", False), ("fp8_e4m3", True)])
def test_a_run_allows_what_the_gpu_gives(format, is_coarse):
    workload = Request("scaled_gemm", "gfx950", {"m": 16, "n": 16, "b_format": format}).open()
    with wavec.use("emulator"):
        outcome = workload.run()
    outcome.arrays["c"][0, 0] += 5e-5 * abs(outcome.arrays["c"]).max()
    assert workload.mismatches(outcome)
    assert bool(workload.mismatches(outcome._replace(reports=[Report("hip")]))) != is_coarse


def test_a_test_allows_it_too():
    with standin.installed("gfx950"), wavec.use("hip"):
        assert {mma_error("gfx950", each) for each in (wl.fp8_e5m2, "f8E4M3FN", "float6_e3m2fn")} == {5e-5}
        assert mma_error("gfx950", wl.bf16, "fp4", "f6E2M3FN") == mma_error("gfx942", "fp8_e4m3") == 0
        with wavec.use("emulator"):
            assert mma_error("gfx950", "fp8_e4m3", exact=1e-7) == 1e-7
