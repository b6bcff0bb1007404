"""MX tensors as checkpoints and other libraries store them, seen as the `uint8` that every back end takes."""

import math
from typing import Any, NamedTuple

from wavec.errors import Unsupported
from wavec.plans.buffers import Tensor, dtype_name, library_of
from wavec.references.mx import BLOCK, FORMATS
from wavec.runtime.arrays import needs_derivative
from wavec.runtime.torch_internals import is_parameter

_SCALE_TYPES = ("uint8", "float8_e8m0fnu")
_PAIRS = "float4_e2m1fn_x2"
# The types that say their format. Those of ml_dtypes hold one code a byte, whatever its width.
_TYPED = {format.dtype: name for name, format in FORMATS.items()} | {_PAIRS: "fp4"}
_SWIZZLED_ROWS, _SWIZZLED_COLUMNS = 128, 4  # of the tiles in which torchao swizzles scales, as cuBLAS does


class MXTensor(NamedTuple):
    codes: Tensor  # uint8 [..., K·bits/8]
    scales: Tensor  # uint8 [..., K/32]
    format: str


def check_formats(*formats: object) -> None:
    """Before any is hashed, as the options of a plan are. None leaves a format open."""
    for format in formats:
        if format is not None and not (isinstance(format, str) and format in FORMATS):
            raise Unsupported(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")


def as_mx(codes: Tensor, scales: Tensor | None = None, format: str | None = None) -> MXTensor:
    """Packed `uint8` codes, `uint8` scales and their format, as views wherever the storage allows.

    It takes typed codes and scales, gpt-oss's `[..., K/32, 16]` blocks, and a torchao `MXTensor` in place
    of both. Untyped codes are FP4 unless `format` says otherwise.
    """
    if _is_torchao(codes):
        refuse_gradient("MX codes and scales", tensor=codes)
        if scales is not None:
            raise Unsupported("a torchao MXTensor holds its own scales: pass None beside it")
        scales = codes
    elif scales is None:
        raise Unsupported("the scales are missing: only a torchao MXTensor holds its own")
    scales = stored_scales(scales)
    codes, format = stored_codes(codes, format, scales.ndim)
    # FP6 has no packed type in torch, so its codes are often kept one to a byte.
    if FORMATS[format].bits == 6 and scales.ndim and codes.shape[-1:] == (scales.shape[-1] * BLOCK,):
        codes = _packed(codes, 6)
    return MXTensor(codes, scales, format)


def stored_scales(scales: Tensor) -> Tensor:
    """E8M0 scales, or those of a torchao tensor, as `uint8`."""
    if _is_torchao(scales):
        _check_torchao(scales)
        plain = _as_bytes(scales.scale)
        shape = (*scales.shape[:-1], scales.shape[-1] // BLOCK)
        return _unswizzled(plain, shape) if scales.is_swizzled_scales else plain.reshape(shape)
    if library_of(scales).uint8 == scales.dtype:
        return scales
    if dtype_name(scales.dtype) not in _SCALE_TYPES:
        raise Unsupported(f"MX scales must be {' or '.join(_SCALE_TYPES)}, not {dtype_name(scales.dtype)}")
    return _as_bytes(scales)


def stored_codes(codes: Tensor, format: str | None, rank: int) -> tuple[Tensor, str]:
    """Codes as `uint8` with `rank` axes, and their format. One more axis must hold the bytes of a block."""
    check_formats(format)
    if _is_torchao(codes):
        _check_torchao(codes)
        element = dtype_name(codes.elem_dtype)
        format, codes = _agreed(element, format), _as_bytes(codes.qdata)
        is_loose = FORMATS[format].bits == 6
    elif library_of(codes).uint8 == codes.dtype:
        format, is_loose = format or "fp4", False
    else:
        element = dtype_name(codes.dtype)
        format, codes = _agreed(element, format), _as_bytes(codes)
        is_loose = element != _PAIRS and FORMATS[format].bits < 8
    if is_loose:
        codes = _packed(codes, FORMATS[format].bits)
    if rank and codes.ndim == rank + 1 and codes.shape[-1] == BLOCK * FORMATS[format].bits // 8:
        codes = codes.reshape((*codes.shape[:-2], codes.shape[-2] * codes.shape[-1]))
    return codes, format


def in_type_of(result: Tensor, given: Tensor) -> Tensor:
    """Reordered bytes in the type that they came in, if that can hold them, so that it still names them."""
    name = "" if _is_torchao(given) else dtype_name(given.dtype)
    return result.view(given.dtype) if name == _PAIRS or name.startswith("float8") else result


def refuse_gradient(function: str, **activations: Tensor | None) -> None:
    """Weights are quantised for good, but an activation's gradient would silently stop at its codes."""
    for name, x in activations.items():
        if needs_derivative(x) and not is_parameter(x):
            raise Unsupported(
                f"{function}: {name} needs a gradient, which integer codes cannot carry. If none is wanted, "
                f"pass {name}.detach() or use torch.no_grad(). For a straight-through estimator, use "
                "x + (dequantize_mx(*quantize_mx(x.detach())) - x).detach()"
            )


def _agreed(element: str, format: str | None) -> str:
    found = element if element in FORMATS else _TYPED.get(element)  # torchao names FP6 as we do
    if found is None:
        reason = ": the MX formats are OCP's, whose bytes mean other numbers" if "fnuz" in element else ""
        raise Unsupported(f"MX codes must be uint8 or {', '.join(_TYPED)}, not {element}{reason}")
    if format not in (None, found):
        raise Unsupported(f"codes of type {element} are {found}, but the format is given as {format}")
    return found


def _as_bytes(tensor: Tensor) -> Tensor:
    refuse_gradient("MX codes and scales", tensor=tensor)
    return tensor.view(library_of(tensor).uint8)


def _packed(codes: Tensor, bits: int) -> Tensor:
    """Codes that take a byte each, as a little-endian stream."""
    if not codes.ndim or codes.shape[-1] % BLOCK:
        raise Unsupported(f"the rows of the codes {tuple(codes.shape)} are not a multiple of {BLOCK}")
    if bits == 4:
        return codes[..., 0::2] | codes[..., 1::2] << 4
    a, b, c, d = (codes[..., place::4] for place in range(4))
    triples = library_of(codes).stack([a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2], -1)
    return triples.reshape((*codes.shape[:-1], codes.shape[-1] // 4 * 3))


def _is_torchao(tensor: Any) -> bool:
    return hasattr(tensor, "qdata")


def _check_torchao(tensor: Any) -> None:
    if not hasattr(tensor, "elem_dtype") or tensor.block_size != BLOCK:
        raise Unsupported(f"this {type(tensor).__name__} is not in an MX format with blocks of {BLOCK}")
    if tensor.qdata.stride(-1) != 1:
        raise Unsupported("the blocks of this MXTensor do not lie along its last axis: pass its transpose")


def _unswizzled(scales: Tensor, shape: tuple[int, ...]) -> Tensor:
    rows, columns = math.prod(shape[:-1]), shape[-1]
    down, across = -(-rows // _SWIZZLED_ROWS), -(-columns // _SWIZZLED_COLUMNS)
    tiles = scales.reshape(down, across, 32, _SWIZZLED_ROWS // 32, _SWIZZLED_COLUMNS).permute(0, 3, 2, 1, 4)
    return tiles.reshape(down * _SWIZZLED_ROWS, across * _SWIZZLED_COLUMNS)[:rows, :columns].reshape(shape)
