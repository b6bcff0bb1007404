"""The tile ops that reach an array in LDS, a `tile.buffer`, at offsets that are known only at run time."""

from typing import Annotated

from wavec.dialect import types
from wavec.dialect.definition import Effect, Op, Operand, refuse
from wavec.dialect.mlir import ir
from wavec.dialect.ops import AtomicKind, InLds, InRegisters
from wavec.dialect.types import describe, element_of, shape_of


class ArrayAccess(Op):
    """Of the elements at a tile of offsets (i32), which count elements, where `mask` holds.

    Any power of two that divides `granule` cuts the last axis into runs whose offsets are consecutive, start
    at a multiple of it, and share their mask.
    """

    array: InLds
    offsets: InRegisters
    mask: InRegisters
    granule: Annotated[ir.Value, Operand("i")]

    def _tile_type(self, *tiles: ir.Value) -> ir.Type:
        shape = shape_of(self.offsets)
        elements = element_of(self.offsets), element_of(self.mask)
        if elements != (types.integer(32), types.integer(1)) or shape_of(self.mask) != shape:
            refuse(f"cannot address LDS by {describe(self.offsets)} under {describe(self.mask)}")
        for tile in tiles:
            if (shape_of(tile), element_of(tile)) != (shape, element_of(self.array)):
                refuse(f"cannot write {describe(tile)} to {list(shape)} elements of {describe(self.array)}")
        return types.tile(shape, element_of(self.array))


class ArrayLoad(ArrayAccess, name="array_load"):
    """What is masked off reads as zero."""

    effects = Effect.READS_LDS

    def result_type(self) -> ir.Type:
        return self._tile_type()


class ArrayStore(ArrayAccess, name="array_store"):
    tile: InRegisters
    effects = Effect.WRITES_LDS

    def result_type(self) -> None:
        self._tile_type(self.tile)


class ArrayAtomic(ArrayAccess, name="array_atomic"):
    """Combines a tile into the array, and gives the elements that were there."""

    tile: InRegisters
    kind: AtomicKind
    expected: Annotated[ir.Value | None, Operand("t", "?")] = None  # as in `tile.atomic`
    effects = Effect.READS_LDS | Effect.WRITES_LDS

    def result_type(self) -> ir.Type:
        return self._tile_type(*filter(None, (self.tile, self.expected)))
