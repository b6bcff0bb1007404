"""Arithmetic on tiles of coordinates, for passes. A result has its operand's layout, if that has one yet."""

from wavec.dialect import ops, types
from wavec.dialect.build import PREDICATES, constant, value
from wavec.dialect.layout import Layout, layout_of
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars


def _with_element(tile: ir.Value, element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(tile.type.shape, element, tile.type.encoding)


def iota(layout: Layout, axis: int) -> ir.Value:
    return ops.Iota(layout.shape, axis).emit(layout)


def filled(like: ir.Value, number: float, element: ir.Type | None = None) -> ir.Value:
    scalar = constant(number, element or types.element_of(like))
    return ops.Splat(scalar, types.shape_of(like)).emit(like.type.encoding and layout_of(like))


def with_constant(name: str, tile: ir.Value, number: int) -> ir.Value:
    return scalars.binary(name, tile, filled(tile, number))


def compared(predicate: str, tile: ir.Value, number: int) -> ir.Value:
    mask = _with_element(tile, types.integer(1))
    return value("arith.cmpi", [tile, filled(tile, number)], mask, predicate=PREDICATES.index(predicate))


def flipped(positions: ir.Value, size: int) -> ir.Value:
    return scalars.binary("subi", filled(positions, size - 1), positions)
