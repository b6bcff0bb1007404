"""The math dialect's functions, against the C library's in a wider type."""

import math

import numpy as np
import pytest

from tests.e2e.mlir.harness import DTYPES, elementwise, random_floats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

_NUMPY_NAMES = {
    name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2")
}
_OTHERS = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "powf": np.power,
}
UNARY = (
    "rsqrt cbrt exp exp2 expm1 log log2 log10 log1p sinh cosh tanh asinh acosh atanh "
    "erf erfc sin cos tan asin acos atan"
)
# Units in the last place, as docs/mlir.md states them.
BOUND = 4
LOOSER = {("erfc", "f32"): 8, ("erfc", "f64"): 8, ("powf", "f64"): 16}


def errors(found, name, *inputs):
    """In units of the last place. An infinity, a NaN or a zero's sign has to be matched exactly."""
    exact = (_OTHERS.get(name) or getattr(np, _NUMPY_NAMES.get(name, name)))(
        *(x.astype(np.longdouble) for x in inputs)
    )
    rounded = exact.astype(found.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(found[special], rounded[special], name)
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(rounded[exact == 0]), name)
    unit = np.maximum(np.spacing(abs(rounded) / 2) * 2, np.finfo(found.dtype).smallest_subnormal)
    return np.where(special, 0, abs(found - exact) / unit)


@pytest.mark.parametrize("kind", ["f16", "f32", "f64"])
def test_functions_of_one_argument(kind):
    near_zeros_of_sine = np.arange(1, 200) * (np.pi / 2)
    range_ends = [
        88.72,
        -87.5,
        -103.9,
        -149,
        127.99,
        89.4,
        709.78,
        -708.5,
        -745,
        710.4,
        1023.9,
        -1074,
        10,
        27,
    ]
    x = np.concatenate([random_floats(DTYPES[kind], 8000), near_zeros_of_sine, range_ends]).astype(
        DTYPES[kind]
    )
    results = elementwise("gfx942", {f"math.{name} %a : T": kind for name in UNARY.split()}, x)
    worst = {name: errors(found, name, x).max() for name, found in zip(UNARY.split(), results, strict=True)}
    assert {
        name: error for name, error in worst.items() if not error <= LOOSER.get((name, kind), BOUND)
    } == {}


@pytest.mark.parametrize("kind", ["f32", "f64"])
@pytest.mark.parametrize("name", ["powf", "atan2"])
def test_functions_of_two_arguments(kind, name):
    values = np.concatenate([random_floats(DTYPES[kind], 100), [1.41, 0.71, 200, -2001]]).astype(DTYPES[kind])
    x, y = np.repeat(values, len(values)), np.tile(values, len(values))
    (found,) = elementwise("gfx90a", {f"math.{name} %a, %b : T": kind}, x, y)
    assert errors(found, name, x, y).max() <= LOOSER.get((name, kind), BOUND)


def test_integer_powers_and_sincos():
    x, n = np.float32([-2, 3, 0.5, 0]), np.int32([3, -2, 10, 0])
    ops = {"math.fpowi %a, %b : f32, i32": "f32", "%r_sine, %r = math.sincos %a : f32": "f32"}
    power, cosine = elementwise("gfx950", ops, x, n)
    np.testing.assert_array_equal(power, np.float32([-8, 1 / 9, 2.0**-10, 1]))
    np.testing.assert_allclose(cosine, np.cos(x), rtol=2e-7)


def test_estimates_where_they_are_allowed(target):
    x = np.linspace(0.01, 5, 64, dtype=np.float32)
    names = ["sqrt", "rsqrt", "exp", "exp2", "log", "log2", "log10", "tanh", "sin", "cos"]
    results = elementwise(target, {f"math.{name} %a fastmath<afn> : T": "f32" for name in names}, x)
    for name, found in zip(names, results, strict=True):
        np.testing.assert_allclose(
            found, (_OTHERS.get(name) or getattr(np, name))(x), rtol=2e-6, atol=1e-6, err_msg=name
        )


def test_the_fast_reciprocal_waits_for_its_result(target):
    text = """%one = arith.constant 1.0 : T
        %inverse = arith.divf %one, %a fastmath<arcp> : T
        %r = arith.addf %inverse, %one : T"""
    assert elementwise(target, {text: "f32"}, np.float32([2]))[0] == 1.5
