"""MFMAs on small integers, whose products are exact, placed by the layout formulas of the CDNA4 manual."""

import re
from functools import cache
from itertools import product

import ml_dtypes
import numpy as np
import pytest

from tests.unit.emulator.machine import build, run

SMALL_FORMATS = (
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float6_e2m3fn,
    ml_dtypes.float6_e3m2fn,
    ml_dtypes.float4_e2m1fn,
)
DTYPES = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
DTYPES |= {"i32": np.int32, "i8": np.int8, "fp8": SMALL_FORMATS[0], "bf8": SMALL_FORMATS[1]}
FNUZ = {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}
BYTE_FLOATS = [f"f32_{shape}_{a}_{b}" for shape, a, b in product(("16x16x32", "32x32x16"), FNUZ, FNUZ)]
# After `v_mfma_`. On gfx90a the number of blocks, which its names leave out, follows a colon.
OPCODES = {
    "gfx90a": "f32_16x16x4f32 f32_32x32x2f32 f32_16x16x16f16 f32_32x32x8f16 f32_16x16x16bf16_1k "
    "f32_32x32x8bf16_1k f32_16x16x8bf16 i32_16x16x16i8 i32_32x32x8i8 f32_32x32x1f32:2 f32_4x4x4f16:16 "
    "f32_16x16x2bf16:4 f64_16x16x4f64 f64_4x4x4f64:4",
    "gfx942": "f32_16x16x4_f32 f32_32x32x2_f32 f32_16x16x16_f16 f32_32x32x8_f16 f32_16x16x16_bf16 "
    "f32_32x32x8_bf16 i32_16x16x32_i8 i32_32x32x16_i8 f32_16x16x1_4b_f32 f32_32x32x4_2b_f16 "
    f"f32_4x4x4_16b_bf16 i32_16x16x4_4b_i8 f64_16x16x4_f64 f64_4x4x4_4b_f64 {' '.join(BYTE_FLOATS)}",
    "gfx950": "f32_16x16x32_f16 f32_32x32x16_f16 f32_16x16x32_bf16 f32_32x32x16_bf16 i32_16x16x64_i8 "
    f"i32_32x32x32_i8 {' '.join(BYTE_FLOATS)}",
}
DENSE = [(target, name) for target, names in OPCODES.items() for name in names.split()]
SCALED = [(size, *formats) for size in (16, 32) for formats in ((0, 1), (2, 3), (4, 4), (0, 4), (3, 1))]
A, B, SCALES, C = 0, 8, 16, 32  # registers


def registers_of(first, items):
    """Packs items[lane, item], little-endian and densely."""
    size = ml_dtypes.finfo(items.dtype).bits if items.dtype in SMALL_FORMATS else 8 * items.itemsize
    bits = np.unpackbits(items.view(np.uint8).reshape(*items.shape, -1), axis=2, bitorder="little")
    dwords = np.packbits(bits[..., :size].reshape(64, -1), axis=1, bitorder="little").view(np.uint32)
    return dict(enumerate(dwords.T, first))


def operand(matrix, dtype):
    """Of matrix[block, row, k]."""
    blocks, size, depth = matrix.shape
    held = depth * size * blocks // 64
    b, i, k = np.indices(matrix.shape)
    group, item = k // held, k % held
    if held == 32 and dtype in SMALL_FORMATS[:2]:
        group, item = k % (depth // 2) // 16, k // (depth // 2) * 16 + k % 16
    items = np.zeros((64, held), dtype)
    items[i + size * (b + blocks * group), item] = matrix
    return items


def accumulator(matrix, dtype):
    blocks, size, _ = matrix.shape
    height = 1 if dtype == np.float64 else 4
    blocks_per_item = -(-64 // (size * size // height))
    rows_per_item = 64 // blocks_per_item // size
    groups = size // (height * rows_per_item)
    b, i, j = np.indices(matrix.shape)
    item = i % height + height * (i // (height * rows_per_item) + groups * (b // blocks_per_item))
    items = np.zeros((64, blocks * size * size // 64), dtype)
    lane = j + size * (i // height % rows_per_item + rows_per_item * (b % blocks_per_item))
    if (height, size) == (1, 4):  # here AMD's matrix instruction calculator differs from the formula
        lane = 16 * i + 4 * b + j
    items[lane, item] = matrix
    return items


def span(registers):
    return f"v[{min(registers)}:{max(registers)}]"


class Problem:
    def __init__(self, opcode, shape, dtypes, modifiers=""):
        blocks, size, depth = shape
        random = np.random.default_rng(size * depth)
        self.a, self.b = random.integers(-4, 5, (2, *shape)).astype(np.float64)
        self.c, self.result_dtype = random.integers(-99, 99, (blocks, size, size)), dtypes[2]
        a, b = registers_of(A, operand(self.a, dtypes[0])), registers_of(B, operand(self.b, dtypes[1]))
        c = registers_of(C, accumulator(self.c, dtypes[2]))
        self.registers = a | b | c
        # The lanes that are off take part too.
        self.body = f"s_mov_b64 exec, 1; {opcode} {span(c)}, {span(a)}, {span(b)}, {span(c)}{modifiers}"

    def check(self, kernel, a, b, more=None):
        found = run(kernel, v=self.registers | (more or {})).v
        expected = registers_of(C, accumulator(self.c + a @ b.swapaxes(1, 2), self.result_dtype))
        np.testing.assert_array_equal(found[list(expected)], list(expected.values()))


def dense(target, name, modifiers=""):
    fields = re.fullmatch(r"(\w\d\d)_(\d+)x\d+x(\d+)_?(?:(\d+)b_)?(\w+?)(?:_1k)?(?::(\d+))?", name).groups()
    result, size, depth, blocks, formats, old_blocks = fields
    dtypes, formats = DTYPES | (FNUZ if target == "gfx942" else {}), formats.split("_")
    shape = int(blocks or old_blocks or 1), int(size), int(depth)
    opcode = f"v_mfma_{name.partition(':')[0]}"
    return Problem(opcode, shape, [dtypes[kind] for kind in (formats[0], formats[-1], result)], modifiers)


def scaled(size, a_format, b_format):
    depth = 2048 // size
    controls = f", v{SCALES}, v{SCALES + 1} op_sel:[1,0,0] op_sel_hi:[0,1,0] cbsz:{a_format} blgp:{b_format}"
    dtypes = SMALL_FORMATS[a_format], SMALL_FORMATS[b_format], np.float32
    return Problem(f"v_mfma_scale_f32_{size}x{size}x{depth}_f8f6f4", (1, size, depth), dtypes, controls)


@cache
def kernels(target):
    bodies = [dense(target, name).body for name in OPCODES[target].split()]
    bodies += [scaled(*case).body for case in SCALED if target == "gfx950"]
    return dict(zip(bodies, build(bodies, target), strict=True))


@pytest.mark.parametrize(("target", "name"), DENSE)
def test_dense(target, name):
    problem = dense(target, name)
    problem.check(kernels(target)[problem.body], problem.a, problem.b)


@pytest.mark.parametrize(("size", "a_format", "b_format"), SCALED)
def test_scaled(size, a_format, b_format):
    problem = scaled(size, a_format, b_format)
    codes = np.random.default_rng(1).integers(126, 130, (2, 64 // size, size))  # by side, block of k, row
    a_scale, b_scale = np.repeat(2.0 ** (codes.swapaxes(1, 2) - 127), 32, axis=2)
    scales = {SCALES: codes[0].ravel() << 8 | 0xFFFF00FF, SCALES + 1: codes[1].ravel() << 16 | 0xFF00FFFF}
    problem.check(kernels("gfx950")[problem.body], problem.a * a_scale, problem.b * b_scale, scales)


@pytest.mark.parametrize("size", [16, 32])
def test_every_fp4_code_with_scales_near_and_far(size):
    problem, random = scaled(size, 4, 4), np.random.default_rng(2)
    a, b = random.integers(0, 16, (2, *problem.a.shape), np.uint8).view(SMALL_FORMATS[4])
    a[0, 0], b[0, 0], a[0, 1] = 6, 6, -6  # the largest sums
    registers = registers_of(A, operand(a, a.dtype)) | registers_of(B, operand(b, b.dtype))
    for a_code, b_code in (127, 128), (78, 176), (1, 254), (250, 0):
        scales = {SCALES: a_code << 8, SCALES + 1: b_code << 16}
        scaled_a = a.astype(np.float64) * 2.0 ** (a_code + b_code - 254)
        problem.check(kernels("gfx950")[problem.body], scaled_a, b.astype(np.float64), registers | scales)
    outcome = run(kernels("gfx950")[problem.body], v=problem.registers | {SCALES: 0xFF00, SCALES + 1: 0})
    assert np.isnan(outcome.v[C].copy().view(np.float32)).all()


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("gfx942", "f32_16x16x32_f16"),
        ("gfx942", "i32_32x32x32_i8"),
        ("gfx950", "f32_32x32x32_bf16"),
        ("gfx950", "f32_16x16x128_fp8_fp8"),
    ],
)
def test_sparse(target, name):
    problem, dtype = dense(target, name), DTYPES[name.rpartition("_")[2]]
    random, (_, size, depth) = np.random.default_rng(3), problem.a.shape
    places = np.sort(np.argsort(random.random((size, depth // 4, 4)))[..., :2])
    kept, a = random.integers(-4, 5, places.shape), np.zeros((size, depth // 4, 4))
    np.put_along_axis(a, places, kept, 2)
    fields = operand(places.reshape(1, size, -1), np.uint32)
    packed = registers_of(A, operand(kept.reshape(1, size, -1), dtype))
    # A B of 8 registers has the first half of k in the first 4.
    halves = np.split(problem.b, len(packed) // 2, axis=2)
    b = registers_of(B, np.hstack([operand(half, dtype) for half in halves]))
    index_set = int(fields.shape[1] < 16)
    indices = (fields << 2 * (np.arange(fields.shape[1]) + index_set * fields.shape[1])).sum(1)
    result = problem.body.split()[4]
    body = f"v_smfmac_{name} {result} {span(packed)}, {span(b)}, v{SCALES} abid:{index_set}"
    problem.check(
        *build([body], target), a.reshape(1, size, depth), problem.b, packed | b | {SCALES: indices}
    )


def test_broadcasts():
    problem = dense("gfx942", "f32_16x16x1_4b_f32", " cbsz:1 abid:1 blgp:3")
    problem.check(*build([problem.body], "gfx942"), problem.a[[1, 1, 3, 3]], problem.b[[1, 2, 3, 0]])


@pytest.mark.parametrize(
    ("target", "opcode", "expected"),
    [("gfx90a", "v_mfma_f32_16x16x16f16", 0), ("gfx942", "v_mfma_f32_16x16x16_f16", 4 * 2.0**-10)],
)
def test_only_gfx90a_flushes_denormal_halves(target, opcode, expected):
    tiny, large = (np.float16(x).view(np.uint16) for x in (2.0**-20, 1024))
    outcome = run(*build([f"{opcode} v[4:7], v[0:1], v[2:3], 0"], target), v={0: tiny, 2: large})
    assert (outcome.v[4:8].view(np.float32) == expected).all()


def worked_opcodes():
    problems = [dense(*case) for case in DENSE] + [scaled(*case) for case in SCALED]
    return {problem.body.split(";")[1].split()[0] for problem in problems}
