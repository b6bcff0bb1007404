"""Makes a `gpu.func` of each kernel that is written as a `func.func`, as IREE's dispatches are."""

import re
from collections.abc import Iterator

from wavec.dialect.mlir import ir, source_location
from wavec.errors import CompileError
from wavec.lowering.select.kernel_ir import children, descendants
from wavec.machine.targets import Target
from wavec.targets import WAVE_SIZE

_CONTAINERS = (
    "builtin.module",
    "gpu.module",
    "stream.executable",
    "hal.executable",
    "hal.executable.variant",
)
_DISPATCH_MARKS = ("translation_info", "gpu.known_block_size")


def _members(op: ir.Operation) -> Iterator[ir.Operation]:
    for child in children(op):
        yield from _members(child) if child.name in _CONTAINERS else [child]


def _name(function: ir.Operation) -> str:
    return str(function.attributes["sym_name"].value)


def _is_kernel(op: ir.Operation) -> bool:
    return op.name == "gpu.func" and ("kernel" in op.attributes or "gpu.kernel" in op.attributes)


def _find_dispatches(members: list[ir.Operation], called: set[str]) -> list[ir.Operation]:
    """In a file with no marked kernel, each function that nothing calls and that returns nothing is one."""
    functions = [op for op in members if op.name == "func.func" and len(op.regions[0].blocks)]
    functions = [op for op in functions if _name(op) not in called]
    marked = [op for op in functions if any(mark in op.attributes for mark in _DISPATCH_MARKS)]
    if marked or any(map(_is_kernel, members)):
        return marked
    executed = [op for op in functions if op.parent.parent is not None] or functions  # the rest is host code
    return [op for op in executed if not op.attributes["function_type"].value.results]


def unwrap_dispatches(module: ir.Operation, target: Target) -> None:
    """Drops the host code around the dispatches, but not the functions that they call."""
    members = list(_members(module))
    functions = [op for op in members if op.name == "func.func"]
    calls = [op for function in functions for op in descendants(function) if op.name == "func.call"]
    called = {call.attributes["callee"].value for call in calls}
    dispatches = _find_dispatches(members, called)
    if not dispatches and not any(map(_is_kernel, members)):
        _explain_absence(members)
    if not dispatches:
        return
    wrappers = [child for child in children(module) if child.name != "gpu.module"]
    helpers = [op for op in functions if _name(op) in called]
    with module.context, module.location:
        name = {"sym_name": ir.StringAttr.get("dispatches")}
        kernels = ir.Operation.create("gpu.module", attributes=name, regions=1)
        body = kernels.regions[0].blocks.append()
        module.regions[0].blocks[0].append(kernels)
        for helper in helpers:
            if helper.parent.name != "gpu.module" and any(helper.parent == op.parent for op in dispatches):
                helper.clone(ir.InsertionPoint(body))
        for function in dispatches:
            with function.location:
                _make_kernel(function, body if function.parent.name != "gpu.module" else function.block)
    for op in [op for op in dispatches if op.parent.name == "gpu.module"] + wrappers:
        op.erase()


def _explain_absence(members: list[ir.Operation]) -> None:
    for op in members:
        if op.name == "llvm.func":
            problem = (
                "is in the LLVM dialect, which wavec does not read: give the IR from before that lowering"
            )
        elif op.name in ("func.func", "util.func") and len(op.regions[0].blocks):
            problem = (
                "is not a kernel, which returns nothing and stores its results in memref arguments. "
                "From IREE, take the dump of --mlir-print-ir-before=iree-convert-to-rocdl"
            )
        else:
            continue
        raise CompileError(f"'{_name(op)}' {problem}", source_location(op.location))


def _block_size(function: ir.Operation) -> dict[str, ir.Attribute]:
    """The attribute for the kernel, if the function or the configuration beside it gives a size."""
    name = _name(function)
    settings = str(function.attributes.get("translation_info"))
    for op in children(function.parent):
        if op.name == "iree_codegen.dispatch_config" and (heading := str(op).partition("\n")[0]):
            settings += heading if f"@{name} " in heading else ""
    if (wave := re.search(r"subgroup_size = (\d+)", settings)) and int(wave[1]) != WAVE_SIZE:
        message = (
            f"'{name}' was made for waves of {wave[1]} lanes: make it again for a target with {WAVE_SIZE}"
        )
        raise CompileError(message, source_location(function.location))
    if size := re.search(r"workgroup_size = \[([\d, ]+)\]", settings):
        return {"known_block_size": ir.DenseI32ArrayAttr.get([*map(int, size[1].split(",")), 1, 1][:3])}
    known = function.attributes.get("gpu.known_block_size")
    return {} if known is None else {"known_block_size": known}


def _make_kernel(function: ir.Operation, parent: ir.Block) -> None:
    """Its arguments are the function's, then a pointer for each binding, then each push constant."""
    entry, inside = function.regions[0].blocks[0], descendants(function)
    pointer, untyped = (
        ir.Type.parse("memref<1xi8>"),
        ir.DictAttr.get({"wavec.type": ir.StringAttr.get("void*")}),
    )
    given = list(function.attributes.get("arg_attrs") or [ir.DictAttr.get({})] * len(entry.arguments))
    for index, argument in enumerate(entry.arguments):
        if str(argument.type) == "!stream.binding":
            argument.set_type(pointer)
            given[index] = untyped
    layouts = [
        op.attributes["layout"] for op in inside if op.name.startswith("hal.") and "layout" in op.attributes
    ]
    layout = str(layouts[0]) if layouts else ""
    bindings = [
        entry.add_argument(pointer, function.location) for _ in range(layout.count("pipeline.binding"))
    ]
    count = re.search(r"constants = (\d+)|$", layout)
    constants = [
        entry.add_argument(ir.Type.parse("i32"), function.location)
        for _ in range(int((count and count[1]) or 0))
    ]
    given += [untyped] * len(bindings) + [ir.DictAttr.get({})] * len(constants)
    attributes = {
        **{name: function.attributes[name] for name in function.attributes if name.startswith("wavec.")},
        **_block_size(function),
        "sym_name": function.attributes["sym_name"],
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(entry.arguments.types), [])),
        "arg_attrs": ir.ArrayAttr.get(given),
        "kernel": ir.UnitAttr.get(),
    }
    for op in inside:
        if op.name == "func.return":
            _replace(op, "gpu.return", [])
        elif op.name == "stream.binding.subspan":
            _replace(op, "wavec.binding", list(op.operands))
        elif op.name == "hal.interface.binding.subspan":
            offset = op.attributes["operandSegmentSizes"][0]
            start = op.operands[0] if offset else _constant_zero(op)
            _replace(
                op,
                "wavec.binding",
                [bindings[op.attributes["binding"].value], start, *list(op.operands)[offset:]],
            )
        elif op.name == "hal.interface.constant.load":
            constant = constants[op.attributes["ordinal"].value]
            _replace(
                op, "arith.bitcast" if str(op.result.type) != "index" else "arith.index_castui", [constant]
            )
        elif op.name in _WORKGROUP_OPS:
            axis = ir.Attribute.parse(f"#gpu.dim<{'xyz'[op.attributes['dimension'].value]}>")
            _replace(op, _WORKGROUP_OPS[op.name], [], dimension=axis)
    kernel = ir.Operation.create("gpu.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(parent))
    for block in list(function.regions[0].blocks):
        block.append_to(kernel.regions[0])


_WORKGROUP_OPS = {
    "hal.interface.workgroup.id": "gpu.block_id",
    "hal.interface.workgroup.count": "gpu.grid_dim",
    "hal.interface.workgroup.size": "gpu.block_dim",
}


def _constant_zero(before: ir.Operation) -> ir.Value:
    zero = ir.IntegerAttr.get(ir.IndexType.get(), 0)
    return ir.Operation.create(
        "arith.constant", [zero.type], [], {"value": zero}, ip=ir.InsertionPoint(before)
    ).result


def _replace(op: ir.Operation, name: str, operands: list[ir.Value], **attributes: ir.Attribute) -> None:
    types = list(op.results.types)
    new = ir.Operation.create(name, types, operands, attributes, loc=op.location, ip=ir.InsertionPoint(op))
    for old, result in zip(op.results, new.results, strict=True):
        old.replace_all_uses_with(result)
    op.erase()
