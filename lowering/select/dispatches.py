"""Makes a `gpu.func` of each kernel that is written as a `func.func`, as IREE's dispatches are."""

import re
from collections.abc import Iterator

from wavec.dialect import build, types
from wavec.dialect.build import attribute, before, create, error_at, is_kernel, walk
from wavec.dialect.mlir import ir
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
    for child in build.members(op):
        yield from _members(child) if child.name in _CONTAINERS else [child]


def _find_dispatches(members: list[ir.Operation], called: set[str]) -> list[ir.Operation]:
    """In a file with no marked kernel, each function that nothing calls and that returns nothing is one."""
    functions = [op for op in members if op.name == "func.func" and len(op.regions[0].blocks)]
    functions = [op for op in functions if attribute(op, "sym_name") not in called]
    marked = [op for op in functions if any(mark in op.attributes for mark in _DISPATCH_MARKS)]
    if marked or any(map(is_kernel, members)):
        return marked
    executed = [op for op in functions if op.parent.parent is not None] or functions  # the rest is host code
    return [op for op in executed if not op.attributes["function_type"].value.results]


def unwrap_dispatches(module: ir.Operation, target: Target) -> None:
    """Drops the host code around the dispatches, but not the functions that they call."""
    members = list(_members(module))
    functions = [op for op in members if op.name == "func.func"]
    calls = [op for function in functions for op in walk(function) if op.name == "func.call"]
    called = {call.attributes["callee"].value for call in calls}
    dispatches = _find_dispatches(members, called)
    if not dispatches and not any(map(is_kernel, members)):
        _explain_absence(members)
    if not dispatches:
        return
    wrappers = [child for child in build.members(module) if child.name != "gpu.module"]
    helpers = [op for op in functions if attribute(op, "sym_name") in called]
    with module.context, module.location:
        with ir.InsertionPoint(module.regions[0].blocks[0]):
            kernels = create("gpu.module", attributes={"sym_name": "dispatches"}, regions=1)
        body = kernels.regions[0].blocks.append()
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
        raise error_at(op, f"'{attribute(op, 'sym_name')}' {problem}")


def _block_size(function: ir.Operation) -> dict[str, ir.Attribute]:
    """The attribute for the kernel, if the function or the configuration beside it gives a size."""
    name = attribute(function, "sym_name")
    settings = str(function.attributes.get("translation_info"))
    for op in build.members(function.parent):
        if op.name == "iree_codegen.dispatch_config" and (heading := str(op).partition("\n")[0]):
            settings += heading if f"@{name} " in heading else ""
    if (wave := re.search(r"subgroup_size = (\d+)", settings)) and int(wave[1]) != WAVE_SIZE:
        advice = f"make it again for a target with {WAVE_SIZE}"
        raise error_at(function, f"'{name}' was made for waves of {wave[1]} lanes: {advice}")
    if size := re.search(r"workgroup_size = \[([\d, ]+)\]", settings):
        return {"known_block_size": ir.DenseI32ArrayAttr.get([*map(int, size[1].split(",")), 1, 1][:3])}
    known = function.attributes.get("gpu.known_block_size")
    return {} if known is None else {"known_block_size": known}


def _make_kernel(function: ir.Operation, parent: ir.Block) -> None:
    """Its arguments are the function's, then a pointer for each binding, then each push constant."""
    entry, inside = function.regions[0].blocks[0], walk(function)
    pointer, untyped = types.pointer(), ir.DictAttr.get({"wavec.type": ir.StringAttr.get("void*")})
    given = list(function.attributes.get("arg_attrs") or [ir.DictAttr.get({})] * len(entry.arguments))
    for index, argument in enumerate(entry.arguments):
        if str(argument.type) == "!stream.binding":
            argument.set_type(pointer)
            given[index] = untyped
    layouts = (op.attributes.get("layout") for op in inside if op.name.startswith("hal."))
    layout = str(next((each for each in layouts if each is not None), ""))
    pushed = int(stated[1]) if (stated := re.search(r"constants = (\d+)", layout)) else 0
    bound = layout.count("pipeline.binding")
    bindings = [entry.add_argument(pointer, function.location) for _ in range(bound)]
    constants = [entry.add_argument(types.integer(32), function.location) for _ in range(pushed)]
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
            with before(op):
                start = op.operands[0] if offset else build.constant(0, ir.IndexType.get())
            binding = bindings[op.attributes["binding"].value]
            _replace(op, "wavec.binding", [binding, start, *list(op.operands)[offset:]])
        elif op.name == "hal.interface.constant.load":
            cast = "arith.index_castui" if str(op.result.type) == "index" else "arith.bitcast"
            _replace(op, cast, [constants[op.attributes["ordinal"].value]])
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


def _replace(op: ir.Operation, name: str, operands: list[ir.Value], **attributes: ir.Attribute) -> None:
    with before(op):
        new = create(name, operands, list(op.results.types), attributes)
    for old, result in zip(op.results, new.results, strict=True):
        old.replace_all_uses_with(result)
    op.erase()
