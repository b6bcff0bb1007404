"""A kernel read once into plain Python objects, which are much cheaper to visit than MLIR's."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from wavec.dialect.mlir import ir, source_location
from wavec.errors import CompileError, Location
from wavec.lowering.select.branches import BranchGraph, unstructured
from wavec.lowering.select.types import MemrefType, Type, describe

MAX_NESTING = 64
# Producers call these as LLVM intrinsics too.
_INTRINSICS = ("sched.barrier", "sched.group.barrier", "iglp.opt", "s.barrier", "s.waitcnt", "wave.barrier")


_TOO_EARLY = (
    "wavec takes the code of one thread, on vectors and memrefs. "
    "From IREE, take the dump of --mlir-print-ir-before=iree-convert-to-rocdl"
)
# What to do about an op that cannot be compiled, by how its name starts.
_ADVICE = {
    ("linalg.", "tensor.", "bufferization.", "iree_", "flow.", "scf.forall", "scf.parallel"): _TOO_EARLY,
    ("llvm.",): "give the IR from before its lowering to the LLVM dialect",
    ("func.call",): "a callee needs a body of one block, in the kernel's own module",
    ("vector.contract",): "write it as amdgpu.mfma, or as vector.fma",
    ("gpu.all_reduce",): "use gpu.subgroup_reduce, and workgroup memory between waves",
    ("gpu.printf",): "remove it, or print from the DSL with wl.print",
    ("index.",): "use the arith dialect, which takes index too",
}


@dataclass(slots=True, eq=False)
class Var:
    """An MLIR value."""

    any_type: Type | MemrefType
    divergent: bool = False  # the lanes of a wave may disagree on it

    @property
    def type(self) -> Type:
        if isinstance(self.any_type, MemrefType):
            raise CompileError(f"{self.any_type.text} is not supported here")
        return self.any_type

    @property
    def memref_type(self) -> MemrefType:
        assert isinstance(self.any_type, MemrefType)
        return self.any_type


class Jump(NamedTuple):
    target: ir.Block | None  # None is a return
    arguments: list[Var]


@dataclass(slots=True, eq=False)
class Region:
    arguments: list[Var]
    nodes: list["OpNode"]
    yielded: list[Var]  # the terminator's operands


@dataclass(slots=True, eq=False)
class OpNode:
    """An MLIR op."""

    name: str
    op: ir.Operation
    operands: list[Var]
    results: list[Var]
    regions: list[Region]
    location: Location | None

    @property
    def result(self) -> Var:
        return self.results[0]

    def uses_result(self) -> bool:
        """Of several, the first."""
        return any(self.op.results[0].uses)

    def attribute(self, name: str) -> Any:
        return self.op.attributes.get(name)

    def number(self, name: str, default: int = 0) -> int:
        attribute = self.attribute(name)
        if attribute is not None and not isinstance(attribute, ir.IntegerAttr | ir.BoolAttr):
            raise CompileError(f"{name} must be a whole number, not {attribute}")
        return default if attribute is None else int(attribute.value)

    def text(self, name: str) -> str:
        return text_of(self.op.attributes, name)

    def numbers(self, name: str) -> list[int]:
        return [int(item) for item in self.attribute(name)]

    def keyword(self, name: str) -> str:
        """What stands between the brackets of an attribute such as `#gpu.dim<x>`."""
        return str(self.attribute(name)).partition("<")[2].removesuffix(">")

    def segments(self) -> list[list[Var]]:
        """The operands of an op that has several optional or variadic groups of them."""
        operands = iter(self.operands)
        return [[next(operands) for _ in range(size)] for size in self.attribute("operandSegmentSizes")]


def text_of(attributes: Any, name: str) -> str:
    if name not in attributes:
        return ""
    if not isinstance(attributes[name], ir.StringAttr | ir.FlatSymbolRefAttr):
        raise CompileError(f"{name} must be a string, not {attributes[name]}")
    return str(attributes[name].value)


class KernelIR:
    def __init__(self, kernel: ir.Operation) -> None:
        self.nodes_named: dict[str, list[OpNode]] = defaultdict(list)
        self._vars: dict[ir.Value, Var] = {}
        self._types: dict[ir.Type, Type | MemrefType] = {}
        self._place, self._location = kernel.location, source_location(kernel.location)
        self.kernel = self._read(kernel, depth=0)

    def _read(self, op: ir.Operation, depth: int) -> OpNode:
        name, place = op.name, op.location
        if place != self._place:  # most ops stand where the one before does
            self._place, self._location = place, source_location(place)
        location = self._location
        if name == "llvm.call_intrinsic":
            called = op.attributes["intrin"].value.removeprefix("llvm.amdgcn.")
            name = f"rocdl.{called}" if called in _INTRINSICS else name
        try:
            results = [*map(self._declare, op.results)]
            regions = [self._read_region(each, depth + 1) for each in op.regions] if len(op.regions) else []
        except CompileError as error:
            raise blame(error, name, location) from None
        return self._add(OpNode(name, op, self._operands(op.operands), results, regions, location))

    def _add(self, node: OpNode) -> OpNode:
        self.nodes_named[node.name].append(node)
        return node

    def _read_region(self, region: ir.Region, depth: int) -> Region:
        if not len(region.blocks):
            return Region([], [], [])
        entry = region.blocks[0]
        arguments = [self._declare(argument) for argument in entry.arguments]
        graph = BranchGraph(region) if len(region.blocks) > 1 else None
        return self._read_path(graph, Jump(entry, arguments), None, depth, arguments)

    def _read_block(self, block: ir.Block, given: list[Var], depth: int) -> tuple[list[OpNode], ir.Operation]:
        """Returns the terminator apart."""
        if depth > MAX_NESTING:
            raise CompileError(f"regions are nested more than {MAX_NESTING} deep")
        self._vars.update(zip(block.arguments, given, strict=True))
        if not len(block.operations):
            raise CompileError("a block needs a terminator")
        *ops, end = block
        return [self._read(op.operation, depth) for op in ops], end.operation

    def _read_path(
        self, graph: BranchGraph | None, start: Jump, stop: ir.Block | None, depth: int, arguments: list[Var]
    ) -> Region:
        """The blocks from `start` up to `stop` or a return, with branches as `scf.if` and `scf.while`."""
        nodes: list[OpNode] = []
        block, given = start
        while block is not None and block is not stop:
            if graph and graph.enter(block):
                node, (block, given) = self._read_loop(graph, block, given, depth + 1)
                nodes.append(node)
                continue
            inside, end = self._read_block(block, given, depth)
            nodes += inside
            jumps = self._jumps(end, graph.targets[block]) if graph else []
            if graph and len(jumps) == 2:
                block = graph.join(block, stop)
                arms = [self._read_path(graph, jump, block, depth + 1, []) for jump in jumps]
                given = [Var(var.any_type) for var in arms[0].yielded]
                condition, location = self._operands([end.operands[0]]), source_location(end.location)
                nodes.append(self._add(OpNode("scf.if", end, condition, given, arms, location)))
            else:
                block, given = jumps[0] if jumps else (None, self._operands(end.operands))
        if block is not stop:
            raise unstructured(end)
        return Region(arguments, nodes, given)

    def _read_loop(
        self, graph: BranchGraph, header: ir.Block, given: list[Var], depth: int
    ) -> tuple[OpNode, Jump]:
        """A loop that its header leaves. Its results are all that the header defines."""
        current = [Var(var.any_type) for var in given]
        nodes, end = self._read_block(header, current, depth)
        defined = [*header.arguments, *(result for node in nodes for result in node.op.results)]
        before = Region(current, nodes, self._operands([end.operands[0], *defined]))
        after = self._read_path(graph, self._jumps(end, graph.targets[header])[0], header, depth, [])
        after.arguments = [Var(var.any_type) for var in before.yielded[1:]]
        results = [self._declare(value) for value in defined]
        node = OpNode("scf.while", end, given, results, [before, after], source_location(end.location))
        return self._add(node), self._jumps(end, graph.targets[header])[1]

    def _jumps(self, terminator: ir.Operation, targets: list[ir.Block]) -> list[Jump]:
        operands = iter(self._operands(terminator.operands)[terminator.name == "cf.cond_br" :])
        return [Jump(block, list(islice(operands, len(block.arguments)))) for block in targets]

    def _operands(self, values: Iterable[ir.Value]) -> list[Var]:
        return [*map(self._vars.__getitem__, values)]

    def _declare(self, value: ir.Value) -> Var:
        mlir_type = value.type
        described = self._types.get(mlir_type)
        if described is None:
            described = self._types[mlir_type] = describe(mlir_type)
        var = self._vars[value] = Var(described)
        return var


def blame(error: CompileError, name: str, location: Location | None) -> CompileError:
    """The error, naming the op that it arose in, unless an op nested in that one is named already."""
    if error.message.startswith("'"):
        return error
    advice = next((f": {text}" for starts, text in _ADVICE.items() if name.startswith(starts)), "")
    return type(error)(f"'{name}': {error.message}{advice}", error.location or location)
