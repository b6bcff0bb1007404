"""Loads and stores of every kind, through views and buffers."""

import numpy as np
import pytest

from tests.e2e.mlir.harness import BUFFER, LDS, build, kernel, launch, run


def numbers(*shape, dtype=np.int32):
    return (np.arange(np.prod(shape)) + 1).astype(dtype).reshape(shape)


@pytest.mark.parametrize("size", [1, 3, 6, 12, 23, 32])
def test_vectors_of_any_size_pass_through_lds_and_leave_their_neighbours(target, size):
    x, out = numbers(64, 33, dtype=np.int8), np.full((64, 40), -1, np.int8)
    staged, vector = f"memref<64x48xi8, {LDS}>", f"vector<{size}xi8>"
    body = f"""
        %v = vector.load %x[%t, %c1] : !x, {vector}
        vector.store %v, %lds[%t, %c0] : {staged}, {vector}
        %mirror = affine.apply affine_map<(t) -> (63 - t)>(%t)
        gpu.barrier
        %w = vector.load %lds[%mirror, %c0] : {staged}, {vector}
        vector.store %w, %out[%t, %c3] : !out, {vector}"""
    run(target, body, attributions=f"workgroup(%lds: {staged})", x=x, out=out)
    np.testing.assert_array_equal(
        out, np.pad(x[::-1, 1 : 1 + size], [(0, 0), (3, 37 - size)], constant_values=-1)
    )


def test_dynamic_sizes_and_strides(target):
    strided = "memref<?x?xf32, strided<[?, ?], offset: ?>>"
    body = f"""
        %rows = memref.dim %x, %c0 : {strided}
        %columns = memref.dim %x, %c1 : {strided}
        %inside = arith.cmpi ult, %t, %columns : index
        scf.for %row = %c0 to %rows step %c1 {{
          scf.if %inside {{
            %v = memref.load %x[%row, %t] : {strided}
            memref.store %v, %out[%row, %t] : memref<?x?xf32>
          }}
        }}"""
    x, out = numbers(90, 20, dtype=np.float32).T[::-3, 5::2], np.zeros((7, 43), np.float32)
    launch(build(kernel(f"%x: {strided}, %out: memref<?x?xf32>", body), target), x, out)
    np.testing.assert_array_equal(out, x)


def test_offsets_past_four_gibibytes():
    size = 2**32 + 64
    x, out = np.zeros(size, np.int8), np.zeros(64, np.int8)  # untouched pages take no memory
    x[:: 2**26] = np.arange(65)
    body = """
        %i = affine.apply affine_map<(t) -> (t * 67108864 + 67108864)>(%t)
        %v = memref.load %x[%i] : !x
        memref.store %v, %out[%t] : !out"""
    run("gfx942", body, x=x, out=out)
    assert list(out) == list(range(1, 65))


VIEWS = {
    "subview": (
        """%v = memref.subview %x[%k, 1, %c3] [1, 4, 16] [1, 2, 1]
            : !x to memref<4x16xi32, strided<[64, 1], offset: ?>>""",
        "memref<4x16xi32, strided<[64, 1], offset: ?>>",
        lambda x: x[2, 1::2, 3:19],
    ),
    "transpose": (
        """%s = memref.subview %x[0, 0, 0] [4, 8, 1] [1, 1, 1] : !x to memref<4x8xi32, strided<[256, 32]>>
        %r = memref.reinterpret_cast %s to offset: [%k], sizes: [16, 4], strides: [7, 1]
            : memref<4x8xi32, strided<[256, 32]>> to memref<16x4xi32, strided<[7, 1], offset: ?>>
        %v = memref.transpose %r (i, j) -> (j, i)
            : memref<16x4xi32, strided<[7, 1], offset: ?>> to memref<4x16xi32, strided<[1, 7], offset: ?>>""",
        "memref<4x16xi32, strided<[1, 7], offset: ?>>",
        lambda x: x.ravel()[2:114].reshape(16, 7)[:, :4].T,
    ),
    "reshape": (
        """%flat = memref.collapse_shape %x [[0], [1, 2]] : !x into memref<4x256xi32>
        %e = memref.expand_shape %flat [[0], [1, 2]] output_shape [4, 16, 16]
            : memref<4x256xi32> into memref<4x16x16xi32>
        %v = memref.subview %e[0, 0, %k] [4, 16, 1] [1, 1, 1]
            : memref<4x16x16xi32> to memref<4x16xi32, strided<[256, 16], offset: ?>>""",
        "memref<4x16xi32, strided<[256, 16], offset: ?>>",
        lambda x: x.reshape(4, 16, 16)[:, :, 2],
    ),
    "metadata": (
        """%s = memref.subview %x[%k, 0, 0] [1, 8, 32] [1, 1, 1]
            : !x to memref<8x32xi32, strided<[32, 1], offset: ?>>
        %base, %offset, %size:2, %stride:2 = memref.extract_strided_metadata %s
            : memref<8x32xi32, strided<[32, 1], offset: ?>> -> memref<i32>, index, index, index, index, index
        %v = memref.reinterpret_cast %base to offset: [%offset], sizes: [4, 16], strides: [%stride#0, 2]
            : memref<i32> to memref<4x16xi32, strided<[?, 2], offset: ?>>""",
        "memref<4x16xi32, strided<[?, 2], offset: ?>>",
        lambda x: x[2, :4, ::2],
    ),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(name):
    view, kind, meaning = VIEWS[name]
    x, out = numbers(4, 8, 32), np.zeros((4, 16), np.int32)
    body = f"""
        %two = memref.load %x[%c0, %c0, %c1] : !x
        %k = arith.index_cast %two : i32 to index
        {view}
        %row, %column = affine.delinearize_index %t into (4, 16) : index, index
        %value = memref.load %v[%row, %column] : {kind}
        memref.store %value, %out[%row, %column] : !out"""
    run("gfx942", body, x=x, out=out)
    np.testing.assert_array_equal(out, meaning(x))


def test_masks_gathers_and_scatters(target):
    x, loaded = numbers(64, 4, dtype=np.int16), np.zeros((64, 4), np.int16)
    stored, scattered = np.zeros_like(x), np.zeros_like(x)
    body = """
        %five = arith.constant 5 : index
        %length = arith.remui %t, %five : index
        %mask = vector.create_mask %length : vector<4xi1>
        %other = arith.constant dense<[-1, -2, -3, -4]> : vector<4xi16>
        %order = arith.constant dense<[3, 0, 2, 1]> : vector<4xi32>
        %v = vector.maskedload %x[%t, %c0], %mask, %other : !x, vector<4xi1>, vector<4xi16> into vector<4xi16>
        vector.store %v, %loaded[%t, %c0] : !loaded, vector<4xi16>
        %w = vector.gather %x[%t, %c0][%order], %mask, %other
            : !x, vector<4xi32>, vector<4xi1>, vector<4xi16> into vector<4xi16>
        vector.maskedstore %stored[%t, %c0], %mask, %w : !stored, vector<4xi1>, vector<4xi16>
        vector.scatter %scattered[%t, %c0][%order], %mask, %v
            : !scattered, vector<4xi32>, vector<4xi1>, vector<4xi16>"""
    run(target, body, x=x, loaded=loaded, stored=stored, scattered=scattered)
    mask, order = np.arange(4) < np.arange(64)[:, None] % 5, [3, 0, 2, 1]
    np.testing.assert_array_equal(loaded, np.where(mask, x, [-1, -2, -3, -4]))
    np.testing.assert_array_equal(stored, np.where(mask, x[:, order], 0))
    np.testing.assert_array_equal(scattered[:, order], np.where(mask, x, 0))


def test_transfers_pad_and_transpose():
    x, out, cut = numbers(65, 3), np.zeros((64, 4, 2), np.int32), np.zeros((64, 3), np.int32)
    body = """
        %padding = arith.constant -1 : i32
        %v = vector.transfer_read %x[%t, %c0], %padding
            {permutation_map = affine_map<(i, j) -> (j, i)>, in_bounds = [false, true]} : !x, vector<4x2xi32>
        vector.store %v, %out[%t, %c0, %c0] : !out, vector<4x2xi32>
        %w = vector.transfer_read %x[%t, %c0], %padding : !x, vector<4xi32>
        vector.transfer_write %w, %cut[%t, %c1] : vector<4xi32>, !cut"""
    run("gfx90a", body, x=x, out=out, cut=cut)
    padded = np.pad(x, [(0, 0), (0, 1)], constant_values=-1)
    np.testing.assert_array_equal(out, np.stack([padded[:-1], padded[1:]], axis=-1))
    np.testing.assert_array_equal(cut, np.pad(x[:-1, :2], [(0, 0), (1, 0)]))


@pytest.mark.parametrize("rule", ["silicon", "manual"])
@pytest.mark.parametrize("valid", [100, 1200])
def test_five_swizzled_buffers_under_both_bounds_rules(target, rule, valid):
    """With 100 elements, the uniform part of the index takes some lanes out of bounds."""
    plain, fat = "memref<1200xi32>", f"memref<1200xi32, {BUFFER}>"
    body = f"%bytes = arith.constant {4 * valid} : i64\n%stride = arith.constant 64 : i14\n"
    for name in "abcde":
        body += f"%{name}_buffer = amdgpu.fat_raw_buffer_cast %{name} validBytes(%bytes)"
        body += f" cacheSwizzleStride(%stride) resetOffset : {plain} to {fat}\n"
    body += f"""
        %turns = arith.constant 18 : index
        scf.for %turn = %c0 to %turns step %c1 {{
          %i = affine.apply affine_map<(t, turn) -> (t + turn * 64 + 3)>(%t, %turn)
          {"".join(f"%{name}_value = memref.load %{name}_buffer[%i] : {fat} " for name in "abcd")}
          %ab = arith.addi %a_value, %b_value : i32
          %cd = arith.addi %c_value, %d_value : i32
          %sum = arith.addi %ab, %cd : i32
          memref.store %sum, %e_buffer[%i] : {fat}
        }}"""
    x, out = numbers(1200), np.zeros(1200, np.int32)
    compiled = build(kernel(", ".join(f"%{name}: {plain}" for name in "abcde"), body), target)
    launch(compiled, x, 10 * x, 100 * x, 1000 * x, out, buffer_bounds=rule)
    np.testing.assert_array_equal(out, np.where((x > 3) & (x <= min(valid, 1155)), 1111 * x, 0))


def test_raw_buffer_accesses(target):
    x, out = numbers(100), np.full(130, -1, np.int32)
    body = """
        %i = arith.index_cast %t : index to i32
        %twice = arith.addi %i, %i : i32
        %four = arith.constant 4 : i32
        %v = amdgpu.raw_buffer_load boundsCheck(true) %x[%twice] indexOffset(2) : !x, i32 -> vector<2xi32>
        amdgpu.raw_buffer_store boundsCheck(true) %v -> %out[%twice] sgprOffset(%four)
            : vector<2xi32> -> !out, i32"""
    run(target, body, x=x, out=out)
    assert list(out) == [-1] * 4 + list(range(3, 101)) + [0] * 28


@pytest.mark.parametrize("through_buffer", [False, True])
@pytest.mark.parametrize(("target", "count"), [("gfx90a", 1), ("gfx942", 1), ("gfx950", 4)])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_loads_straight_into_two_lds_arrays(target, count, through_buffer, asynchronous):
    x, out = numbers(3, 128, count), np.zeros((2, 128, count), np.int32)
    source = f"memref<3x128x{count}xi32, {BUFFER}>" if through_buffer else "!x"
    staged, vector = f"memref<128x{count}xi32, {LDS}>", f"vector<{count}xi32>"
    gather = f"amdgpu.gather_to_lds {'async' * asynchronous} {'%buffer' if through_buffer else '%x'}"
    body = f"""
        %buffer = amdgpu.fat_raw_buffer_cast %x : !x to memref<3x128x{count}xi32, {BUFFER}>
        %first = affine.apply affine_map<(t) -> (t floordiv 64 * 64)>(%t)
        %mirror = affine.apply affine_map<(t) -> (127 - t)>(%t)
        {gather}[%c1, %t, %c0], %p[%first, %c0] : {vector}, {source}, {staged}
        {gather}[%c2, %mirror, %c0], %q[%first, %c0] : {vector}, {source}, {staged}
        {"rocdl.asyncmark rocdl.wait.asyncmark 0" * asynchronous}
        amdgpu.lds_barrier
        %v = vector.load %p[%mirror, %c0] : {staged}, {vector}
        %w = vector.load %q[%mirror, %c0] : {staged}, {vector}
        vector.store %v, %out[%c0, %t, %c0] : !out, {vector}
        vector.store %w, %out[%c1, %t, %c0] : !out, {vector}"""
    run(target, body, block=(128, 1, 1), attributions=f"workgroup(%p: {staged}, %q: {staged})", x=x, out=out)
    np.testing.assert_array_equal(out, [x[1, ::-1], x[2]])


def test_transposing_load():
    x, out, staged = numbers(64, 4, dtype=np.int16), np.zeros((64, 4), np.int16), f"memref<64x4xi16, {LDS}>"
    body = f"""
        %lds = memref.alloc() : {staged}
        %v = vector.load %x[%t, %c0] : !x, vector<4xi16>
        vector.store %v, %lds[%t, %c0] : {staged}, vector<4xi16>
        %w = amdgpu.transpose_load %lds[%t, %c0] : {staged} -> vector<4xi16>
        vector.store %w, %out[%t, %c0] : !out, vector<4xi16>"""
    run("gfx950", body, x=x, out=out)
    np.testing.assert_array_equal(out.reshape(4, 16, 4), x.reshape(4, 4, 16).transpose(0, 2, 1))


def test_dynamic_lds_lies_past_the_static(target):
    static, dynamic = f"memref<64xi32, {LDS}>", f"memref<?xi8, {LDS}>"
    body = f"""
        %bytes = gpu.dynamic_shared_memory : {dynamic}
        %more = memref.view %bytes[%c0][] : {dynamic} to {static}
        %i = arith.index_cast %t : index to i32
        %square = arith.muli %i, %i : i32
        memref.store %i, %lds[%t] : {static}
        memref.store %square, %more[%t] : {static}
        %v = memref.load %lds[%t] : {static}
        %w = memref.load %more[%t] : {static}
        %sum = arith.addi %v, %w : i32
        memref.store %sum, %out[%t] : memref<64xi32>"""
    out, text = (
        np.zeros(64, np.int32),
        kernel("%out: memref<64xi32>", body, attributions=f"workgroup(%lds: {static})"),
    )
    launch(build(text, target), out, lds_bytes=256)
    assert list(out) == [i * i + i for i in range(64)]


def test_a_hundred_arguments_of_mixed_sizes(target):
    kinds = ["i8", "i64", "i16", "i32"] * 25
    body = "%total0 = arith.index_cast %t : index to i64\n"
    for at, kind in enumerate(kinds):
        body += f"%i{at} = arith.index_cast %a{at} : {kind} to index\n"
        body += f"%w{at} = arith.index_cast %i{at} : index to i64\n"
        body += f"%scaled{at} = arith.muli %w{at}, %w{at} : i64\n"
        body += f"%total{at + 1} = arith.addi %total{at}, %scaled{at} : i64\n"
    body += "memref.store %total100, %out[%t] : memref<64xi64>"
    arguments, out = ", ".join(f"%a{at}: {kind}" for at, kind in enumerate(kinds)), np.zeros(64, np.int64)
    launch(build(kernel(f"{arguments}, %out: memref<64xi64>", body), target), *range(-50, 50), out)
    np.testing.assert_array_equal(out, sum(n * n for n in range(-50, 50)) + np.arange(64))


@pytest.mark.parametrize("size", [1, 2, 12, 16, 31])
def test_buffer_accesses_of_any_size(size):
    x, out, fat = numbers(40, 32, dtype=np.int8), np.full((64, 32), -1, np.int8), f"x32xi8, {BUFFER}>"
    body = f"""
        %from = amdgpu.fat_raw_buffer_cast %x : !x to memref<40{fat}
        %to = amdgpu.fat_raw_buffer_cast %out : !out to memref<64{fat}
        %v = vector.load %from[%t, %c0] : memref<40{fat}, vector<{size}xi8>
        vector.store %v, %to[%t, %c0] : memref<64{fat}, vector<{size}xi8>"""
    run("gfx90a", body, x=x, out=out)
    np.testing.assert_array_equal(out[:, :size], np.pad(x[:, :size], [(0, 24), (0, 0)]))
    assert (out[:, size:] == -1).all()


@pytest.mark.parametrize(("target", "size", "slot"), [("gfx90a", 1, 4), ("gfx942", 2, 4), ("gfx950", 12, 16)])
def test_odd_sizes_are_padded_on_their_way_into_lds(target, size, slot):
    x, out = numbers(64, size, dtype=np.int8), np.zeros((64, size), np.int8)
    staged, vector = f"memref<64x{slot}xi8, {LDS}>", f"vector<{size}xi8>"
    body = f"""
        amdgpu.gather_to_lds %x[%t, %c0], %lds[%c0, %c0] : {vector}, !x, {staged}
        %v = vector.load %lds[%t, %c0] : {staged}, {vector}
        vector.store %v, %out[%t, %c0] : !out, {vector}"""
    run(target, body, attributions=f"workgroup(%lds: {staged})", x=x, out=out)
    np.testing.assert_array_equal(out, x)


def test_a_memref_packs_four_bit_elements():
    x, out = numbers(256, dtype=np.int8), np.zeros((64, 4), np.int8)
    body = """
        %nibbles = memref.view %x[%c0][] : !x to memref<64x8xi4>
        %v = vector.load %nibbles[%t, %c2] : memref<64x8xi4>, vector<4xi4>
        %wide = arith.extui %v : vector<4xi4> to vector<4xi8>
        vector.store %wide, %out[%t, %c0] : !out, vector<4xi8>"""
    run("gfx942", body, x=x, out=out)
    np.testing.assert_array_equal(out, np.stack([x & 15, x >> 4 & 15], axis=-1).reshape(64, 8)[:, 2:6])


def test_negative_strides(target):
    flipped = "memref<64x16xi32, strided<[-16, -1], offset: 1023>>"
    body = f"""
        %back = memref.reinterpret_cast %x to offset: [1023], sizes: [64, 16], strides: [-16, -1]
            : !x to {flipped}
        %v = memref.load %back[%t, %c3] : {flipped}
        memref.store %v, %out[%t] : !out"""
    x, out = numbers(64, 16), np.zeros(64, np.int32)
    run(target, body, x=x, out=out)
    np.testing.assert_array_equal(out, x[::-1, -4])


def test_direct_loads_into_lds_arrays_that_swap_in_a_loop(target):
    shared = f"memref<64xi32, {LDS}>"
    body = f"""
        %turns = arith.constant 7 : index
        %zero = arith.constant 0 : i32
        amdgpu.gather_to_lds %x[%t, %c0], %a[%c0] : i32, !x, {shared}
        %r:3 = scf.for %i = %c1 to %turns step %c1
            iter_args(%full = %a, %empty = %b, %sum = %zero) -> ({shared}, {shared}, i32) {{
          gpu.barrier
          amdgpu.gather_to_lds %x[%t, %i], %empty[%c0] : i32, !x, {shared}
          %other = arith.xori %t, %i : index
          %v = memref.load %full[%other] : {shared}
          %next = arith.addi %sum, %v : i32
          scf.yield %empty, %full, %next : {shared}, {shared}, i32
        }}
        memref.store %r#2, %out[%t] : !out"""
    x, out = numbers(64, 8) ** 2, np.zeros(64, np.int32)
    run(target, body, attributions=f"workgroup(%a: {shared}, %b: {shared})", x=x, out=out)
    np.testing.assert_array_equal(out, sum(x[np.arange(64) ^ turn, turn - 1] for turn in range(1, 7)))
