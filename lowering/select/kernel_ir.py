"""A kernel read once into plain Python objects, which are much cheaper to visit than MLIR's."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from wavec.dialect.mlir import ir, source_location
from wavec.errors import CompileError, Location
from wavec.lowering.select.types import MemrefType, Type, describe

MAX_NESTING = 64
# Producers call these as LLVM intrinsics too.
_INTRINSICS = ("sched.barrier", "sched.group.barrier", "iglp.opt", "s.barrier", "s.waitcnt", "wave.barrier")


class Var:
    """An MLIR value."""

    __slots__ = ("any_type", "divergent", "used")

    def __init__(self, any_type: Type | MemrefType) -> None:
        self.any_type = any_type
        self.divergent = False  # the lanes of a wave may disagree on it
        self.used = False

    @property
    def type(self) -> Type:
        if isinstance(self.any_type, MemrefType):
            raise CompileError(f"{self.any_type.text} is not supported here")
        return self.any_type

    @property
    def memref_type(self) -> MemrefType:
        assert isinstance(self.any_type, MemrefType)
        return self.any_type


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

    def attribute(self, name: str) -> Any:
        return self.op.attributes.get(name)

    def number(self, name: str, default: int = 0) -> int:
        attribute = self.attribute(name)
        return default if attribute is None else int(attribute.value)

    def text(self, name: str) -> str:
        attribute = self.attribute(name)
        return "" if attribute is None else str(attribute.value)

    def numbers(self, name: str) -> list[int]:
        return [int(item) for item in self.attribute(name)]

    def keyword(self, name: str) -> str:
        """What stands between the brackets of an attribute such as `#gpu.dim<x>`."""
        return str(self.attribute(name)).partition("<")[2].removesuffix(">")

    def segments(self) -> list[list[Var]]:
        """The operands of an op that has several optional or variadic groups of them."""
        operands = iter(self.operands)
        return [[next(operands) for _ in range(size)] for size in self.attribute("operandSegmentSizes")]


class KernelIR:
    def __init__(self, kernel: ir.Operation) -> None:
        self.nodes_named: dict[str, list[OpNode]] = defaultdict(list)
        self._vars: dict[ir.Value, Var] = {}
        self._types: dict[ir.Type, Type | MemrefType] = {}
        self.kernel = self._read(kernel, depth=0)

    def describe(self, mlir_type: ir.Type) -> Type:
        return Var(describe(mlir_type)).type

    def _read(self, op: ir.Operation, depth: int) -> OpNode:
        name, location = op.name, source_location(op.location)
        if name == "llvm.call_intrinsic":
            called = op.attributes["intrin"].value.removeprefix("llvm.amdgcn.")
            name = f"rocdl.{called}" if called in _INTRINSICS else name
        try:
            results = [self._declare(result) for result in op.results]
            regions = (
                [self._read_region(region, depth + 1) for region in op.regions] if len(op.regions) else []
            )
        except CompileError as error:
            raise blame(error, name, location) from None
        node = OpNode(name, op, self._operands(op), results, regions, location)
        self.nodes_named[name].append(node)
        return node

    def _read_region(self, region: ir.Region, depth: int) -> Region:
        if depth > MAX_NESTING:
            raise CompileError(f"regions are nested more than {MAX_NESTING} deep")
        if len(region.blocks) > 1:
            raise CompileError("branches between blocks are not supported; use the scf dialect")
        if not len(region.blocks):
            return Region([], [], [])
        block = region.blocks[0]
        arguments = [self._declare(argument) for argument in block.arguments]
        ops = [view.operation for view in block]
        nodes = [self._read(op, depth) for op in ops[:-1]]
        return Region(arguments, nodes, self._operands(ops[-1]) if ops else [])

    def _operands(self, op: ir.Operation) -> list[Var]:
        operands = [self._vars[value] for value in op.operands]
        for operand in operands:
            operand.used = True
        return operands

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
    return CompileError(f"'{name}': {error.message}", error.location or location)
