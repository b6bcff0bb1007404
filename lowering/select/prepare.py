"""The MLIR passes that bring per-thread input into the form that selection reads."""

import re
from collections.abc import Callable, Iterator

from wavec.dialect.mlir import ir, source_location
from wavec.errors import CompileError
from wavec.lowering.select.kernel_ir import MAX_NESTING
from wavec.machine.targets import Target

_MAX_INLINED_OPS = 100_000

# Generic syntax of older MLIR releases, and today's.
_RESPELLINGS = {
    r"#gpu<(dim|shuffle_mode|all_reduce_op|broadcast) (\w+)>": r"#gpu.\1<\2>",
    r"#amdgpu<mfma_perm_b (\w+)>": r"#rocdl.mfma_perm_b<\1>",
    r"#amdgpu<dpp_perm (\w+)>": r"#amdgpu.dpp_perm<\1>",
    r"#amdgpu<sched_barrier_opt <?([\w|]+)>?>": r"#rocdl.sched_group_mask<\1>",
    r"(#iree_codegen\.translation_info<pipeline = )None": r"\1#iree_codegen.no_pipeline",
    r'"(hal\.tensor|hal\.buffer_view|flow)\.': r'"host.\1.',  # host code, which is dropped unread
}


def upgrade_syntax(text: str) -> str:
    for old, new in _RESPELLINGS.items():
        text = re.sub(old, new, text)
    return text


def _children(op: ir.Operation) -> list[ir.Operation]:
    return [child.operation for region in op.regions for block in region for child in block]


def _dispatched(op: ir.Operation) -> Iterator[ir.Operation]:
    for child in _children(op):
        if child.name == "func.func" and "translation_info" in child.attributes:
            yield child
        elif child.name in ("stream.executable", "builtin.module"):
            yield from _dispatched(child)


def unwrap_dispatches(module: ir.Operation, target: Target) -> None:
    """Turns IREE's dispatch functions into kernels, and drops the host code around them."""
    functions = list(_dispatched(module))
    if not functions:
        return
    wrappers = [child for child in _children(module) if child.name != "gpu.module"]
    with module.context, module.location:
        name = {"sym_name": ir.StringAttr.get("dispatches")}
        kernels = ir.Operation.create(
            "gpu.module", attributes=name, regions=1, ip=ir.InsertionPoint(wrappers[0])
        )
        body = kernels.regions[0].blocks.append()
        for function in functions:
            with function.location:
                _make_kernel(function, body)
    for wrapper in wrappers:
        wrapper.erase()


def _make_kernel(function: ir.Operation, parent: ir.Block) -> None:
    size = re.search(r"workgroup_size = \[([\d, ]+)\]", str(function.attributes["translation_info"]))
    if size is None:
        raise CompileError("translation_info gives no workgroup_size", source_location(function.location))
    old, pointer = function.regions[0].blocks[0], ir.Type.parse("memref<1xi8>")
    bindings = [str(argument.type) == "!stream.binding" for argument in old.arguments]
    types = [
        pointer if bound else argument.type for argument, bound in zip(old.arguments, bindings, strict=True)
    ]
    untyped = {"wavec.type": ir.StringAttr.get("void*")}
    attributes = {
        "sym_name": function.attributes["sym_name"],
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, [])),
        "arg_attrs": ir.ArrayAttr.get([ir.DictAttr.get(untyped if bound else {}) for bound in bindings]),
        "known_block_size": ir.DenseI32ArrayAttr.get([*map(int, size[1].split(",")), 1, 1][:3]),
        "kernel": ir.UnitAttr.get(),
    }
    kernel = ir.Operation.create("gpu.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(parent))
    new = kernel.regions[0].blocks.append(*types)
    end = ir.Operation.create("gpu.return", ip=ir.InsertionPoint(new))
    for op in list(old)[:-1]:
        op.move_before(end)
    for before, after in zip(old.arguments, new.arguments, strict=True):
        before.replace_all_uses_with(after)
        for span in [
            use.owner.operation for use in after.uses if use.owner.operation.name == "stream.binding.subspan"
        ]:
            view = ir.Operation.create(
                "memref.view",
                [span.result.type],
                list(span.operands),
                loc=span.location,
                ip=ir.InsertionPoint(span),
            )
            span.result.replace_all_uses_with(view.result)
            span.erase()


def _descendants(op: ir.Operation) -> list[ir.Operation]:
    found: list[ir.Operation] = []

    def visit(inner: ir.Operation) -> ir.WalkResult:
        found.append(inner)
        return ir.WalkResult.ADVANCE

    op.walk(visit)
    return found


def inline_calls(module: ir.Operation, target: Target) -> None:
    for parent in _children(module):
        members = _children(parent) if parent.name == "gpu.module" else []
        helpers = {op.attributes["sym_name"].value: op for op in members if op.name == "func.func"}
        kernels = [op for op in members if op.name == "gpu.func"] if helpers else []
        pending, copied = (
            [(op, 0) for kernel in kernels for op in _descendants(kernel) if op.name == "func.call"],
            0,
        )
        while pending:
            call, depth = pending.pop()
            name = call.attributes["callee"].value
            inside = (
                _inline(call, helpers[name])
                if name in helpers and len(helpers[name].regions[0].blocks) == 1
                else []
            )
            copied += len(inside)
            pending += [(op, depth + 1) for op in inside if op.name == "func.call"]
            if depth > MAX_NESTING or copied > _MAX_INLINED_OPS:
                message = (
                    f"calls to '{name}' nest over {MAX_NESTING} deep or inline to over {_MAX_INLINED_OPS} ops"
                )
                raise CompileError(message, source_location(helpers[name].location))


def _inline(call: ir.Operation, callee: ir.Operation) -> list[ir.Operation]:
    """Returns the ops that take the call's place."""
    copy = callee.clone(ir.InsertionPoint(call)).operation
    body, inside = copy.regions[0].blocks[0], _descendants(copy)[:-2]
    *ops, end = body
    for parameter, argument in zip(body.arguments, call.operands, strict=True):
        parameter.replace_all_uses_with(argument)
    for op in ops:
        op.move_before(call)
    for result, returned in zip(call.results, end.operands, strict=True):
        result.replace_all_uses_with(returned)
    copy.erase()
    call.erase()
    return inside


THREAD_PASSES: tuple[tuple[str, str | Callable[[ir.Operation, Target], None]], ...] = (
    ("unwrap-dispatches", unwrap_dispatches),
    ("inline", inline_calls),
    ("lower-affine", "affine-expand-index-ops-as-affine,lower-affine"),
    ("simplify", "canonicalize,cse"),
)
