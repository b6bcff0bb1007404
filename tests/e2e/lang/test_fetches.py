"""What the compiler stages and prefetches in a plain loop."""

import re

import numpy as np
import pytest

import wavec
import wavec.lang as wl

Matrix = wl.Tensor[wl.f16, 2]


def instructions(kernel, **options):
    return re.findall(r"^\s+([a-z].*)", wavec.compile(kernel, **options).asm, re.MULTILINE)


@wl.kernel
def gemm(a: Matrix, b: Matrix, c: Matrix, FETCH: wl.Const, PLAIN: wl.Const):
    total = wl.zeros((64, 64))
    for k in range(0, a.shape[1], 64) if PLAIN else wl.pipeline(0, a.shape[1], 64):
        total = wl.mma(FETCH(a.tile(0, k, (64, 64))), FETCH(b.tile(0, k, (64, 64))).T, total)
    wl.store(c.tile(0, 0, (64, 64)), total)


def test_a_plain_gemm_compiles_as_a_staged_and_pipelined_one(target):
    plain = instructions(gemm, target=target, FETCH=wl.load, PLAIN=True)
    assert plain == instructions(gemm, target=target, FETCH=wl.stage, PLAIN=False)


@wl.kernel(waves=1)
def skinny(a: Matrix, b: Matrix, c: Matrix):
    total = wl.zeros((16, 16))
    for k in range(0, a.shape[1], 128):
        total = wl.mma(wl.load(a.tile(0, k, (16, 128))), wl.load(b.tile(0, k, (16, 128))).T, total)
    wl.store(c.tile(0, 0, (16, 16)), total)


def test_operands_that_no_wave_shares_stay_out_of_lds(target):
    assert wavec.compile(skinny, target=target).stats["lds_bytes"] == 0


@wl.kernel(waves=1)
def running(x: wl.Tensor, out: wl.Tensor, CASE: wl.Const):
    total, source = wl.zeros((64,)), out if CASE == "written" else x
    for i in wl.pipeline(1, 4):
        start = int(total.max()) * 0 + i if CASE == "reduced" else i
        if CASE != "branch" or i != 9:
            total += wl.load(source.tile(start * 64 - 64, (64,)), prefetch=True)
        wl.store(out.tile(i * 64, (64,)), total)


@pytest.mark.parametrize(
    ("case", "reason"),
    [("written", "may write its tensor"), ("reduced", "a reduction"), ("branch", "a branch")],
)
def test_a_prefetch_that_is_ignored_is_explained(case, reason):
    out = np.ones(256, np.float32)
    (program := wavec.compile(running, CASE=case)).launch(out.copy(), out, grid=1)
    assert out[-1] == (4 if case == "written" else 3)
    (remark,) = program.binary.kernel.remarks
    assert (remark.kind, remark.location.line) == ("ignored prefetch", running.location.line + 6)
    assert reason in remark.reason
