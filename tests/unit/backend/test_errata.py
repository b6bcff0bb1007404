"""The workarounds of docs/errata.md that choose or rewrite instructions."""

import re

import numpy as np
import pytest

from tests.unit.backend.test_known_faults import from_mlir, lines, run
from wavec.pipeline import run_passes


@pytest.mark.parametrize(
    ("name", "dtype"), [("f8E4M3FNUZ", "float8_e4m3fnuz"), ("f8E5M2FNUZ", "float8_e5m2fnuz")]
)
def test_fp8_is_widened_only_through_sdwa(name, dtype):
    body = f"""%x = vector.load %in[%lane, %c0] : memref<64x4x{name}>, vector<4x{name}>
        %y = arith.extf %x : vector<4x{name}> to vector<4xf32>
        vector.store %y, %out[%lane, %c0] : memref<64x4xf32>, vector<4xf32>"""
    compiled = from_mlir(f"%in: memref<64x4x{name}>, %out: memref<64x4xf32>", body, "gfx942")
    assert re.findall(r"v_cvt_f32_[fb]f?p?8(\w*)", compiled.asm) == ["_sdwa"] * 4
    source = np.arange(256, dtype=np.uint8).view(dtype).reshape(64, 4)
    out = np.zeros((64, 4), np.float32)
    run(compiled, source, out)
    np.testing.assert_array_equal(out, source.astype(np.float32))


@pytest.mark.parametrize(
    ("op", "dtype", "shift"),
    [
        ("shli", np.uint64, np.left_shift),
        ("shrui", np.uint64, np.right_shift),
        ("shrsi", np.int64, np.right_shift),
    ],
)
def test_no_64_bit_shift_counts_from_the_last_vgpr_of_a_block(target, op, dtype, shift):
    step = f"""%n# = vector.extract %counts[#] : i32 from vector<16xi32>
        %w# = arith.extui %n# : i32 to i64
        %y# = arith.{op} %x, %w# : i64
        %r# = arith.constant # : index
        memref.store %y#, %out[%r#, %lane] : memref<16x64xi64>"""
    body = f"""%counts = vector.load %by[%lane, %c0] : memref<64x16xi32>, vector<16xi32>
        %x = memref.load %in[%lane] : memref<64xi64>
        amdgpu.sched_barrier allow = none
        {lines(step, 16)}"""
    compiled = from_mlir("%in: memref<64xi64>, %by: memref<64x16xi32>, %out: memref<16x64xi64>", body, target)
    counts = re.findall(r"rev_[bi]64 v\[\d+:\d+\], v(\d+)", compiled.asm)
    assert len(counts) == 16
    assert all(int(count) % 8 != 7 for count in counts)
    random = np.random.default_rng(0)
    source = random.integers(0, 1 << 64, 64, np.uint64).view(dtype)
    by, out = random.integers(0, 64, (64, 16), np.int32), np.zeros((16, 64), dtype)
    run(compiled, source, by, out)
    np.testing.assert_array_equal(out, shift(source, by.T.astype(dtype)))


def test_a_run_of_memory_instructions_ends_with_its_block():
    """The branch falls through, and a replay of all three would store what the first load returned."""
    text = """kernel "k"
    bb0:
      scratch_store_dword off, v1, off
      s_branch bb1
    bb1:
      v1 = scratch_load_dword off, off "offset:4"
      v2 = scratch_load_dword off, off "offset:8"
      s_endpgm"""
    assert re.search(r"scratch_store.*\n  s_nop 0\n", run_passes(text, "k.mir", ["wait-states"], "gfx950"))
