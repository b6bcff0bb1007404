"""A slice of a kernel must touch the memory that the whole kernel touches."""

import numpy as np
import pytest

from benchmarks.cases import Unavailable
from benchmarks.library_cases import Wavec
from benchmarks.peers.aiter_cases import Aiter
from benchmarks.peers.aiter_files import binaries
from benchmarks.peers.triton_cases import Triton
from benchmarks.problems import Attention, Gemm, RmsNorm
from tests.unit.emulator.machine import build, run
from wavec.emulator.decode import decode_kernel
from wavec.emulator.launch import launch as emulate
from wavec.emulator.settings import Settings
from wavec.emulator.timing.slices import address_slice, control_slice
from wavec.workloads import Request

BUILDERS = {"wavec": Wavec, "triton": Triton, "aiter": lambda target: Aiter(target, binaries())}


def global_addresses(launch, **part):
    last = tuple(size - 1 for size in launch.grid)
    settings = Settings(checks=False, trace=True, workgroups=(last,), **part)
    report = emulate(launch.kernel, launch.kernarg(), launch.regions(), *launch.geometry, settings)
    program, touched = decode_kernel(launch.kernel), []
    for wave in report.traces[last]:
        accesses = [program[i] for i in wave.instructions if program[i].unit in ("lds", "vmem")]
        is_global = [access.unit == "vmem" and "scratch" not in access.opcode for access in accesses]
        lanes_on = wave.lanes[:, None] >> np.arange(64, dtype=np.uint64) & 1
        touched.append((wave.addresses * lanes_on)[is_global])
    return np.concatenate(touched)


@pytest.mark.parametrize(
    ("contender", "target", "problem"),
    [
        ("wavec", "gfx950", Gemm(0, 0, 0)),
        ("wavec", "gfx942", Attention(causal=True)),
        ("wavec", "gfx90a", RmsNorm(backward=True)),
        ("triton", "gfx950", Attention(backward=True, causal=True)),
        ("aiter", "gfx950", Attention(causal=True)),
        ("aiter", "gfx942", Attention(backward=True, causal=True)),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_address_slice_gives_the_kernels_addresses(contender, target, problem):
    try:
        case = BUILDERS[contender](target)(problem.small(), problem.small().inputs())
    except Unavailable as reason:
        pytest.skip(str(reason))
    for launch in case.launches:
        part = address_slice(decode_kernel(launch.kernel))
        sliced = global_addresses(launch, only=part.kept, address_only=part.address_only)
        assert len(sliced) and np.array_equal(sliced, global_addresses(launch))
        assert not any(i.unit == "mfma" for i in decode_kernel(launch.kernel) if i.index in part.kept)


def test_an_address_that_was_spilled_keeps_the_set_up_of_scratch():
    problem = {"ts_rows": 2, "waves": 8, "max_vgprs": 48}
    (launch,) = Request("rmsnorm_fwd", "gfx90a", problem).open().launches()
    assert launch.binary.stats["scratch_bytes"]
    part = address_slice(decode_kernel(launch.kernel))
    sliced = global_addresses(launch, only=part.kept, address_only=part.address_only)
    assert np.array_equal(sliced, global_addresses(launch))


def test_a_branch_on_an_mfmas_result_ignores_what_its_mask_held_before():
    steps = "v_mfma_f32_4x4x1_16b_f32 v[0:3], v4, v5, 0; v_cmp_gt_f32 vcc, v0, v1; s_cbranch_vccz 1f"
    work = []
    for kernel in build(
        [f"s_mov_b64 vcc, {old}; s_cbranch_vccz 2f; 2: {steps}; s_nop 0; 1:" for old in (0, -1)], bare=True
    ):
        only = control_slice(decode_kernel(kernel)).kept
        work.append(run(kernel, memory=np.zeros(1, np.uint32), checks=False, only=only).report.work.tolist())
    assert work[0] == work[1]
