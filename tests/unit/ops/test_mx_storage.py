"""MX tensors in the forms that checkpoints and other libraries keep them in."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import wavec
from wavec import ops
from wavec.references import mx

X = np.random.default_rng(0).standard_normal((144, 160), "f")
TORCH_TYPES = {"fp4": torch.float4_e2m1fn_x2, "fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


def like_torchao(format, swizzled=False):
    """What `MXTensor.to_mx` holds."""
    codes, scales = mx.quantize(X, format)
    codes = torch.from_numpy(mx.unpack(codes, 6) if "fp6" in format else codes)
    if swizzled:
        row, column = np.indices(scales.shape)
        flat = np.zeros(256 * 8, np.uint8)
        flat[(row // 128 * 2 + column // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4] = scales
        scales = flat.reshape(64, 32)
    return SimpleNamespace(
        qdata=codes.view(TORCH_TYPES[format]) if "fp8" in format else codes,
        scale=torch.from_numpy(scales).view(torch.float8_e8m0fnu),
        elem_dtype=TORCH_TYPES.get(format, format),
        block_size=32,
        is_swizzled_scales=swizzled,
        shape=X.shape,
    )


def forms(format):
    codes, scales = mx.quantize(X, format)
    bits, element = mx.FORMATS[format].bits, mx.FORMATS[format].element
    yield codes.reshape(144, 5, -1), scales, format
    yield mx.unpack(codes, bits).view(element), scales.view(ml_dtypes.float8_e8m0fnu)
    yield (like_torchao(format),)
    yield (like_torchao(format, swizzled=True),)
    if format in TORCH_TYPES:
        yield torch.tensor(codes).view(TORCH_TYPES[format]), torch.tensor(scales).view(torch.float8_e8m0fnu)
    else:
        yield mx.unpack(codes, bits), scales, format


@pytest.mark.parametrize("format", mx.FORMATS)
def test_every_form_means_the_same(format):
    values = mx.dequantize(*mx.quantize(X, format), format)
    plain = ops.scaled_matmul(*mx.quantize(X, format) * 2, format, format)
    for form in forms(format):
        assert_array_equal(ops.dequantize_mx(*form), values)
        codes, scales, named = (*form, None, None)[:3]
        assert_array_equal(ops.scaled_matmul(codes, scales, codes, scales, named, named), plain)


def test_views_share_memory_and_shuffling_keeps_the_type():
    codes, scales = map(torch.from_numpy, mx.quantize(X, "fp8_e5m2"))
    typed = codes.view(torch.float8_e5m2), scales.view(torch.float8_e8m0fnu)
    assert ops.as_mx(typed[0].reshape(144, 5, 32), typed[1]).codes.data_ptr() == codes.data_ptr()
    b, b_scale = ops.shuffle_weights(typed[0]), ops.shuffle_scales(typed[1])
    assert (b.dtype, b_scale.dtype) == (torch.float8_e5m2, torch.float8_e8m0fnu)
    found = ops.scaled_matmul(typed[0], b_scale, b, b_scale, shuffled_scales=True, shuffled_b=True)
    assert_array_equal(found, ops.scaled_matmul(*typed, *typed))


def test_what_would_be_misread_is_refused():
    codes, scales = mx.quantize(X, "fp8_e4m3")
    transposed, short = like_torchao("fp4"), like_torchao("fp4")
    transposed.qdata, short.block_size = transposed.qdata.T, 16
    for arguments, reason in [
        ((codes.view(ml_dtypes.float8_e4m3fn), scales, "fp4"), "given as fp4"),
        ((codes.view(ml_dtypes.float8_e4m3fnuz), scales), "OCP"),
        ((codes, scales.view(ml_dtypes.float8_e4m3fn)), "scales must be"),
        ((codes, scales), "must have shape"),
        ((codes,), "scales are missing"),
        ((like_torchao("fp4"), scales), "its own scales"),
        ((transposed,), "last axis"),
        ((short,), "blocks of 32"),
    ]:
        with pytest.raises(wavec.Unsupported, match=reason):
            ops.dequantize_mx(*arguments)


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_the_scale_rules(name):
    x = np.zeros((4, 32), "f")
    x[:, 0] = 6, -6.5, 7, 0
    with wavec.use(name):
        found = [ops.quantize_mx(x, scale_rule=rule)[1].ravel().tolist() for rule in mx.SCALE_RULES]
        assert found == [[127, 127, 127, 0], [127, 128, 128, 0], [127, 127, 128, 0]]
        with pytest.raises(wavec.Unsupported, match="scale_rule must be"):
            ops.quantize_mx(x, scale_rule="ceil")


def test_no_gradient_stops_at_codes_in_silence():
    x, scales = torch.ones(2, 32, requires_grad=True), torch.full((2, 1), 127, dtype=torch.uint8)
    codes = x.to(torch.float8_e4m3fn)
    with pytest.raises(wavec.Unsupported, match="needs a gradient"):
        ops.scaled_matmul(codes, scales, codes.detach(), scales)
    with pytest.raises(wavec.Unsupported, match=r"weight needs a gradient.*dequantize_mx\(\*quantize_mx"):
        ops.rms_norm(x.detach(), 32, x[0] + 1, quantize="fp4")
    assert ops.mx_linear(x, torch.nn.Parameter(codes), scales).tolist() == [[32, 32]] * 2
