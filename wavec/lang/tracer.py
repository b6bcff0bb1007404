"""Creates the ops of one kernel, at MLIR's ambient insertion point and location."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from wavec.debug import Site
from wavec.dialect import array_ops, axis_ops, build, ops, types
from wavec.dialect.mlir import ir, source_location
from wavec.errors import CompileError, Location
from wavec.lang import arithmetic, casts, indexing, indices, matrix, memory, reshaping, scans, shapes
from wavec.lang.control import Control
from wavec.lang.dtypes import DType, Number
from wavec.lang.tile import Region, Tile


class Tracer:
    ops, array_ops, axis_ops = ops, array_ops, axis_ops
    # What the methods of tiles and views mean. Those cannot import it, as it is written in terms of them.
    binary = staticmethod(arithmetic.binary)
    float_op = staticmethod(arithmetic.float_op)
    bitcast = staticmethod(casts.bitcast)
    convert = staticmethod(casts.convert)
    of_number = staticmethod(casts.constant)
    mma = staticmethod(matrix.mma)
    as_run = staticmethod(indices.as_run)
    load = staticmethod(memory.load)
    store = staticmethod(memory.store)
    broadcast = staticmethod(shapes.broadcast)
    index = staticmethod(indexing.index)
    place_of_extreme = staticmethod(scans.place_of_extreme)
    reduce = staticmethod(shapes.reduce)
    reshape = staticmethod(shapes.reshape)
    reshape_view = staticmethod(reshaping.reshape_view)
    transpose = staticmethod(shapes.transpose)

    def __init__(self, entry: ir.Block, target: str, index_type: DType) -> None:
        self.entry = entry
        self.target = target
        self.chiplets = 1
        self.index_type = index_type  # of the grid and of counters: wide enough for the longest tensor
        self.argument_axes: dict[ir.Value, reshaping.ArgumentAxis] = {}  # by stride
        self.merged_axes: dict[int, set[tuple[int, ...]]] = defaultdict(set)  # by argument
        self.debug_pointer: ir.Value | None = None
        self.debug_sites: list[Site] = []
        self.region = Region()  # the innermost
        self.control = Control()
        self.effects = 0  # stores and atomics so far
        self.tiles_shown = 0  # how often a tile has been made into text
        self.refusal: CompileError | None = None
        self.type = functools.cache(_type)  # these belong to this kernel's MLIR context
        self.attribute = functools.cache(ir.Attribute.parse)
        self._constants: dict[tuple[str, str], ir.Value] = {}

    def constant(self, number: Number, dtype: DType) -> ir.Value:
        if dtype.is_float:
            number = float(number)
        else:
            half = 1 << dtype.bits - 1
            number = (int(number) + half) % (2 * half) - half
        key = (repr(number), dtype.mlir)
        if key not in self._constants:
            with ir.InsertionPoint.at_block_begin(self.entry):
                self._constants[key] = build.constant(number, self.type(dtype))
        return self._constants[key]

    def op(
        self, name: str, operands: list[ir.Value], dtype: DType, shape: types.Shape, **attributes: Any
    ) -> Tile:
        if flags := attributes.get("fastmath"):
            attributes["fastmath"] = self.attribute(f"#arith.fastmath<{flags}>")
        return Tile(build.create(name, operands, [self.type(dtype, shape)], attributes).result, dtype, shape)

    def pair(self, name: str, operands: list[ir.Value]) -> list[ir.Value]:
        """The two results of an op, each of its operands' type."""
        return list(build.create(name, operands, [operands[0].type] * 2).results)

    def outline(
        self, trace: Callable[..., list[Tile]], dtypes: Sequence[DType]
    ) -> tuple[str, list[ir.Value]]:
        """Traces arithmetic on scalars into a function. Gives its name, and the values that it also takes."""
        kernel, outer = self.entry.owner.operation, self.region
        with ir.InsertionPoint(kernel):
            name = f"combine.{len(kernel.block.operations)}"
            function = build.create("func.func", attributes={"sym_name": name}, regions=1)
        body = function.regions[0].blocks.append(*map(self.type, dtypes))
        self.region = Region()
        try:
            with ir.InsertionPoint(body):
                results = [each.value for each in trace(*map(Tile, body.arguments, dtypes))]
                build.create("func.return", results)
        finally:
            self.region.is_open, self.region = False, outer
        for op in build.walk(function)[:-1]:
            if not op.name.startswith(("arith.", "math.", "scf.")) or any(map(types.shape_of, op.results)):
                raise build.error_at(op, "a function that combines elements can only compute on scalars")
        captured = build.isolate(function)
        signature = ir.FunctionType.get(
            [each.type for each in body.arguments], [each.type for each in results]
        )
        build.set_attributes(function, function_type=ir.TypeAttr.get(signature))
        return name, captured

    def grid_value(self, name: str, axis: int) -> Tile:
        dimension = self.attribute(f"#gpu.dim<{'xyz'[axis]}>")
        index = build.value(name, [], ir.IndexType.get(), dimension=dimension)
        return self.op("arith.index_cast", [index], self.index_type, ())

    def location(self) -> Location:
        return source_location(ir.Location.current) or Location("", 0)


def _type(dtype: DType, shape: types.Shape = ()) -> ir.Type:
    return types.tile(shape, _type(dtype)) if shape else ir.Type.parse(dtype.mlir)
