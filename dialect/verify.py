"""Checks tile ops that came from text. An op is valid if `ops` would have made the same one."""

import re
from collections.abc import Callable
from typing import NamedTuple

from wavec.dialect import ops, types
from wavec.dialect.build import attribute, before, error_at, walk
from wavec.dialect.mlir import ir
from wavec.dialect.types import element_of, shape_of


class _Form(NamedTuple):
    operands: str  # a pattern over the letters of `_role`
    attributes: dict[str, type]
    remake: Callable[..., object]  # takes the result, if any, then the operands, then the attributes by name


def _window(result: ir.Value, pointer: ir.Value, offset: ir.Value, *rest: ir.Value, axes: str) -> ir.Value:
    rank = len(rest) // 3
    origin, sizes, strides = rest[:rank], rest[rank : 2 * rank], rest[2 * rank :]
    return ops.window(pointer, offset, origin, sizes, strides, axes, shape_of(result), element_of(result))


def _plain(make: Callable[..., object]) -> Callable[..., object]:
    return lambda _result, *operands, **attributes: make(*operands, **attributes)


def _shaped(make: Callable[..., object]) -> Callable[..., object]:
    return lambda result, *operands, **attributes: make(*operands, shape=shape_of(result), **attributes)


_FORMS = {
    "tile.window": _Form("pl(ii)+l+", {"axes": str}, _window),
    "tile.load": _Form("w", {}, _plain(ops.load)),
    "tile.stage": _Form("w", {}, _plain(ops.stage)),
    "tile.share": _Form("t", {}, _plain(ops.share)),
    "tile.read": _Form("s", {}, _plain(ops.read)),
    "tile.store": _Form("twt?", {}, _plain(ops.store)),
    "tile.atomic": _Form("twt?", {"kind": str}, lambda _, *operands, kind: ops.atomic(kind, *operands)),
    "tile.gather": _Form(
        "ptt", {}, lambda result, base, offsets, mask: ops.gather(base, offsets, mask, element_of(result))
    ),
    "tile.scatter": _Form("tptt", {}, _plain(ops.scatter)),
    "tile.atomic_scatter": _Form(
        "tptt", {"kind": str}, lambda _, *operands, kind: ops.atomic_scatter(kind, *operands)
    ),
    "tile.splat": _Form("[ilx]", {}, _shaped(ops.splat)),
    "tile.iota": _Form("", {"axis": int}, _shaped(ops.iota)),
    "tile.item": _Form("t", {}, _plain(ops.item)),
    "tile.broadcast": _Form("t", {}, _shaped(ops.broadcast)),
    "tile.reduce": _Form(
        "t", {"combine": str, "axis": int}, lambda _, tile, combine, axis: ops.reduce(combine, tile, axis)
    ),
    "tile.transpose": _Form("[ts]", {"order": tuple}, _plain(ops.transpose)),
    "tile.reshape": _Form("[ts]", {}, _shaped(ops.reshape)),
    "tile.slice": _Form("[ts]", {"start": tuple}, _shaped(ops.slice_)),
    "tile.concatenate": _Form("t+", {"axis": int}, lambda _, *tiles, axis: ops.concatenate(tiles, axis)),
    "tile.mma": _Form(
        "[ts]{2}t([ts]{2})?", {}, lambda _, a, b, total, *scales: ops.mma(a, b, total, scales or None)
    ),
}


def _role(operand: ir.Value) -> str:
    if types.is_tile(operand):
        return "t"
    if types.is_shared(operand):
        return "s"
    if types.is_window(operand):
        return "p" if isinstance(operand.owner, ir.Block) else "w"
    return {"i32": "i", "i64": "l"}.get(str(operand.type), "x")


def verify(kernel: ir.Operation) -> None:
    for op in [op for op in walk(kernel) if op.name.startswith("tile.")]:
        if (form := _FORMS.get(op.name)) is None:
            raise error_at(op, f"the tile dialect has no op {op.name}")
        if not re.fullmatch(form.operands, "".join(map(_role, op.operands))):
            raise error_at(op, f"{op.name} cannot take ({', '.join(str(each.type) for each in op.operands)})")
        attributes = {name: attribute(op, name) for name in form.attributes}
        for name, kind in form.attributes.items():
            if not isinstance(attributes[name], kind):
                raise error_at(op, f"{op.name} needs the attribute {name!r}")
        _compare(op, form, attributes)


def _compare(op: ir.Operation, form: _Form, attributes: dict[str, object]) -> None:
    found = [result.type for result in op.results]
    if len(found) != (op.name not in ("tile.store", "tile.scatter")):
        raise error_at(op, f"{op.name} cannot have {len(found)} results")
    with before(op):
        scratch = ir.Module.create()
        with ir.InsertionPoint(scratch.body):
            form.remake(op.result if found else None, *op.operands, **attributes)
    twin = scratch.body.operations[0].operation
    expected = [result.type for result in twin.results]
    twin.erase()
    if expected != found:
        raise error_at(op, f"{op.name} gives {expected[0]}, not {found[0]}")
