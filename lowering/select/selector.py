"""The walk over a kernel, the table of lowerings that it consults, and the values chosen so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from wavec.errors import CompileError
from wavec.lowering.select import elements, sums
from wavec.lowering.select.booleans import Bool
from wavec.lowering.select.builder import Dword, MachineBuilder, Pair, Scope
from wavec.lowering.select.elements import Element
from wavec.lowering.select.kernel_ir import KernelIR, OpNode, Region, Var, blame
from wavec.lowering.select.reals import Real
from wavec.lowering.select.sums import Sum
from wavec.lowering.select.types import MemrefType
from wavec.machine.ir import ANY_MEMORY, Access, Function


@dataclass(slots=True)
class Memref:
    """Element `i` lies `offset + sum(i * strides)` elements past `base`."""

    type: MemrefType
    base: Sum  # in bytes: an address, or the distance from the descriptor's
    offset: Sum
    sizes: list[Sum]
    strides: list[Sum]
    descriptor: tuple[Dword, ...] = ()
    access: Access = ANY_MEMORY
    argument: str = ""  # the kernel argument that it is a view of, if that is known


@dataclass(slots=True)
class Packed:
    """A value held as whole dwords, as loads and MFMAs give it."""

    dwords: Sequence[Dword]


@dataclass(slots=True)
class Shuffle:
    """How a word was taken from another lane."""

    source: Dword
    scope: Scope
    combine: Callable[[str], Real]  # applies a commutative opcode to the two lanes' values directly


@dataclass(slots=True)
class Extreme:
    """A maximum or minimum that is NaN if any operand is."""

    number: Real  # of the operands that are not
    nans: Bool
    unchecked: list[Real]  # an operand that `nans` does not cover yet


Selected = Sequence[Element] | Packed | Memref
Lowering = Callable[["Selector", OpNode], Selected | None]

LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """Registers a lowering. It returns the op's only result, or else binds the results itself."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


class Selector(MachineBuilder):
    def __init__(self, function: Function, kernel_ir: KernelIR) -> None:
        super().__init__(function)
        self.kernel_ir = kernel_ir
        self.values: dict[Var, Selected] = {}
        self.predicate: Bool = 1  # guards memory accesses in a branch that was flattened
        self.written: set[str] = set()  # arguments stored through; "" stands for any
        self.builtins: dict[str, Dword] = {}  # such as "thread_id.x"
        self.contractible: dict[Dword | Pair, tuple[Real, Real]] = {}  # the factors of what may fuse
        self.shuffles: dict[Dword | Pair, Shuffle] = {}
        self.extremes: dict[tuple[str, Dword | Pair], Extreme] = {}
        self._flags: dict[Any, frozenset[str]] = {}

    def lower(self, region: Region, arguments: Sequence[Selected] = ()) -> list[Selected]:
        """Selects a region's ops at the current place, and returns what it yields."""
        self.bind(region.arguments, arguments)
        outer = self.location
        for node in region.nodes:
            self.location = node.location
            try:
                lowering = LOWERINGS.get(node.name)
                if lowering is None:
                    raise CompileError("this op has no lowering")
                result = lowering(self, node)
            except CompileError as error:
                raise blame(error, node.name, node.location) from None
            if result is not None:
                self.values[node.results[0]] = result
        self.location = outer
        return [self.values[var] for var in region.yielded]

    def bind(self, variables: Sequence[Var], values: Sequence[Selected]) -> None:
        self.values.update(zip(variables, values, strict=True))

    def elements(self, var: Var, value: Selected | None = None) -> Sequence[Element]:
        value = self.values[var] if value is None else value
        if isinstance(value, Packed):
            return elements.unpack(self, value.dwords, var.type.width, var.type.count)
        assert not isinstance(value, Memref)
        return value

    def element(self, var: Var, index: int = 0) -> Element:
        value = self.values[var]
        if isinstance(value, Packed):
            return elements.unpack_one(self, value.dwords, var.type.width, index)
        assert not isinstance(value, Memref)
        return value[index]

    def dwords(self, var: Var, value: Selected | None = None) -> Sequence[Dword]:
        value = self.values[var] if value is None else value
        if isinstance(value, Packed):
            return value.dwords
        assert not isinstance(value, Memref)
        return elements.pack(self, value, var.type.width)

    def sum(self, var: Var) -> Sum:
        return elements.as_sum(self, self.element(var), var.type.width)

    def dword(self, var: Var) -> Dword:
        """The low 32 bits of an integer."""
        return sums.dword(self, sums.truncate(self.sum(var)))

    def condition(self, var: Var) -> Bool:
        return elements.as_bool(self.element(var))

    def memref(self, var: Var) -> Memref:
        value = self.values[var]
        assert isinstance(value, Memref)
        return value

    def each(self, node: OpNode, operation: Callable[..., Element]) -> list[Element]:
        """Applies an operation to the corresponding elements of all the operands."""
        return list(map(operation, *map(self.elements, node.operands)))

    def flags(self, node: OpNode, name: str = "fastmath") -> frozenset[str]:
        attribute = node.attribute(name)
        flags = self._flags.get(attribute)
        if flags is None:
            listed = node.keyword(name).replace("fast", "reassoc nnan ninf nsz arcp contract afn")
            flags = self._flags[attribute] = frozenset(listed.replace(",", " ").split())
        return flags
