"""Matrix multiply-accumulate (MMA)."""

from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.tile import Tile, as_tile, describe, static_integer, static_shape

_UNIT_SCALE = 127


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
    """`acc + a @ b` on the matrix cores, in f32 (i32 for i8 operands).

    Scales are E8M0 bytes, `[M, K / 32]` and `[K / 32, N]`. The other keywords pin the side of the matrix
    instruction (16 or 32), the waves along M and N, and the accumulator's bank ("agpr" or "vgpr").
    """
    mismatch = f"cannot multiply {describe(a)} by {describe(b)}"
    if not all(isinstance(side, Tile) and side.ndim == 2 for side in (a, b)) or a.shape[1] != b.shape[0]:
        raise CompileError(f"{mismatch}: expected tiles of [M, K] and [K, N]")
    narrow = all(side.dtype.is_float and side.dtype.bits <= 8 for side in (a, b))
    if not narrow and a.dtype is not b.dtype:
        raise CompileError(f"{mismatch}: convert one to the other's type")
    if not narrow and a.dtype not in (dtypes.f16, dtypes.bf16, dtypes.f32, dtypes.i8):
        raise CompileError(f"{mismatch}: the matrix cores take f32, f16, bf16, fp8, fp6, fp4 and i8")
    (m, k), n = a.shape, b.shape[1]
    total = dtypes.f32 if a.dtype.is_float else dtypes.i32
    if isinstance(acc, Tile) and acc.dtype is not total:
        raise CompileError(f"the accumulator must be {total}{[m, n]}, not {acc}")
    ops, scales = tracer().ops, None
    if a_scale is not None or b_scale is not None or a.dtype.is_packed or b.dtype.is_packed:
        if k % ops.SCALE_BLOCK:
            raise CompileError(f"{mismatch}: K must be a multiple of {ops.SCALE_BLOCK}")
        blocks = k // ops.SCALE_BLOCK
        scales = _scale(a_scale, (m, blocks)).value, _scale(b_scale, (blocks, n)).value
    instruction = instruction and static_integer(instruction, "`instruction`")
    if waves is not None and (len(waves := static_shape(waves)) != 2 or min(waves) < 1):
        raise CompileError(f"`waves` has a count for M and one for N, not {waves}")
    start = as_tile(0 if acc is None else acc, total, (m, n))
    value = ops.Mma(
        a.value, b.value, start.value, scales, instruction=instruction, waves=waves, bank=bank
    ).emit()
    return Tile(value, total, (m, n))


def _scale(scale: Tile | None, shape: tuple[int, int]) -> Tile:
    if scale is None:
        return as_tile(_UNIT_SCALE, dtypes.u8, shape)
    if not isinstance(scale, Tile):
        raise CompileError(f"expected a tile of scale bytes, not {describe(scale)}")
    return scale
