"""Records how little the kernel asks of its tensors, so that one binary serves as many launches as it can."""

from dataclasses import replace

from wavec.dialect import ops, types
from wavec.dialect.build import blocks, walk
from wavec.dialect.definition import Effect, has_effect
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.facts import Facts, constant_of, tensor_class, tensor_field
from wavec.lowering.tiles.kernel import pointers_of
from wavec.lowering.tiles.windows import Window
from wavec.machine.targets import Target
from wavec.signature import NEAR, reached_through


def describe_arguments(kernel: ir.Operation, _target: Target) -> None:
    body, facts = walk(kernel), Facts()
    written = {pointer for op in body if has_effect(op, Effect.WRITES_GLOBAL) for pointer in pointers_of(op)}
    relied_on: set[tuple[ir.Value, int | None]] = set()
    near: set[ir.Value] = set()
    for window in (Window(op.result, facts) for op in body if ops.Window.matches(op)):
        if window.picks is not None and window.fits_buffer:
            near.add(window.pointer)
        for axis in window.rows:
            if constant_of(stride := window.strides[axis]) is None:
                field = tensor_field(stride)
                relied_on.add((window.pointer, field and field.axis))
    if "arg_attrs" not in kernel.attributes:
        return
    described = list(kernel.attributes["arg_attrs"])
    by_name: dict[str, ir.Value] = {}
    for number, argument in enumerate(blocks(kernel)[0].arguments):
        if types.is_global(argument) and (known := tensor_class(argument)):
            attributes = {named.name: named.attr for named in described[number]}
            if "wavec.name" in attributes:  # the tensors of a list are all used as its first is
                argument = by_name.setdefault(reached_through(attributes["wavec.name"].value), argument)
            axes = "".join(
                letter if letter == "u" or {(argument, axis), (argument, None)} & relied_on else "a"
                for axis, letter in enumerate(known.axes)
            )
            needed = replace(known, axes=axes, reach=NEAR * (argument in near))
            attributes["wavec.type"] = ir.StringAttr.get(str(needed))
            if argument not in written:
                attributes["llvm.readonly"] = ir.UnitAttr.get()
            described[number] = ir.DictAttr.get(attributes)
    kernel.attributes["arg_attrs"] = ir.ArrayAttr.get(described)
