"""Moves a scalar between the lanes of a wave, by DPP where one control makes the move."""

import functools
from collections.abc import Callable

from wavec.dialect import types
from wavec.dialect.build import create, value
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.scalars import Number
from wavec.targets import WAVE_SIZE

ROW = 16  # lanes, within which most DPP controls work

Move = Callable[[ir.Value], ir.Value]


def _also_booleans(move: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """A boolean is a bit of a lane mask, so it travels as an integer."""

    @functools.wraps(move)
    def moved(own: ir.Value, *arguments: object, **keywords: object) -> ir.Value:
        if own.type.width > 1:
            return move(own, *arguments, **keywords)
        return scalars.compare(
            "ne", moved(value("arith.extui", [own], types.integer(32)), *arguments, **keywords), 0
        )

    return moved


@_also_booleans
def _shuffle(own: ir.Value, mode: str, offset: Number) -> ir.Value:
    operands = [own, scalars.materialize(offset), scalars.materialize(WAVE_SIZE)]
    attributes = {"mode": scalars.parsed(f"#gpu.shuffle_mode<{mode}>")}
    return create("gpu.shuffle", operands, [own.type, types.integer(1)], attributes).results[0]


def exchanged(own: ir.Value, bits: int) -> ir.Value:
    """The value of the lane whose number differs in these bits."""
    return _shuffle(own, "xor", bits) if bits else own


def from_lane(own: ir.Value, lane: Number) -> ir.Value:
    return _shuffle(own, "idx", lane)


@_also_booleans
def from_row(own: ir.Value, position: int) -> ir.Value:
    """The value of one lane of this lane's row."""
    masks = {"and_mask": ROW, "or_mask": position, "xor_mask": 0}
    attributes = {name: ir.IntegerAttr.get(types.integer(32), mask) for name, mask in masks.items()}
    return value("amdgpu.swizzle_bitmode", [own], own.type, **attributes)


@_also_booleans
def by_dpp(own: ir.Value, control: str, distance: int | None = None) -> ir.Value:
    """A lane that the control gives no source gets zero."""
    return value(
        "amdgpu.dpp",
        [own, own],
        own.type,
        kind=scalars.parsed(f"#amdgpu.dpp_perm<{control}>"),
        permArgument=distance and ir.IntegerAttr.get(types.integer(32), distance),
        bound_ctrl=ir.BoolAttr.get(True),
    )
