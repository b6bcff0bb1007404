"""Finds the tiles of indices that count up along one axis, such as `k + wl.arange(64)`."""

from typing import Any

from wavec.dialect import ops
from wavec.dialect.build import definition
from wavec.dialect.mlir import ir
from wavec.lang import dtypes
from wavec.lang.tile import Tile
from wavec.lang.views import Run

_DEEPEST = 32  # ops from an index to its `iota`


def as_run(indices: Any, rank: int) -> Run | None:
    """The run that a tile is, once it is broadcast to `rank` axes."""
    if not (isinstance(indices, Tile) and indices.shape and indices.dtype in (dtypes.i32, dtypes.i64)):
        return None
    terms: list[tuple[str, ir.Value]] = []
    tile, axes = indices.value, list(range(rank - indices.ndim, rank))
    is_widened = False  # a sum of narrower integers would wrap sooner
    for _ in range(_DEEPEST):
        if (op := definition(tile)) is None:
            break
        if iota := ops.Iota.defining(tile):
            if iota.shape[iota.axis] == 1:
                break
            first: Any = 0
            for name, scalar in terms:
                term = Tile(scalar, indices.dtype)
                first = term + first if name == "arith.addi" else first - term
            return Run(first, axes[iota.axis])
        if op.name in ("arith.addi", "arith.subi") and not is_widened:
            left, right = op.operands
            if op.name == "arith.addi" and _scalar_of(left) is not None:
                left, right = right, left
            if (scalar := _scalar_of(right)) is None:
                break
            tile = left
            terms.append((op.name, scalar))
        elif op.name == "arith.extsi":
            tile, is_widened = op.operands[0], True
        elif (kept := ops.kept_axes(tile)) is not None:
            tile, axes = op.operands[0], [-1 if axis is None else axes[axis] for axis in kept]
        else:
            break
    return None


def _scalar_of(tile: ir.Value) -> ir.Value | None:
    while not (splat := ops.Splat.defining(tile)):
        if ops.kept_axes(tile) is None:
            return None
        tile = tile.owner.operands[0]
    return splat.scalar
