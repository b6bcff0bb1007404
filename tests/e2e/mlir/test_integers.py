"""Integer ops at every width, on the vector unit and on the scalar one, at the edges of their ranges."""

import numpy as np
import pytest

from tests.e2e.mlir.harness import DTYPES, elementwise
from tests.random_mlir.arithmetic import BIT_COUNTS, DIVISIONS, INTEGER_OPS, RELATIONS, SHIFTS

pytestmark = [
    pytest.mark.parametrize("kind", ["i8", "i16", "i32", "i64"]),
    pytest.mark.parametrize(("target", "uniform"), [("gfx90a", False), ("gfx950", True)]),
]


def operands(kind):
    """Every pair of some edge values and some random ones."""
    dtype, rng = np.dtype(DTYPES[kind]), np.random.default_rng(0)
    info = np.iinfo(dtype)
    edges = [0, 1, -1, 3, -7, info.max, info.min, info.min + 1, info.max >> 4 * dtype.itemsize - 1]
    values = np.array(
        [*edges, *(rng.integers(info.min, info.max, 9) >> rng.integers(0, info.bits, 9))], dtype
    )
    return np.repeat(values, len(values)), np.tile(values, len(values))


def unsigned(array):
    return array.view(f"u{array.itemsize}")


def check(target, uniform, kind, meanings, *inputs):
    results = elementwise(target, dict.fromkeys(meanings, kind), *inputs, uniform=uniform)
    for (text, meaning), found in zip(meanings.items(), results, strict=True):
        np.testing.assert_array_equal(found, meaning(*map(unsigned, inputs)).astype(found.dtype), text)


def binary(table):
    return {f"arith.{name} %a, %b : T": meaning for name, meaning in table.items()}


def test_arithmetic(target, uniform, kind):
    unary = {
        f"{name} %a : T": lambda a, _, meaning=meaning: meaning(a) for name, meaning in BIT_COUNTS.items()
    }
    check(target, uniform, kind, binary(INTEGER_OPS) | unary, *operands(kind))


def test_shifts(target, uniform, kind):
    a, b = operands(kind)
    check(target, uniform, kind, binary(SHIFTS), a, b % (8 * b.itemsize))


def test_division(target, uniform, kind):
    a, b = operands(kind)
    defined = (b != 0) & ((b != -1) | (a != np.iinfo(a.dtype).min))
    check(target, uniform, kind, binary(DIVISIONS), a[defined], b[defined])


def test_division_by_constants(target, uniform, kind):
    a = np.unique(operands(kind)[0])
    meanings = {
        f"%r_by = arith.constant {divisor} : T\n%r = arith.{name} %a, %r_by : T": (
            lambda a, name=name, divisor=divisor: DIVISIONS[name](a, np.full(len(a), divisor).astype(a.dtype))
        )
        for name in ("divui", "remsi", "floordivsi")
        for divisor in (7, 8, 100, -3)
    }
    check(target, uniform, kind, meanings, a)


def test_comparisons(target, uniform, kind):
    a, b = operands(kind)
    predicates = ["eq", "ne", *(sign + relation for sign in "su" for relation in ("lt", "le", "gt", "ge"))]
    results = elementwise(
        target, {f"arith.cmpi {name}, %a, %b : T": "i1" for name in predicates}, a, b, uniform=uniform
    )
    for name, found in zip(predicates, results, strict=True):
        sides = (a, b) if name[0] == "s" else (unsigned(a), unsigned(b))
        np.testing.assert_array_equal(found, RELATIONS[name[-2:]](*sides), name)


def test_extended_results(target, uniform, kind):
    a, b = operands(kind)
    ops = {
        "%r_low, %r = arith.mului_extended %a, %b : T": kind,
        "%r_low, %r = arith.mulsi_extended %a, %b : T": kind,
        "%r_sum, %r = arith.addui_extended %a, %b : T, i1": "i1",
    }
    high, signed_high, carry = elementwise(target, ops, a, b, uniform=uniform)
    assert list(unsigned(high)) == list(
        unsigned(a).astype(object) * unsigned(b).astype(object) >> 8 * a.itemsize
    )
    assert list(signed_high) == list(a.astype(object) * b.astype(object) >> 8 * a.itemsize)
    np.testing.assert_array_equal(carry, unsigned(a + b) < unsigned(a))


def test_conversion_to_floats(target, uniform, kind):
    halfway = np.array(
        [2**60 + 2**36 + 1, -(2**60) - 2**36 - 1, 2**53 + 2**29 + 1]
    )  # rounding twice goes wrong
    a = np.concatenate([np.unique(operands(kind)[0]), halfway.astype(DTYPES[kind])])
    ops = {
        f"arith.{sign}itofp %a : T to {result}": result for sign in "su" for result in ("f16", "f32", "f64")
    }
    for text, found in zip(ops, elementwise(target, ops, a, uniform=uniform), strict=True):
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(
                found, (a if "sitofp" in text else unsigned(a)).astype(found.dtype), text
            )
