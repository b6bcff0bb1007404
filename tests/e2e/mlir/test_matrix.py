"""Every matrix instruction, chosen from its shape and its element types."""

import ml_dtypes
import numpy as np
import pytest

from tests.e2e.mlir.harness import DTYPES, name_of, run
from tests.tolerances import mma_error

FNUZ, OCP = ("f8E4M3FNUZ", "f8E5M2FNUZ"), ("f8E4M3FN", "f8E5M2")
_COMMON = [("f32", "f32", 4), ("f16", "f16", 16), ("bf16", "bf16", 16)]
# The types of A and B, and K for 16 × 16. It is half that for 32 × 32.
SHAPES = {
    "gfx90a": [*_COMMON, ("i8", "i8", 16)],
    "gfx942": [*_COMMON, ("i8", "i8", 32), *((a, b, 32) for a in FNUZ for b in FNUZ)],
    "gfx950": [("f16", "f16", 32), ("bf16", "bf16", 32), ("i8", "i8", 64), (*OCP, 32), (*OCP, 128)],
}
MX_FORMATS = {
    "f4E2M1FN": (ml_dtypes.float4_e2m1fn, 4),
    "f6E2M3FN": (ml_dtypes.float6_e2m3fn, 6),
    "f6E3M2FN": (ml_dtypes.float6_e3m2fn, 6),
    "f8E4M3FN": (ml_dtypes.float8_e4m3fn, 8),
    "f8E5M2": (ml_dtypes.float8_e5m2, 8),
}


def by_lane(matrix):
    """Lane l holds a run of row l % size."""
    size = len(matrix)
    return matrix.reshape(size, 64 // size, -1).transpose(1, 0, 2).reshape(64, -1).copy()


def accumulator(matrix):
    """Lane l holds runs of four in column l % size."""
    size = len(matrix)
    return matrix.reshape(-1, 64 // size, 4, size).transpose(1, 3, 0, 2).reshape(64, -1).copy()


def assert_sums(found, a, b, addend, error):
    """`error` is zero on the emulator."""
    allowed = error * accumulator(abs(a) @ abs(b).T + abs(addend))
    assert (abs(found - accumulator(a @ b.T + addend)) <= allowed).all()


def load(name, array):
    if array.shape[1] == 1:
        return f"%{name}_value = memref.load %{name}[%t, %c0] : !{name}\n", name_of(array)
    kind = f"vector<{array.shape[1]}x{name_of(array)}>"
    return f"%{name}_value = vector.load %{name}[%t, %c0] : !{name}, {kind}\n", kind


@pytest.mark.parametrize("size", [16, 32])
@pytest.mark.parametrize(
    ("target", "first", "second", "k"), [(name, *row) for name in SHAPES for row in SHAPES[name]]
)
def test_mfma(target, first, second, k, size):
    k, rng = k * 16 // size, np.random.default_rng(0)
    a, b, c = (
        rng.integers(-4, 5, (size, k)),
        rng.integers(-4, 5, (size, k)),
        rng.integers(-99, 99, (size, size)),
    )
    arrays = {"a": by_lane(a).astype(DTYPES[first]), "b": by_lane(b).astype(DTYPES[second])}
    arrays["c"] = accumulator(c).astype(np.int32 if first == "i8" else np.float32)
    lines, kinds = zip(*map(load, arrays, arrays.values()), strict=True)
    body = f"""{"".join(lines)}
        %d = amdgpu.mfma {size}x{size}x{k} %a_value * %b_value + %c_value : {", ".join(kinds)}
        vector.store %d, %c[%t, %c0] : !c, {kinds[2]}"""
    run(target, body, **arrays)
    assert_sums(arrays["c"], a, b, c, mma_error(target, first, second))


def mx_bytes(matrix, kind):
    dtype, bits = MX_FORMATS[kind]
    codes = matrix.astype(dtype).view(np.uint8)
    codes = np.hstack([by_lane(half) for half in np.hsplit(codes, 2)]) if bits == 8 else by_lane(codes)
    code_bits = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(code_bits.reshape(64, -1), axis=1, bitorder="little").view(np.int8)


@pytest.mark.parametrize("second", MX_FORMATS)
@pytest.mark.parametrize("first", MX_FORMATS)
def test_scaled_mfma_takes_formats_from_types_and_picks_scale_bytes(first, second):
    picks = [list(MX_FORMATS).index(kind) % 4 for kind in (first, second)]
    size, rng = 32 if sum(picks) % 2 else 16, np.random.default_rng(0)
    k = 2048 // size
    a, b = rng.integers(-4, 5, (2, size, k))
    exponents = rng.integers(-2, 3, (2, size, k // 32, 4))
    arrays = {
        "a": mx_bytes(a, first),
        "b": mx_bytes(b, second),
        "c": accumulator(np.ones((size, size), np.float32)),
    }
    for name, scales in zip("xy", exponents, strict=True):
        arrays[name] = by_lane(scales + 127).astype(np.uint8).view(DTYPES["f8E8M0FNU"])
    lines, kinds = zip(*map(load, arrays, arrays.values()), strict=True)
    body = f"""{"".join(lines)}
        %p = vector.bitcast %a_value : {kinds[0]} to vector<32x{first}>
        %q = vector.bitcast %b_value : {kinds[1]} to vector<32x{second}>
        %d = amdgpu.scaled_mfma {size}x{size}x{k} (%x_value[{picks[0]}] * %p)
            * (%y_value[{picks[1]}] * %q) + %c_value
            : {kinds[3]}, vector<32x{first}>, {kinds[4]}, vector<32x{second}>, {kinds[2]}
        vector.store %d, %c[%t, %c0] : !c, {kinds[2]}"""
    run("gfx950", body, **arrays)
    a, b = (
        x * 2.0 ** scales[..., pick].repeat(32, axis=1)
        for x, scales, pick in zip((a, b), exponents, picks, strict=True)
    )
    assert_sums(arrays["c"], a, b, 1, mma_error("gfx950", first, second))
