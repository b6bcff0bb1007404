"""Windows whose rows are picked by tiles of indices."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import wavec
import wavec.lang as wl


def integers(*shape, dtype=np.int32, high=4, low=-3):
    return np.random.default_rng(0).integers(low, high, shape).astype(dtype)


def picked(array, *indices):
    """NumPy's indexing, but with zeros for indices that are out of range."""
    inside = np.all(
        [(index >= 0) & (index < size) for index, size in zip(indices, array.shape, strict=False)], 0
    )
    rows = array[tuple(np.where(inside, index, 0) for index in indices)]
    rows[~inside] = 0
    return rows


@wl.kernel
def paged_product(cache: wl.Tensor, table: wl.Tensor, p: wl.Tensor, out: wl.Tensor, STAGES: wl.Const = 2):
    total = wl.zeros((32, 128))
    for start in wl.pipeline(0, p.shape[1], 32, stages=STAGES):
        token = start + wl.arange(32)
        values = wl.stage(cache.tile(table[1, token // 4], token % 4, 1, 0, (32, 128)))
        total = wl.mma(wl.stage(p.tile(0, start, (32, 32))), values, total)
    wl.store(out.tile(0, 0, (32, 128)), total)


def run_paged_product(cache, table, **options):
    p, out = integers(32, 4 * table.shape[1], dtype=bfloat16), np.zeros((32, 120), np.float32)
    (program := wavec.compile(paged_product, **options)).launch(cache, table, p, out, grid=1)
    values = picked(cache, table[1])[:, :, 1].reshape(-1, 120)
    np.testing.assert_array_equal(out, p.astype(np.float32) @ values.astype(np.float32))
    return program.binary


@pytest.mark.parametrize("stages", [1, 3])
def test_pages_are_staged_wide(target, stages):
    cache, table = integers(9, 4, 2, 120, dtype=bfloat16), integers(2, 28, low=-1, high=11)
    binary = run_paged_product(cache, table, target=target, STAGES=stages)
    assert not binary.kernel.remarks
    assert not re.search("global_load|load_ushort", binary.asm)
    assert bool(re.search("buffer_load_dwordx4 .* lds", binary.asm)) == (target == "gfx950" and stages > 1)


def test_the_page_table_is_read_a_stage_earlier():
    """The first use of a look-up then waits for no tile, which would halve what is in flight."""
    cache, table = integers(9, 4, 2, 120, dtype=bfloat16), integers(2, 28, low=0, high=9)
    blocks = run_paged_product(cache, table, target="gfx950", STAGES=3).asm.split(".Lblock")
    (loop,) = (block for block in blocks if re.search("v_mfma(?s:.*)s_cbranch", block) and " lds" in block)
    assert "buffer_load_dword " in loop and "vmcnt(0)" not in loop


def test_a_cache_of_over_4_gib(target):
    pages = 2**32 // (4 * 2 * 120 * 2) + 1000
    cache = np.zeros((pages, 4, 2, 120), bfloat16)  # only the pages that are touched take memory
    table = np.int32([[0] * 12, [pages - 1, 3, pages // 2, pages, -1, pages - 500] * 2])
    cache[table[1, :3]], cache[pages - 500] = integers(3, 4, 2, 120), 1
    binary = run_paged_product(cache, table, target=target)
    assert "global_load_dwordx4" in binary.asm
    assert [remark.kind for remark in binary.kernel.remarks] == ["slow path"]


@wl.kernel
def shuffle(x: wl.Tensor, sources: wl.Tensor, stored: wl.Tensor, sums: wl.Tensor, column: wl.i32):
    rows = wl.load(sources.tile(0, (32,)))
    block = wl.load(x.at(rows[:, None], column * 8 + wl.arange(64)), other=7)
    reverse = 31 - wl.arange(32)
    wl.store(stored.tile(reverse, 0, (32, 64)), block, mask=(rows != 2)[:, None])
    wl.atomic_add(sums.tile(rows, 0, (32, 64)), block)


@pytest.mark.parametrize("index_type", [np.int32, np.int64, np.uint8])
def test_loads_stores_and_atomics(target, index_type):
    x, sources = integers(10, 72, dtype=np.float16), integers(32, dtype=index_type, low=-2, high=12)
    if index_type is np.int64:
        sources[0] = 2**32 + 1
    stored, sums = np.ones((30, 64), np.float16), np.zeros((10, 64), np.float32)
    (program := wavec.compile(shuffle, target=target)).launch(x, sources, stored, sums, 2, grid=1)
    inside = (sources >= 0) & (sources < 10)
    block, expected = np.full((32, 64), 7.0), np.zeros_like(sums)
    block[inside, :56] = x[sources[inside], 16:]
    np.add.at(expected, sources[inside], block[inside])
    np.testing.assert_array_equal(sums, expected)
    np.testing.assert_array_equal(stored, np.where((sources != 2)[:, None], block, 1)[::-1][:30])
    assert not re.search("load_ushort|store_short", program.binary.asm)


@wl.kernel
def masked_copy(x: wl.Tensor, out: wl.Tensor, n: wl.i32, STEP: wl.Const):
    keep = (wl.arange(32)[:, None] % 3 != 0) & (wl.arange(64) < n * STEP)
    wl.store(out.tile(0, 0, (32, 64)), wl.load(x.tile(0, 0, (32, 64))), mask=keep)


@pytest.mark.parametrize(("step", "instruction"), [(8, "dwordx4"), (4, "dwordx2"), (1, "short")])
def test_a_store_is_as_wide_as_its_mask_is_uniform(step, instruction):
    x, out = integers(32, 64, dtype=np.float16), np.full((32, 64), 9, np.float16)
    (program := wavec.compile(masked_copy, STEP=step)).launch(x, out, 5, grid=1)
    np.testing.assert_array_equal(
        out, np.where((np.arange(32)[:, None] % 3 != 0) & (np.arange(64) < 5 * step), x, 9)
    )
    assert set(re.findall(r"buffer_store_([a-z0-9]+)", program.binary.asm)) == {instruction}
    assert [remark.kind for remark in program.binary.kernel.remarks] == ["narrow access"] * (step == 1)
