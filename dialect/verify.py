"""Checks tile ops, which MLIR itself does not know, against their definitions."""

import dataclasses
import functools
import re
import typing
from types import UnionType

from wavec.dialect import array_ops, axis_ops, ops, types  # noqa: F401 (importing them defines the ops)
from wavec.dialect.build import walk
from wavec.dialect.definition import Foreign, Op, group_length, is_tile_op, kind_of, refuse
from wavec.dialect.mlir import ir


def verify(kernel: ir.Operation) -> None:
    for op in filter(is_tile_op, walk(kernel)):
        with op.location:
            _verify(op, kind_of(op))


def _verify(op: ir.Operation, kind: type[Op]) -> None:
    if kind is Foreign:
        refuse(f"the tile dialect has no op {op.name}")
    operands = kind.operand_fields.values()
    group = f"{{{group_length(operands, len(op.operands))}}}"
    pattern = "".join(f"[{roles}]{arity.replace('*', group)}" for roles, arity in operands)
    if not re.fullmatch(pattern, "".join(map(types.role_of, op.operands))):
        refuse(f"{op.name} cannot take ({', '.join(str(each.type) for each in op.operands)})")
    if kind.result_fields and len(op.results) != 1:
        refuse(f"{op.name} cannot have {len(op.results)} results")
    record = Op.of(op)
    for name, annotation in kind.attribute_fields.items():
        if not isinstance(getattr(record, name, dataclasses.MISSING), _classes(annotation)):
            refuse(f"{op.name} needs a valid attribute {name!r}")
    expected = record.verified_types()
    if len(op.results) != len(expected):
        refuse(f"{op.name} cannot have {len(op.results)} results")
    for wanted, result in zip(expected, op.results, strict=True):
        if types.without_layout(wanted) != types.without_layout(result.type):
            refuse(f"{op.name} gives {wanted}, not {result.type}")


@functools.cache
def _classes(annotation: typing.Any) -> tuple[type, ...]:
    """Those that a value of a type such as `tuple[int, ...] | None` may have."""
    choices = typing.get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    return tuple(typing.get_origin(choice) or choice for choice in choices)
