"""The MLIR passes that bring per-thread input into the form that selection reads."""

from wavec.dialect.build import attribute, blocks, error_at, members, walk
from wavec.dialect.mlir import ir
from wavec.lowering.pass_runner import Pass
from wavec.lowering.select.dispatches import unwrap_dispatches
from wavec.lowering.select.kernel_ir import MAX_NESTING
from wavec.machine.targets import Target

_MAX_INLINED_OPS = 100_000
_MAY_LOAD = ("load", "transfer_read", "gather", "call")  # how the names of such ops end


def keep_spin_loops(module: ir.Operation) -> None:
    """MLIR would delete an `scf.while` that only loads, as one that waits for a flag does. A fence stays."""
    fence = "rocdl.wave.barrier"
    for loop in (op for op in walk(module) if op.name == "scf.while"):
        names = {op.name for op in walk(loop)}
        if fence not in names and any(name.endswith(_MAY_LOAD) for name in names):
            start = ir.InsertionPoint.at_block_begin(loop.regions[0].blocks[0])
            ir.Operation.create(fence, loc=loop.location, ip=start)


def inline_calls(module: ir.Operation, target: Target) -> None:
    for inside in (members(parent) for parent in members(module) if parent.name == "gpu.module"):
        helpers = {attribute(op, "sym_name"): op for op in inside if op.name == "func.func"}
        kernels = [op for op in inside if op.name == "gpu.func"] if helpers else []
        pending, copied = [(op, 0) for kernel in kernels for op in walk(kernel) if op.name == "func.call"], 0
        while pending:
            call, depth = pending.pop()
            callee = helpers.get(name := call.attributes["callee"].value)
            inlined = _inline(call, callee) if callee is not None and len(blocks(callee)) == 1 else []
            copied += len(inlined)
            pending += [(op, depth + 1) for op in inlined if op.name == "func.call"]
            if depth > MAX_NESTING or copied > _MAX_INLINED_OPS:
                problem = f"nest over {MAX_NESTING} deep or inline to over {_MAX_INLINED_OPS} ops"
                raise error_at(call if callee is None else callee, f"calls to '{name}' {problem}")


def _inline(call: ir.Operation, callee: ir.Operation) -> list[ir.Operation]:
    """Returns the ops that take the call's place."""
    copy = callee.clone(ir.InsertionPoint(call)).operation
    body, inside = copy.regions[0].blocks[0], walk(copy)[:-1]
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


THREAD_PASSES: tuple[tuple[str, Pass], ...] = (
    ("unwrap-dispatches", unwrap_dispatches),
    ("inline", inline_calls),
    ("lower-affine", "affine-expand-index-ops-as-affine,lower-affine"),
    ("simplify", "canonicalize,cse"),
)
