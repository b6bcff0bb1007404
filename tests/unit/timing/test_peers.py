"""The model on full-size launches of other people's kernels, against what is known of them on hardware."""

import functools

import pytest

from benchmarks.cases import Unavailable
from benchmarks.peers.aiter_cases import Aiter
from benchmarks.peers.aiter_files import binaries
from benchmarks.peers.triton_cases import Triton
from benchmarks.peers.triton_configs import CONFIGS
from benchmarks.problems import Attention, Gemm, RmsNorm
from benchmarks.rows import Row
from wavec.emulator.timing import gpu
from wavec.profiler import launches, report

TOKENS = 2048  # the order is the same as at 8,192, and the tests take a quarter of the time


@functools.cache
def profile(peer, target, problem):
    try:
        build = Aiter(target, binaries()) if peer == "aiter" else Triton(target)
        case = build(problem, problem.inputs())
    except Unavailable as reason:
        pytest.skip(str(reason))
    return report.summarize(peer, launches.estimate(case.launches))


def test_aiters_fp4_gemm_escapes_hbm_through_reuse_in_the_caches():
    problem = Gemm(8192, 8192, 8192, preshuffled=True)
    (stage,) = profile("aiter", "gfx950", problem).stages
    assert stage.bound_cycles == stage.matrix_bound_cycles == 262_144
    assert stage.gigahertz < stage.nominal_gigahertz
    assert stage.pipes["matrix"] > max(stage.pipes["hbm"], stage.pipes["fabric"])
    assert stage.hbm_bytes == pytest.approx(problem.bytes, rel=0.01)
    loaded = 1024 * 2 * 256 * 8192 * 17 // 32  # by all workgroups: from HBM alone, that would take longer
    assert loaded / 8e12 * 2.4e9 > stage.bound_cycles and stage.bytes_past_l2 < loaded / 2


@pytest.mark.parametrize(("target", "rounding"), [("gfx942", "rtz"), ("gfx950", "rtne")])
def test_aiters_a16_backward_is_faster_than_a32(target, rounding):
    """With the rounding of AITER's own benchmark commands."""
    problems = (Attention(True, tokens=TOKENS, rounding=rounding, atomic32=wide) for wide in (False, True))
    a16, a32 = (profile("aiter", target, problem) for problem in problems)
    assert a16.microseconds < a32.microseconds


def test_aiters_gfx942_forward_is_fastest_toward_zero_and_slowest_to_nearest_even():
    modes = ("rtz", "rtna", "rtne")
    zero, away, even = (
        profile("aiter", "gfx942", Attention(tokens=TOKENS, rounding=m)).microseconds for m in modes
    )
    assert zero < away < even


@pytest.mark.parametrize(
    ("peer", "target", "problem"),
    [
        ("aiter", "gfx950", Attention(tokens=TOKENS)),
        ("aiter", "gfx950", Attention(causal=True, tokens=TOKENS)),
        ("aiter", "gfx950", Gemm(4096, 4096, 4096)),
        ("triton", "gfx950", Gemm(4096, 4096, 4096)),
        ("triton", "gfx950", Attention(causal=True, tokens=TOKENS)),
        ("triton", "gfx90a", Attention(tokens=TOKENS)),
        ("triton", "gfx90a", RmsNorm()),
        ("triton", "gfx942", RmsNorm(rows=1000)),
        ("triton", "gfx950", RmsNorm(backward=True)),
    ],
    ids=str,
)
def test_nothing_beats_its_bound(peer, target, problem):
    result = profile(peer, target, problem)
    assert result.cycles >= result.bound_cycles >= 0.99 * Row("", target, problem).bound
    assert all(busy <= 1 for stage in result.stages for busy in stage.pipes.values())


def test_the_main_loop_has_the_counts_of_the_binary():
    loop = profile("aiter", "gfx950", Gemm(8192, 8192, 8192, preshuffled=True)).stages[0].main_loop
    assert [loop.counts[name] for name in ("mfma", "valu", "lds", "vmem", "barriers")] == [256, 0, 80, 40, 4]


def test_the_pace_of_a_few_rounds_is_that_of_the_whole_launch(monkeypatch):
    """Workgroups that share a compute unit advance unevenly: the oldest goes first."""
    pytest.importorskip("triton")
    problem, config = Attention(tokens=4096), CONFIGS["gfx942"]["attn_fwd"][4]
    samples = launches.sample(Triton("gfx942", {"attn_fwd": config})(problem, problem.inputs()).launches[0])
    assert samples.occupancy.workgroups > 1
    monkeypatch.setattr(gpu, "_SIMULATED_INSTRUCTIONS", 0)
    extrapolated = gpu.estimate(samples)
    monkeypatch.setattr(gpu, "_SIMULATED_INSTRUCTIONS", 1 << 40)
    whole = gpu.estimate(samples)
    assert extrapolated.run.workgroups < whole.run.workgroups / 5
    assert extrapolated.cycles == pytest.approx(whole.cycles, rel=0.01)
