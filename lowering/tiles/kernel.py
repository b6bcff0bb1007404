"""What every tile pass asks of the function around it."""

from collections.abc import Iterator, Sequence

from wavec.dialect.build import (
    ancestors,
    attribute,
    before,
    blocks,
    children,
    create,
    definition,
    rehouse,
    walk,
)
from wavec.dialect.mlir import ir
from wavec.targets import WAVE_SIZE

LOOPS = ("scf.for", "scf.while")
VIEWS = ("tile.transpose", "tile.reshape", "tile.slice")
# Ops on global memory, with the position of the window or pointer among their operands.
GLOBAL_READS = {"tile.load": 0, "tile.stage": 0, "tile.copy": 0, "tile.gather": 0}
GLOBAL_ATOMICS = {"tile.atomic": 1, "tile.atomic_scatter": 1}
GLOBAL_WRITES = {"tile.store": 1, "tile.scatter": 1} | GLOBAL_ATOMICS
GLOBAL_ACCESSES = GLOBAL_READS | GLOBAL_WRITES


def tile_kernels(module: ir.Operation) -> Iterator[ir.Operation]:
    """The kernels that still hold tile ops."""
    for op in children(blocks(module)[0]):
        if op.name in ("gpu.module", "builtin.module"):
            yield from tile_kernels(op)
        elif op.name == "gpu.func" and any(inner.name.startswith("tile.") for inner in walk(op)):
            yield op


def wave_count(kernel: ir.Operation) -> int:
    return int(kernel.attributes["known_block_size"][0]) // WAVE_SIZE


def is_elementwise(op: ir.Operation) -> bool:
    return bool(op.name.startswith(("arith.", "math.")))


def loop_depth(value: ir.Value) -> int:
    """The number of loops that a value may change in."""
    owner = definition(value) or value.owner.owner.operation
    return sum(op.name in LOOPS for op in (owner, *ancestors(owner)))


def argument_attributes(value: ir.Value) -> dict[str, ir.Attribute]:
    """The attributes of a kernel argument; none for any other value."""
    if not isinstance(value.owner, ir.Block):
        return {}
    everyone = attribute(value.owner.owner.operation, "arg_attrs")
    if everyone is None:
        return {}
    return {named.name: named.attr for named in everyone[ir.BlockArgument(value).arg_number]}


def pointer_of(access: ir.Operation) -> ir.Value:
    """The kernel argument that a global access goes through."""
    source = access.operands[GLOBAL_ACCESSES[access.name]]
    return source if isinstance(source.owner, ir.Block) else source.owner.operands[0]


def alias_class(access: ir.Operation) -> ir.Value | None:
    """Accesses of different classes touch different memory."""
    pointer = pointer_of(access)
    return pointer if "llvm.noalias" in argument_attributes(pointer) else None


def is_coherent(access: ir.Operation) -> bool:
    """Whether other workgroups see it, or can change what it finds, during the launch."""
    return access.name in GLOBAL_ATOMICS or attribute(access, "cache") == "coherent"


def carry_more(loop: ir.Operation, initial: Sequence[ir.Value]) -> ir.Operation:
    """An `scf.for` in place of `loop` that carries these values too. `yield_more` completes it."""
    added, arguments = [start.type for start in initial], list(blocks(loop)[0].arguments)
    results = [result.type for result in loop.results]
    new = rehouse(loop, [*loop.operands, *initial], results + added, [[a.type for a in arguments] + added])
    for old, now in [
        *zip(arguments, blocks(new)[0].arguments, strict=False),
        *zip(loop.results, new.results, strict=False),
    ]:
        old.replace_all_uses_with(now)
    loop.erase()
    return new


def yield_more(loop: ir.Operation, values: Sequence[ir.Value]) -> None:
    end = children(blocks(loop)[0])[-1]
    with before(end):
        create("scf.yield", [*end.operands, *values])
    end.erase()


def erase_dead_ops(kernel: ir.Operation) -> None:
    """MLIR takes every unregistered op to have effects, so it would keep unused tiles."""
    for op in reversed(list(walk(kernel))):
        removable = len(op.results) and not len(op.regions) and op.name not in GLOBAL_WRITES
        if removable and not any(any(True for _ in result.uses) for result in op.results):
            op.erase()
