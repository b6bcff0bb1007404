"""What every tile pass asks of the function around it."""

import operator
from collections.abc import Iterable

from wavec.dialect import ops, types
from wavec.dialect.build import ancestors, definition, gpu_functions, users, walk
from wavec.dialect.definition import Effect, Elementwise, has_effect, is_tile_op
from wavec.dialect.mlir import ir
from wavec.targets import WAVE_SIZE

PROGRESS = "tile.passed"  # on a kernel: the last pass that has run, so that the text after any compiles
LOOPS = ("scf.for", "scf.while")
_USES = operator.attrgetter("uses")
_LASTING = Effect.WRITES_GLOBAL | Effect.WRITES_LDS | Effect.ORDERS


def tile_kernels(module: ir.Operation) -> list[ir.Operation]:
    """The kernels that still hold tile ops."""
    return [op for op in gpu_functions(module) if PROGRESS in op.attributes or any(map(is_tile_op, walk(op)))]


def wave_count(kernel: ir.Operation) -> int:
    return int(kernel.attributes["known_block_size"][0]) // WAVE_SIZE


def has_tiles(op: ir.Operation) -> bool:
    """Whether an op takes or gives a tile in registers."""
    if Elementwise.matches(op):
        return types.is_tile(op.results[0])
    return any(map(types.is_tile, op.results)) or any(map(types.is_tile, op.operands))


def lds_tiles(holder: ir.Operation) -> list[ir.Operation]:
    """The ops within one that put a tile into LDS."""
    return [op for op in walk(holder) if ops.Stage.matches(op) or ops.Share.matches(op)]


def loop_depth(value: ir.Value) -> int:
    """The number of loops that a value may change in."""
    owner = definition(value) or value.owner.owner.operation
    return sum(op.name in LOOPS for op in (owner, *ancestors(owner)))


def argument_attribute(value: ir.Value, name: str) -> ir.Attribute | None:
    """An attribute of a kernel argument. Other values have none."""
    block = value.owner
    everyone = block.owner.attributes.get("arg_attrs") if isinstance(block, ir.Block) else None
    own: ir.DictAttr = () if everyone is None else everyone[ir.BlockArgument(value).arg_number]
    return own[name] if name in own else None  # noqa: SIM401 (it has no `get`)


def pointers_of(op: ir.Operation) -> list[ir.Value]:
    """The kernel arguments that an op can reach."""
    places = filter(types.is_global, op.operands)
    return [window.pointer if (window := ops.Window.defining(place)) else place for place in places]


def alias_classes(op: ir.Operation) -> set[ir.Value | None]:
    """Of the memory that an op can reach. Different classes are different memory."""
    return {None if argument_attribute(each, "llvm.noalias") is None else each for each in pointers_of(op)}


def consumers(sources: Iterable[ir.Operation]) -> set[ir.Operation]:
    """The ops that read the tiles that some ops give, however those are rearranged."""
    seen, pending = set(), [user for source in sources for user in users(source.result)]
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            pending += users(op.result) if ops.Rearrangement.matches(op) else ()
    return {op for op in seen if not ops.Rearrangement.matches(op)}


def is_dequantized_factor(op: ir.Operation) -> bool:
    """Whether an op widens scaled codes, for nothing but one MMA of its own block."""
    readers = consumers([op]) if op.name == "arith.scaling_extf" else set()
    return len(readers) == 1 and all(ops.Mma.matches(each) and each.block == op.block for each in readers)


def before_lds(tile: ir.Value) -> ir.Value | None:
    """The tile in registers that another is a copy of, by way of LDS."""
    share = (read := ops.Read.defining(tile)) and ops.Share.defining(read.tile)
    return share.tile if share and not share.first_replica else None


def erase_dead_ops(kernel: ir.Operation) -> None:
    """MLIR takes every unregistered op to have effects, so it would keep unused tiles."""
    for op in reversed(walk(kernel)):
        if not has_effect(op, _LASTING) and not any(map(any, map(_USES, op.results))):
            op.erase()
