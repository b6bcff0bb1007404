"""Ops that rearrange vectors, for each size of element."""

import numpy as np
import pytest

from tests.e2e.mlir.harness import DTYPES, run

# The op on `%v`, a vector<2x4xE> (`V`), its result's shape, and its meaning for all 64 threads.
OPS = [
    ("vector.transpose %v, [1, 0] : V to R", "4x2", lambda v: v.transpose(0, 2, 1)),
    ("vector.shuffle %v, %v [1, 2, 1] : V, V", "3x4", lambda v: v[:, [1, 0, 1]]),
    (
        "vector.shuffle %row, %row [3, 4, 6, 1, 0] : vector<4xE>, vector<4xE>",
        "5",
        lambda v: v[:, 1, [3, 0, 2, 1, 0]],
    ),
    ("vector.broadcast %row : vector<4xE> to R", "3x4", lambda v: v[:, [1, 1, 1]]),
    ("vector.extract %v[%parity] : R from V", "4", lambda v: v[np.arange(64), np.arange(64) % 2]),
    (
        "vector.extract_strided_slice %v offsets = [0, 1], sizes = [2, 2], strides = [1, 1] : V to R",
        "2x2",
        lambda v: v[:, :, 1:3],
    ),
    (
        "vector.insert_strided_slice %even, %v offsets = [0, 1], strides = [1] : vector<2xE> into V",
        "2x4",
        lambda v: v.reshape(64, 8)[:, [0, 4, 6, 3, 4, 5, 6, 7]],
    ),
    (
        "vector.insert %last, %v[0, 1] : E into V",
        "2x4",
        lambda v: v.reshape(64, 8)[:, [0, 7, 2, 3, 4, 5, 6, 7]],
    ),
    (
        "vector.insert %last, %row[%parity] : E into R",
        "4",
        lambda v: np.where(np.arange(4) == np.arange(64)[:, None] % 2, v[:, 1, 3:], v[:, 1]),
    ),
    ("vector.interleave %odd, %even : vector<2xE> -> R", "4", lambda v: v[:, 1, [1, 0, 3, 2]]),
    ("vector.multi_reduction <add>, %v, %row [0] : V to R", "4", lambda v: v.sum(axis=1) + v[:, 1]),
    ("vector.multi_reduction <mul>, %v, %odd [1] : V to R", "2", lambda v: v.prod(axis=2) * v[:, 1, 1::2]),
]


@pytest.mark.parametrize("kind", ["i8", "i16", "f32", "i64"])
def test_rearranging(kind):
    x = np.random.default_rng(0).integers(-20, 20, (64, 2, 4)).astype(DTYPES[kind])
    arrays = {
        f"out{at}": np.zeros_like(meaning(x), x.dtype, order="C").reshape(64, -1)
        for at, (*_, meaning) in enumerate(OPS)
    }
    body = """
        %v = vector.load %x[%t, %c0, %c0] : !x, V
        %row = vector.extract %v[1] : vector<4xE> from V
        %last = vector.extract %row[3] : E from vector<4xE>
        %even, %odd = vector.deinterleave %row : vector<4xE> -> vector<2xE>
        %parity = arith.andi %t, %c1 : index"""
    for at, (text, shape, _) in enumerate(OPS):
        flat = f"vector<{arrays[f'out{at}'].shape[1]}xE>"
        body += f"""
            %r{at} = {text}
            %flat{at} = vector.shape_cast %r{at} : R to {flat}
            vector.store %flat{at}, %out{at}[%t, %c0] : !out{at}, {flat}""".replace("R", f"vector<{shape}xE>")
    run("gfx942", body.replace("V", "vector<2x4xE>").replace("E", kind), x=x, **arrays)
    for (text, _, meaning), found in zip(OPS, arrays.values(), strict=True):
        np.testing.assert_array_equal(found, meaning(x).astype(x.dtype).reshape(64, -1), text)


@pytest.mark.parametrize("count", [3, 120])  # MLIR prints long constants in hexadecimal
@pytest.mark.parametrize("kind", ["i8", "i64", "f16", "bf16", "f32", "f64", "f8E4M3FNUZ", "f8E5M2"])
def test_constants(kind, count):
    values = (np.random.default_rng(0).normal(size=count) * 30).astype(DTYPES[kind])
    out, listed = (
        np.zeros_like(values),
        ", ".join(str(x) if kind[0] == "i" else f"{float(x):.17e}" for x in values),
    )
    body = f"""
        %v = arith.constant dense<[{listed}]> : vector<{count}x{kind}>
        vector.store %v, %out[%c0] : !out, vector<{count}x{kind}>"""
    run("gfx90a", body, block=(1, 1, 1), out=out)
    assert out.tobytes() == values.tobytes()


def test_masks_are_packed_by_bitcasts():
    out = np.zeros((64, 2), np.int8)
    body = """
        %steps = vector.step : vector<8xindex>
        %limit = vector.broadcast %t : index to vector<8xindex>
        %below = arith.cmpi ult, %steps, %limit : vector<8xindex>
        %first = vector.constant_mask [6] : vector<8xi1>
        %both = arith.andi %below, %first : vector<8xi1>
        %byte = vector.bitcast %both : vector<8xi1> to vector<1xi8>
        vector.store %byte, %out[%t, %c0] : !out, vector<1xi8>
        %all = vector.reduction <and>, %below : vector<8xi1> into i1
        %flag = arith.extsi %all : i1 to i8
        memref.store %flag, %out[%t, %c1] : !out"""
    run("gfx950", body, out=out)
    assert out.tolist() == [[(1 << min(t, 6)) - 1, -(t >= 8)] for t in range(64)]


def test_a_long_constant_mask():
    flags, out = np.arange(104) % 3 == 0, np.zeros(13, np.int8)
    body = f"""
        %v = arith.constant dense<{str(flags.tolist()).lower()}> : vector<104xi1>
        %bytes = vector.bitcast %v : vector<104xi1> to vector<13xi8>
        vector.store %bytes, %out[%c0] : !out, vector<13xi8>"""
    run("gfx90a", body, block=(1, 1, 1), out=out)
    assert out.tobytes() == np.packbits(flags, bitorder="little").tobytes()
