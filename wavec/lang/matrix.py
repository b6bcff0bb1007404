"""Matrix multiply-accumulate (MMA)."""

import math
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.scaling import checked_scales, dequantize, is_narrow_float
from wavec.lang.shapes import concatenate
from wavec.lang.tile import Shape, Tile, as_tile, describe, static_integer, static_shape

_UNIT_SCALE = 127
_WIDE_FLOATS = (dtypes.f16, dtypes.bf16, dtypes.f32)


def mma(
    a: Tile,
    b: Tile,
    acc: Any = None,
    *,
    a_scale: Tile | None = None,
    b_scale: Tile | None = None,
    instruction: int | None = None,
    waves: tuple[int, ...] | None = None,
    bank: str | None = None,
) -> Tile:
    """`acc + a @ b` on the matrix cores, in f32 (i32 for i8 operands). Leading axes are a batch.

    Scales are E8M0 bytes, `[M, K / 32]` and `[K / 32, N]`. The other keywords pin the side of the matrix
    instruction (16 or 32), the waves along M and N, and the accumulator's bank ("agpr" or "vgpr").
    """
    mismatch = f"cannot multiply {describe(a)} by {describe(b)}"
    if not all(isinstance(side, Tile) and side.ndim >= 2 for side in (a, b)) or a.shape[-1] != b.shape[-2]:
        raise CompileError(f"{mismatch}: expected tiles of [M, K] and [K, N]")
    dtype = _operand_type(a, b, mismatch)
    batch, (m, k), n = _batch_shape(a, b, mismatch), a.shape[-2:], b.shape[-1]
    total = dtypes.f32 if a.dtype.is_float else dtypes.i32
    if isinstance(acc, Tile) and acc.dtype is not total:
        raise CompileError(f"the accumulator must be {total}{[*batch, m, n]}, not {acc}")
    instruction = instruction and static_integer(instruction, "`instruction`")
    if waves is not None and (len(waves := static_shape(waves)) != 2 or min(waves) < 1):
        raise CompileError(f"`waves` has a count for M and one for N, not {waves}")
    scales = [_scale(a_scale, a, -1, mismatch), _scale(b_scale, b, -2, mismatch)]
    is_scaled = a_scale is not None or b_scale is not None or a.dtype.is_packed or b.dtype.is_packed
    if dtype is None and is_scaled and not _has_scaled_instruction(a, b, instruction):
        dtype = dtypes.bf16
    if dtype is not None:
        operands = [
            side.to(dtype) if scale is None else dequantize(side, scale, dtype)
            for side, scale in zip((a, b), scales, strict=True)
        ]
    else:
        operands = [a, b]
        for scale, side, axis in zip(scales, (a, b), (-1, -2), strict=True) if is_scaled else ():
            operands.append(as_tile(_UNIT_SCALE, dtypes.u8, _blocks(side, axis)) if scale is None else scale)
    operands.insert(2, as_tile(0 if acc is None else acc, total, (*batch, m, n)))
    operands = [_in_batch(each, batch) for each in operands]

    def multiply(matrices: list[Tile]) -> Tile:
        left, right, start, *factors = (each.value for each in matrices)
        op = tracer().ops.Mma(left, right, start, factors, instruction=instruction, waves=waves, bank=bank)
        return Tile(op.emit(), total, matrices[2].shape)

    count = math.prod(batch)
    if count == 1 or (m * k).bit_count() == 1:  # the op takes a batch's matrices stacked along their rows
        return multiply([each.reshape(-1, each.shape[-1]) for each in operands]).reshape(*batch, m, n)
    if (count * k).bit_count() == 1:  # or along M in bands, so that waves can take different matrices
        bands = [each if at in (1, 4) else _swapped(each, count, m & -m) for at, each in enumerate(operands)]
        product = multiply([each.reshape(-1, each.shape[-1]) for each in bands])
        return _swapped(product, m // (m & -m), m & -m).reshape(*batch, m, n)
    stacks = [each.reshape(-1, *each.shape[-2:]) for each in operands]
    products = [multiply([each[at] for each in stacks])[None] for at in range(count)]
    return concatenate(products).reshape(*batch, m, n)


def _swapped(tile: Tile, outer: int, rows: int) -> Tile:
    """Sees the rows as `[outer, inner, rows]`, and swaps the first two."""
    return tile.reshape(outer, -1, rows, tile.shape[-1]).transpose(1, 0, 2, 3)


def _operand_type(a: Tile, b: Tile, mismatch: str) -> dtypes.DType | None:
    """The type that both operands are converted to, or None if both are narrow floats."""
    wide = {side.dtype for side in (a, b) if not is_narrow_float(side.dtype)}
    if len(wide) > 1 or (a.dtype is not b.dtype and not wide <= set(_WIDE_FLOATS)):
        raise CompileError(f"{mismatch}: convert one to the other's type")
    if not wide <= {*_WIDE_FLOATS, dtypes.i8}:
        raise CompileError(f"{mismatch}: the matrix cores take f32, f16, bf16, fp8, fp6, fp4 and i8")
    return wide.pop() if wide else None


def _batch_shape(a: Tile, b: Tile, mismatch: str) -> Shape:
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*((1,) * (rank - side.ndim) + side.shape[:-2] for side in (a, b)), strict=True))
    if any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise CompileError(f"{mismatch}: their leading axes do not broadcast")
    return tuple(map(max, pairs))


def _in_batch(tile: Tile, batch: Shape) -> Tile:
    return tile if tile.shape[:-2] == batch else tile.broadcast_to(*batch, *tile.shape[-2:])


def _has_scaled_instruction(a: Tile, b: Tile, instruction: int | None) -> bool:
    (m, k), n = a.shape[-2:], b.shape[-1]
    fits = k % 128 == 0 or (k % 64 == m % 32 == n % 32 == 0 and instruction != 16)
    return (
        fits
        and tracer().target == "gfx950"
        and {a.dtype.mlir, b.dtype.mlir} <= {*tracer().ops.SCALED_FORMATS}
    )


def _blocks(operand: Tile, axis: int) -> Shape:
    shape = list(operand.shape)
    shape[axis] //= tracer().ops.SCALE_BLOCK
    return tuple(shape)


def _scale(scale: Any, operand: Tile, axis: int, mismatch: str) -> Tile | None:
    if scale is None:
        return None
    if not is_narrow_float(operand.dtype):
        raise CompileError(f"{mismatch} with scales: only fp8, fp6 and fp4 operands take them")
    if operand.shape[axis] % (block := tracer().ops.SCALE_BLOCK):
        raise CompileError(f"{mismatch}: K must be a multiple of {block}")
    if (codes := checked_scales(scale)).shape != (shape := _blocks(operand, axis)):
        raise CompileError(f"{mismatch}: expected scale bytes of {list(shape)}, not {scale}")
    return codes
