"""Constants, selects, and ops that rearrange a vector's elements, which mostly take no instruction."""

import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from math import prod

from wavec.dialect.mlir import ir
from wavec.errors import CompileError
from wavec.lowering.select import booleans, elements, floats, formats, integers, sums
from wavec.lowering.select.builder import Word
from wavec.lowering.select.elements import Element, Field
from wavec.lowering.select.kernel_ir import OpNode, Var
from wavec.lowering.select.selector import Packed, Selected, Selector, lowers
from wavec.lowering.select.sums import Sum
from wavec.lowering.select.types import Type, static

_LITERAL = re.compile(r"true|false|0x[0-9A-F]+|-?[0-9][0-9.eE+-]*")


@lowers("arith.constant")
def _constant(b: Selector, node: OpNode) -> Selected:
    """Reads the attribute's text, since the bindings cannot give the elements of every type."""
    kind, attribute = node.result.type, node.attribute("value")
    if isinstance(attribute, ir.IntegerAttr):
        return [attribute.value % (1 << kind.width)]
    text = str(attribute).partition(" :")[0]
    if text.startswith('dense<"0x'):
        data, size = bytes.fromhex(text[9:-2]), -(-kind.width // 8)
        values = [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]
    else:
        values = [_bits_of(literal, kind) for literal in _LITERAL.findall(text)]
    if text.startswith(("dense_resource", "sparse")) or len(values) not in (1, kind.count):
        raise CompileError("only dense constants are supported")
    return values * (kind.count // len(values))


def _bits_of(literal: str, kind: Type) -> int:
    if literal in ("true", "false"):
        return int(literal == "true")
    if kind.is_float and not literal.startswith("0x"):
        return formats.encode(float(literal), kind.name)
    return int(literal, 0) % (1 << kind.width)


@lowers("ub.poison", "llvm.mlir.poison", "llvm.mlir.undef")
def _undefined(b: Selector, node: OpNode) -> Selected:
    return [0] * node.result.type.count


@lowers("arith.bitcast", "vector.bitcast", "vector.shape_cast", "llvm.bitcast")
def _reinterpret(b: Selector, node: OpNode) -> Selected:
    (source,) = node.operands
    value, widths = b.values[source], (source.type.width, node.result.type.width)
    if widths == (8, 4) and isinstance(value, list) and all(isinstance(each, Word | Field) for each in value):
        places = (elements.locate(b, byte) for byte in value)  # so that they are read where they lie
        return [elements.unpack_one(b, [word], 4, at // 4 + half) for word, at in places for half in (0, 1)]
    return value if widths[0] == widths[1] else Packed(b.dwords(source))


def select(b: Selector, conditions: Sequence[Element], x: Var, y: Var) -> Selected:
    kind = x.type
    group = 32 // kind.width if kind.width in (4, 8, 16) else 0
    if group and all(conditions[index] == conditions[index - index % group] for index in range(kind.count)):
        chosen = map(elements.as_bool, conditions[::group])
        return Packed(list(map(partial(booleans.select, b), chosen, b.dwords(x), b.dwords(y))))
    columns = zip(map(elements.as_bool, conditions), b.elements(x), b.elements(y), strict=True)
    return [elements.select(b, *column, kind.width) for column in columns]


def _positions(shape: Sequence[int], ranges: Sequence[Sequence[int]]) -> list[int]:
    """Where these coordinates lie in the flattened vector. Axes without a range are taken whole."""
    positions = [0]
    for axis, size in enumerate(shape):
        indices = ranges[axis] if axis < len(ranges) else range(size)
        positions = [position * size + index for position in positions for index in indices]
    return positions


def gather(b: Selector, sources: Sequence[Var], positions: Sequence[int]) -> Selected:
    """Elements of the sources laid end to end. Whole dwords stay whole."""
    width = sources[0].type.width
    group = 32 // width if width in (4, 8, 16) else 0
    if group and all(
        isinstance(b.values[source], Packed) and source.type.bits % 32 == 0 for source in sources
    ):
        firsts = positions[::group]
        whole = [first - first % group + offset for first in firsts for offset in range(group)]
        if whole[: len(positions)] == list(positions):
            pool = [dword for source in sources for dword in b.dwords(source)]
            return Packed([pool[first // group] for first in firsts])
    if len(sources) == 1:
        return [b.element(sources[0], position) for position in positions]
    joined = [element for source in sources for element in b.elements(source)]
    return [joined[position] for position in positions]


@lowers("vector.shuffle")
def _shuffle(b: Selector, node: OpNode) -> Selected:
    row = prod(node.result.type.shape[1:])
    return gather(
        b, node.operands, [max(pick, 0) * row + at for pick in node.attribute("mask") for at in range(row)]
    )


@lowers("vector.extract_strided_slice")
def _extract_slice(b: Selector, node: OpNode) -> Selected:
    return gather(b, node.operands, _slice_positions(node, node.operands[0], node.numbers("sizes")))


def _slice_positions(node: OpNode, whole: Var, sizes: Sequence[int]) -> list[int]:
    ranges = [range(at, at + size) for at, size in zip(node.numbers("offsets"), sizes, strict=True)]
    return _positions(whole.type.shape, ranges)


def _inserted(b: Selector, part: Var, whole: Var, positions: list[int]) -> Selected:
    picks = list(range(whole.type.count))
    for index, position in enumerate(positions):
        picks[position] = whole.type.count + index
    return gather(b, [whole, part], picks)


@lowers("vector.insert_strided_slice")
def _insert_slice(b: Selector, node: OpNode) -> Selected:
    part, whole = node.operands
    sizes = (1,) * (len(whole.type.shape) - len(part.type.shape)) + part.type.shape
    return _inserted(b, part, whole, _slice_positions(node, whole, sizes))


def _start(b: Selector, node: OpNode, shape: Sequence[int], dynamic: Sequence[Var]) -> Sum:
    """The flat position at which `vector.extract` or `vector.insert` works."""
    start, remaining = sums.ZERO, iter(dynamic)
    for axis, position in enumerate(map(static, node.attribute("static_position"))):
        step = prod(shape[axis + 1 :])
        if position is None:
            start = sums.add(b, start, sums.scale(sums.truncate(b.sum(next(remaining))), step, 32), 32)
        else:
            start = start.plus(position * step)
    return start


@lowers("vector.extract")
def _extract(b: Selector, node: OpNode) -> Selected:
    source, *dynamic = node.operands
    size, start = node.result.type.count, _start(b, node, source.type.shape, dynamic)
    if not start.terms:
        first = start.constant % source.type.count  # a position out of range gives poison
        return gather(b, [source], range(first, first + size))
    pool = b.elements(source)
    chosen = list(pool[:size])
    for first in range(size, len(pool), size):
        here = integers.compare(b, "eq", 32, start, first)
        chosen = [
            elements.select(b, here, pool[first + at], chosen[at], source.type.width) for at in range(size)
        ]
    return chosen


@lowers("vector.insert")
def _insert(b: Selector, node: OpNode) -> Selected:
    part, whole, *dynamic = node.operands
    size, start, new = part.type.count, _start(b, node, whole.type.shape, dynamic), b.elements(part)
    if not start.terms:
        first = start.constant % whole.type.count
        return _inserted(b, part, whole, list(range(first, first + size)))
    return [
        elements.select(
            b, integers.compare(b, "eq", 32, start, at - at % size), new[at % size], old, whole.type.width
        )
        for at, old in enumerate(b.elements(whole))
    ]


@lowers("vector.broadcast")
def _broadcast(b: Selector, node: OpNode) -> Selected:
    source, shape = node.operands[0].type, node.result.type.shape
    if source.count == 1:
        return [b.element(node.operands[0])] * node.result.type.count
    padded = (1,) * (len(shape) - len(source.shape)) + source.shape
    ranges = [range(size) if own == size else [0] * size for own, size in zip(padded, shape, strict=True)]
    return gather(b, node.operands, _positions(padded, ranges))


def _transposed(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    steps = [range(0, prod(shape[axis:]), prod(shape[axis + 1 :])) for axis in order]
    return [sum(offsets) for offsets in product(*steps)]


@lowers("vector.transpose")
def _transpose(b: Selector, node: OpNode) -> Selected:
    return gather(b, node.operands, _transposed(node.operands[0].type.shape, node.numbers("permutation")))


@lowers("vector.interleave")
def _interleave(b: Selector, node: OpNode) -> Selected:
    return gather(b, node.operands, _transposed((2, node.operands[0].type.count), (1, 0)))


@lowers("vector.deinterleave")
def _deinterleave(b: Selector, node: OpNode) -> None:
    b.bind(
        node.results, [gather(b, node.operands, range(odd, node.operands[0].type.count, 2)) for odd in (0, 1)]
    )


@lowers("vector.from_elements")
def _from_elements(b: Selector, node: OpNode) -> Selected:
    return [b.element(operand) for operand in node.operands]


@lowers("vector.to_elements")
def _to_elements(b: Selector, node: OpNode) -> None:
    b.bind(node.results, [[element] for element in b.elements(node.operands[0])])


@lowers("vector.step")
def _step(b: Selector, node: OpNode) -> Selected:
    return [index % (1 << node.result.type.width) for index in range(node.result.type.count)]


@lowers("vector.create_mask", "vector.constant_mask")
def _mask(b: Selector, node: OpNode) -> Selected:
    sizes: Sequence[Element] = list(map(b.element, node.operands)) or node.numbers("mask_dim_sizes")
    axes = [
        [integers.compare(b, "sgt", 64, size, index) for index in range(length)]
        for size, length in zip(sizes, node.result.type.shape or (1,), strict=True)
    ]
    return [reduce(partial(booleans.combine, b, "and"), inside) for inside in product(*axes)]


def combiner(b: Selector, kind: str, of: Type, flags: floats.Flags = frozenset()) -> Callable[..., Element]:
    """The operation that a reduction's kind names: `add`, `maxsi`, `minnumf` and so on."""
    name = f"arith.{kind}" + ("" if kind.startswith(("min", "max")) else "f" if of.is_float else "i")
    if of.is_float:
        return partial(floats.compute, b, floats.OPERATIONS[name], of, flags)
    return partial(integers.apply, b, name, of.width)


@lowers("vector.reduction")
def _reduce(b: Selector, node: OpNode) -> Selected:
    source, *initial = node.operands
    combine = combiner(b, node.keyword("kind"), source.type, b.flags(node))
    return [reduce(combine, [*map(b.element, initial), *b.elements(source)])]


@lowers("vector.multi_reduction")
def _reduce_axes(b: Selector, node: OpNode) -> Selected:
    source, initial = node.operands
    shape, reduced = source.type.shape, node.numbers("reduction_dims")
    order = [axis for axis in range(len(shape)) if axis not in reduced] + sorted(reduced)
    pool, combine = b.elements(source), combiner(b, node.keyword("kind"), source.type)
    rows, length = [pool[at] for at in _transposed(shape, order)], len(pool) // initial.type.count
    return [
        reduce(combine, rows[index * length : (index + 1) * length], first)
        for index, first in enumerate(b.elements(initial))
    ]
