"""Creates and reads MLIR ops by name, at the ambient insertion point and location.

An op's hash follows its operands and attributes, so a table that outlives changes is keyed by value.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cmp_to_key
from typing import Any

from wavec.dialect.mlir import ir, source_location
from wavec.errors import CompileError
from wavec.remarks import Kind, remark

PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")  # of `arith.cmpi`, in order


def create(
    name: str,
    operands: Sequence[ir.Value] = (),
    results: Sequence[ir.Type] = (),
    attributes: dict[str, Any] | None = None,
    regions: int = 0,
) -> ir.Operation:
    """A new op. Attributes may be Python values; those that are None or False are left out."""
    given = attributes and {
        key: to_attribute(item) for key, item in attributes.items() if item is not None and item is not False
    }
    return ir.Operation.create(name, results, operands, given, None, regions).operation


def value(name: str, operands: Sequence[ir.Value], result: ir.Type, **attributes: Any) -> ir.Value:
    """The result of a new op that has one."""
    return create(name, operands, [result], attributes).result


def number_attribute(number: float, of_type: ir.Type) -> ir.Attribute:
    is_float = isinstance(of_type, ir.FloatType)
    return ir.FloatAttr.get(of_type, number) if is_float else ir.IntegerAttr.get(of_type, int(number))


def constant(number: float, scalar_type: ir.Type) -> ir.Value:
    return value("arith.constant", [], scalar_type, value=number_attribute(number, scalar_type))


def segments(*sizes: int) -> dict[str, ir.Attribute]:
    """The attribute that says how many operands of an upstream op fall in each of its groups."""
    return {"operandSegmentSizes": ir.DenseI32ArrayAttr.get(sizes)}


def to_attribute(item: Any) -> ir.Attribute:
    if item is True:
        return ir.UnitAttr.get()
    if isinstance(item, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), item)
    if isinstance(item, (tuple, list)):
        return ir.DenseI64ArrayAttr.get(list(item))
    return ir.StringAttr.get(item) if isinstance(item, str) else item


def attribute(op: ir.Operation, name: str, default: Any = None) -> Any:
    """An op's attribute as a Python value."""
    kind = type(found := op.attributes.get(name))
    if kind in (ir.IntegerAttr, ir.StringAttr, ir.FloatAttr, ir.BoolAttr):
        return found.value
    if kind is ir.DenseI64ArrayAttr:
        return tuple(found)
    return default if found is None else kind is ir.UnitAttr or found


def definition(result: ir.Value) -> ir.Operation | None:
    """The op that computes a value, or None for a block argument."""
    owner = result.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def defining_name(result: ir.Value) -> str | None:
    return op.name if (op := definition(result)) else None


def children(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block]


def blocks(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region]


def members(op: ir.Operation) -> list[ir.Operation]:
    """The ops directly inside `op`."""
    return [child.operation for region in op.regions for block in region for child in block]


def walk(op: ir.Operation) -> list[ir.Operation]:
    """Every op inside `op`, in program order, each before those inside it."""
    found = []
    for inner in members(op):  # the bindings' own walk takes twice as long
        found.append(inner)
        if len(inner.regions):
            found += walk(inner)
    return found


def gpu_functions(module: ir.Operation) -> Iterator[ir.Operation]:
    for op in members(module):
        if op.name in ("gpu.module", "builtin.module"):
            yield from gpu_functions(op)
        elif op.name == "gpu.func":
            yield op


def in_order(ops: Iterable[ir.Operation]) -> list[ir.Operation]:
    """Ops of one block, as they stand in it."""
    is_before = ir.Operation.is_before_in_block
    return sorted(ops, key=cmp_to_key(lambda op, other: -1 if is_before(op, other) else 1))


def users(result: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in result.uses]


def is_kernel(op: ir.Operation) -> bool:
    return op.name == "gpu.func" and ("kernel" in op.attributes or "gpu.kernel" in op.attributes)


def error_at(op: ir.Operation, message: str) -> CompileError:
    return CompileError(message, source_location(op.location))


def remark_at(op: ir.Operation, kind: Kind, reason: str) -> None:
    """Tells the author that an op takes a slow path."""
    remark(source_location(op.location), kind, reason)


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops around `op`, from the inside out."""
    while (op := op.parent) is not None:
        yield op


@contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    """Creates ops just before `op`, with its location."""
    with ir.InsertionPoint(op), op.location:
        yield


@contextmanager
def after(op: ir.Operation) -> Iterator[None]:
    with ir.InsertionPoint.after(op), op.location:
        yield


def clone(op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Operation:
    """A copy of an op with no regions, on other operands."""
    copy = op.clone().operation
    for position, operand in enumerate(operands):
        copy.operands[position] = operand
    return copy


def replace(op: ir.Operation, result: ir.Value) -> None:
    op.result.replace_all_uses_with(result)
    op.erase()


def set_attributes(op: ir.Operation, **attributes: Any) -> None:
    for name, item in attributes.items():
        op.attributes[name] = to_attribute(item)


def retyped(op: ir.Operation, operands: Sequence[ir.Value], results: Sequence[ir.Type]) -> ir.Operation:
    """An op with the name and attributes of another, but a new signature and empty regions."""
    attributes = {name: op.attributes[name] for name in op.attributes}
    return create(op.name, operands, results, attributes, regions=len(op.regions))


def isolate(function: ir.Operation) -> list[ir.Value]:
    """Copies in the outer constants that a function uses. Any other outer value becomes a last argument."""
    body, inside = blocks(function)[0], walk(function)
    holders = (block for op in (function, *inside) for block in blocks(op))
    own = {*(each for op in inside for each in op.results), *(each for b in holders for each in b.arguments)}
    stand_ins: dict[ir.Value, ir.Value] = {}
    for op in inside:
        for position, outer in [each for each in enumerate(op.operands) if each[1] not in own]:
            if outer not in stand_ins and defining_name(outer) == "arith.constant":
                stand_ins[outer] = outer.owner.clone(ir.InsertionPoint.at_block_begin(body)).result
            elif outer not in stand_ins:
                stand_ins[outer] = body.add_argument(outer.type, function.location)
            op.operands[position] = stand_ins[outer]
    return [outer for outer, inner in stand_ins.items() if definition(inner) is None]
