"""Where each thread finds its chunks of a window, and the loads, stores and atomics that reach them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from wavec.dialect import ops, types
from wavec.dialect.build import constant, create, segments, value
from wavec.dialect.layout import Coordinate, Layout, log2
from wavec.dialect.mlir import ir
from wavec.dialect.ops import WIDEST_ACCESS
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.thread import Thread, branch
from wavec.lowering.tiles.facts import constant_of
from wavec.lowering.tiles.kernel import loop_depth
from wavec.lowering.tiles.numbering import numbered, scope
from wavec.lowering.tiles.scalars import Number
from wavec.lowering.tiles.windows import Window, whole_byte_run

_OUT_OF_RANGE = 1 << 31  # bytes: past any descriptor's size


@numbered
def _view(pointer: ir.Value, offset: Number, element: ir.Type, length: Number = _OUT_OF_RANGE) -> ir.Value:
    unbounded = ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], element)
    return value("memref.view", [pointer, scalars.index(offset), scalars.index(length)], unbounded)


@dataclass
class Address(ABC):
    """Of one chunk. Where `valid` is false, a load gives zeros and a store does nothing."""

    memory: ir.Value
    offset: Number
    valid: ir.Value | None
    displacement: int = 0

    def load(self, size: int, attributes: dict[str, Any]) -> ir.Value:
        return vectors.concatenate([self._load(start, count, attributes) for start, count in _pieces(size)])

    def store(self, data: ir.Value, attributes: dict[str, Any]) -> None:
        for start, count in _pieces(vectors.length(data)):
            self._store(vectors.part(data, start, count), start, attributes)

    @abstractmethod
    def _load(self, start: int, count: int, attributes: dict[str, Any]) -> ir.Value: ...

    @abstractmethod
    def _store(self, data: ir.Value, start: int, attributes: dict[str, Any]) -> None: ...

    @abstractmethod
    def atomic(self, kind: str, data: ir.Value, expected: ir.Value | None) -> ir.Value: ...


def _pieces(size: int) -> list[tuple[int, int]]:
    return [(start, min(WIDEST_ACCESS, size - start)) for start in range(0, size, WIDEST_ACCESS)]


class FlatAddress(Address):
    """A 64-bit offset from a pointer for each lane: slow, and right for any strides."""

    def _operands(self, start: int, size: int) -> list[ir.Value]:
        valid = constant(1, types.integer(1)) if self.valid is None else self.valid
        view = _view(self.memory, scalars.add(self.offset, self.displacement), types.integer(8))
        return [view, scalars.index(start), vectors.splat(valid, size)]

    def _load(self, start: int, count: int, attributes: dict[str, Any]) -> ir.Value:
        empty = vectors.zeros(vectors.bytes_type(count))
        return value("vector.maskedload", [*self._operands(start, count), empty], empty.type, **attributes)

    def _store(self, data: ir.Value, start: int, attributes: dict[str, Any]) -> None:
        create("vector.maskedstore", [*self._operands(start, vectors.length(data)), data], [], attributes)

    def atomic(self, kind: str, data: ir.Value, expected: ir.Value | None) -> ir.Value:
        def update() -> list[ir.Value]:
            return [
                read_modify_write(
                    kind, data, expected, _view(self.memory, self.offset, data.type.element_type), 0
                )
            ]

        return branch(self.valid, update, lambda: [vectors.zeros(data.type)], [data.type])[0]


class BufferAddress(Address):
    """An offset into a buffer descriptor, in its elements. A lane is masked by sending it out of range."""

    def at(self, start: int = 0) -> Number:
        beyond = _OUT_OF_RANGE >> log2(self.memory.type.element_type.width // 8)
        return scalars.displace(scalars.select(self.valid, self.offset, beyond), self.displacement + start)

    def _load(self, start: int, count: int, attributes: dict[str, Any]) -> ir.Value:
        operands = [self.memory, scalars.index(self.at(start))]
        return value("vector.load", operands, vectors.bytes_type(count), **attributes)

    def _store(self, data: ir.Value, start: int, attributes: dict[str, Any]) -> None:
        create("vector.store", [data, self.memory, scalars.index(self.at(start))], [], attributes)

    def atomic(self, kind: str, data: ir.Value, expected: ir.Value | None) -> ir.Value:
        if vectors.length(data) == 1:
            return read_modify_write(kind, data, expected, self.memory, self.at())
        operands = [data, self.memory, scalars.materialize(self.at())]
        return value("amdgpu.raw_buffer_atomic_fadd", operands, data.type, **segments(1, 1, 1, 0))


def read_modify_write(
    kind: str, data: ir.Value, expected: ir.Value | None, memory: ir.Value, at: Number, **attributes: Any
) -> ir.Value:
    """One atomic, on a vector of one element. With the scalar `expected`, it is a compare-and-swap."""
    new, place = vectors.extract(data, 0), [memory, scalars.index(at)]
    if expected is None:
        attributes |= {"kind": ops.ATOMIC_KINDS[kind], "wavec.may_flush": kind == "addf"}
        return vectors.splat(value("memref.atomic_rmw", [new, *place], new.type, **attributes), 1)
    bits = types.integer(new.type.width)
    wanted = value("arith.bitcast", [expected], bits)
    op = create("memref.generic_atomic_rmw", place, [new.type], attributes, regions=1)
    with ir.InsertionPoint(body := op.regions[0].blocks.append(new.type)), scope():
        matches = scalars.compare("eq", value("arith.bitcast", [old := body.arguments[0]], bits), wanted)
        create("memref.atomic_yield", [value("arith.select", [matches, new, old], new.type)])
    return vectors.splat(op.result, 1)


class WindowAddresses:
    """The addresses of a window's chunks.

    A descriptor is built on the scalar unit for each window. It starts at the window's first element and ends
    with its last valid row, so lanes' offsets never change in a loop, and rows need no mask. Picks are added
    to those offsets, and one that picks nothing is out of range by itself.
    """

    def __init__(self, thread: Thread, window: Window, layout: Layout, *, atomic: bool = False) -> None:
        self.window = window
        self.unit = window.element if atomic else types.integer(8)
        self.paired = atomic and bool(layout.vector)
        self.picks = None if window.picks is None else thread.fragments[window.picks]
        self.positions = {axis: thread.position(layout, axis) for axis in window.spanned}
        self.sizes = [
            size if thread.facts[size].natural else scalars.binary("maxsi", size, 0) for size in window.sizes
        ]
        uncut = [axis for axis in range(len(window.shape)) if axis not in window.cut]
        inside = [scalars.compare("ult", window.origin[axis], self.sizes[axis]) for axis in uncut]
        self.present = scalars.all_of([*inside, window.condition])
        # Terms that change in inner loops come last, so that the others' sum can leave those loops.
        order = sorted(range(len(window.shape)), key=lambda axis: loop_depth(window.origin[axis]))
        self.start = scalars.add(window.offset, *map(self._origin_bytes, order))
        self.buffer = self._descriptor() if window.fits_buffer else None
        self.skipped: Number | None = None  # elements at the start of each row that are masked

    def parted(self, axis: int, run: int) -> tuple[Self, Self]:
        """Those of the whole runs along the axis of unit stride, and those of what its edge leaves over."""
        whole, rest = copy.copy(self), copy.copy(self)
        whole.sizes = [*self.sizes]
        left_over = scalars.binary("andi", self.remaining(axis), run - 1)
        whole.sizes[axis] = scalars.binary("subi", self.sizes[axis], left_over)
        if self.window.checked_axis == axis:
            whole.buffer = whole._descriptor()
        rest.skipped = whole.remaining(axis)
        return whole, rest

    def _origin_bytes(self, axis: int) -> Number:
        window = self.window
        literal = constant_of(window.origin[axis])
        origin = window.origin[axis] if literal is None else literal
        signed = not window.starts_inside(axis)
        if axis == window.unit:
            run = whole_byte_run(window.bits)
            runs = scalars.widen(scalars.shift_right(origin, log2(run)), signed)
            return scalars.multiply(runs, run * window.bits // 8)
        regular = axis in window.rows and window.axes[axis] == "r"
        if regular and axis != window.checked_axis and literal != 0:
            # A row far outside would put the base past 48 bits, and so into a descriptor's other fields.
            origin = scalars.binary("maxsi", origin, -window.shape[axis]) if signed else origin
            origin = scalars.binary("minsi" if signed else "minui", origin, self.sizes[axis])
        stride = scalars.widen(self._stride(axis)) if regular else window.strides[axis]
        return scalars.multiply(scalars.widen(origin, signed), stride)

    def _along_unit(self, elements: Number, unit_bits: int = 8) -> Number:
        run = whole_byte_run(self.window.bits)
        return scalars.multiply(scalars.shift_right(elements, log2(run)), run * self.window.bits // unit_bits)

    def _stride(self, axis: int) -> ir.Value:
        return scalars.narrow(self.window.strides[axis])

    def remaining(self, axis: int) -> ir.Value:
        """The elements from the window's start to the tensor's end; none if it starts outside."""
        size = self.sizes[axis]
        return scalars.binary("subi", size, scalars.binary("minui", self.window.origin[axis], size))

    def _descriptor(self) -> ir.Value:
        window, axis = self.window, self.window.checked_axis
        size: Number = _OUT_OF_RANGE - 1
        if axis is not None:
            count = scalars.binary("minui", self.remaining(axis), window.shape[axis])
            is_unit = axis == window.unit
            size = self._along_unit(count) if is_unit else scalars.multiply(count, self._stride(axis))
        size = scalars.select(self.present, size, 0)
        if self.paired:  # the op for pairs makes its own descriptor, from a plain memref's size
            return _view(window.pointer, self.start, self.unit, scalars.shift_right(size, 1))
        valid = scalars.materialize(scalars.widen(size), 64)
        space = scalars.parsed("#amdgpu.address_space<fat_raw_buffer>")
        buffer_type = ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], self.unit, None, space)
        operands = [_view(window.pointer, self.start, self.unit), valid]
        return value("amdgpu.fat_raw_buffer_cast", operands, buffer_type, **segments(1, 1, 0))

    def bytes_of_run(self, first: Coordinate, wanted: ir.Value | None) -> Iterator[tuple[Address, ir.Value]]:
        """Each byte of a run of packed elements, with a mask of its bits that are in the tensor."""
        window, axis = self.window, self.window.unit
        assert axis is not None
        run = whole_byte_run(window.bits)
        start = scalars.add(self.positions[axis], window.origin[axis], first[axis])
        count = scalars.binary("minui", scalars.binary("subi", self.sizes[axis], start), run)
        bits = scalars.add(scalars.binary("shli", 1, scalars.multiply(count, window.bits)), -1)
        for byte in range(run * window.bits // 8):
            own = scalars.binary("shrui", bits, 8 * byte)
            address = self(first, scalars.all_of([wanted, scalars.compare("ne", own, 0)]))
            mask = vectors.splat(value("arith.trunci", [own], types.integer(8)), 1)
            yield replace(address, displacement=address.displacement + byte), mask

    @numbered
    def _inside(self, axis: int, step: int) -> ir.Value:
        position = scalars.add(self.positions[axis], step)
        if self.window.starts_inside(axis):
            return scalars.compare("ult", position, self.remaining(axis))
        return scalars.compare("ult", scalars.add(position, self.window.origin[axis]), self.sizes[axis])

    def __call__(self, first: Coordinate, wanted: ir.Value | None = None) -> Address:
        window = self.window
        if self.skipped is not None and window.unit is not None:
            position = scalars.add(self.positions[window.unit], first[window.unit])
            wanted = scalars.all_of([scalars.compare("uge", position, self.skipped), wanted])
        if self.buffer is not None:
            return self.in_buffer(first, wanted)
        terms, inside = [], [self._inside(axis, first[axis]) for axis in window.cut]
        if self.picks is not None:
            terms.append(pick := self._pick(first))
            inside.append(scalars.compare("ne", pick, -1 << 63))
        for axis in (axis for axis in self.positions if window.axes[axis] != "i"):
            count, stride = (
                scalars.widen(scalars.add(self.positions[axis], first[axis])),
                window.strides[axis],
            )
            terms.append(self._along_unit(count) if axis == window.unit else scalars.multiply(count, stride))
        valid = scalars.all_of([self.present, wanted, *inside])
        return FlatAddress(window.pointer, scalars.add(self.start, scalars.add(*terms)), valid)

    def _pick(self, first: Coordinate) -> ir.Value:
        assert self.picks is not None
        sizes = types.shape_of(self.window.picks)
        return self.picks.at(tuple(position % size for position, size in zip(first, sizes, strict=True)))

    @numbered
    def _row_start(self, row: Coordinate) -> Number:
        """Where this thread's first element of a row is in the buffer."""
        window, positions, unit_bits = self.window, self.positions, self.unit.width
        strides = [scalars.shift_right(self._stride(axis), log2(unit_bits // 8)) for axis in window.rows]
        along = self._along_unit(0 if window.unit is None else positions.get(window.unit, 0), unit_bits)
        lane = scalars.add(along, *map(scalars.multiply, map(positions.get, window.rows), strides))
        return scalars.add(lane, *map(scalars.multiply, row, strides))

    def in_buffer(self, first: Coordinate, wanted: ir.Value | None = None) -> BufferAddress:
        window = self.window
        start = self._row_start(tuple(first[axis] for axis in window.rows))
        if self.picks is not None:
            pick, shift = self._pick(first), log2(self.unit.width // 8)
            start = scalars.add(start, scalars.binary("shrui", pick, shift) if shift else pick)
        masks = [self._inside(axis, first[axis]) for axis in window.cut if axis != window.checked_axis]
        column = 0 if window.unit is None else first[window.unit] * window.bits // self.unit.width
        return BufferAddress(self.buffer, start, scalars.all_of([*masks, wanted]), column)
