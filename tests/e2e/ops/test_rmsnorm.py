"""RMSNorm through its plans, as kernels."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import wavec
from wavec import ops


def normal(shape, dtype, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def assert_matches_reference(function, *arguments, **keywords):
    found = function(*arguments, **keywords)
    with wavec.use("reference"):
        expected = function(*arguments, **keywords)
    for actual, right in zip(found, expected, strict=True):
        assert (actual.shape, actual.dtype) == (right.shape, right.dtype)
        rounding, right = float(ml_dtypes.finfo(right.dtype).eps), right.astype(float)
        assert_allclose(actual.astype(float), right, rounding, 2.0**-19 * abs(right).max(initial=0))
    return found


STRIDES = {
    "dense": lambda x: x,
    "channels_last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "misaligned": lambda x: np.concatenate([x[..., :1], x], axis=-1)[..., 1:],
    "reversed": lambda x: x[::-1, ..., ::-1],
}


@pytest.mark.parametrize(
    ("target", "shape", "axes", "dtype", "scale_dtype", "strides"),
    [
        ("gfx950", (5, 8192), 1, "bfloat16", "bfloat16", "dense"),
        ("gfx942", (2, 700, 64), 1, "float16", "float32", "dense"),
        ("gfx90a", (3, 1001), 1, "float32", "bfloat16", "misaligned"),
        ("gfx942", (3, 8191), 1, "bfloat16", "bfloat16", "dense"),
        ("gfx942", (2, 6, 5, 8), 3, "bfloat16", "float32", "channels_last"),
        ("gfx950", (3, 2, 1), 1, "float32", "float32", "reversed"),
        ("gfx90a", (2, 2**20 + 8), 1, "float16", "float16", "dense"),
        ("gfx950", (0, 8192), 1, "bfloat16", "bfloat16", "dense"),
    ],
)
def test_forward_and_backward(shape, axes, dtype, scale_dtype, strides, backend):
    x, dy = (STRIDES[strides](normal(shape, dtype, seed)) for seed in (1, 2))
    scale, bias = normal((2, *shape[-axes:]), scale_dtype, 3)
    _, inv_rms = assert_matches_reference(
        ops.rms_norm, x, scale.shape, scale, 0.1, bias=bias, return_inv_rms=True
    )
    assert_matches_reference(ops.rms_norm_backward, dy, x, scale[None], inv_rms)


@pytest.mark.parametrize("target", ["gfx942"])
def test_residual_without_a_weight(backend):
    x, residual = normal((2, 9, 576), "bfloat16", 1)
    assert_matches_reference(ops.rms_norm, x, 576, residual=residual)


def test_squares_that_overflow_16_bits(backend):
    assert (ops.rms_norm(np.full((2, 64), 300, np.float16), 64) == 1).all()
