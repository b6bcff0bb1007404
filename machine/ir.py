"""Machine IR: a wave's instructions in SSA form, over values of one dword each.

Tuples. A register operand is a tuple of values. Any values of one bank may stand in a tuple, in any
order, more than once, and in many tuples: the allocator makes them consecutive and aligned, and copies
only where it must. So building, slicing and shuffling dwords takes no instruction.

Banks. Selection makes only `Bank.S` and `Bank.V` values, and obeys the limits on literals and the
constant bus. A lane mask is a tuple of two `Bank.S` values. The back end moves values to AGPRs.

Special registers. SCC is implicit, and M0, EXEC and VCC are `Special` operands or implicit; the opcode
table says which. A reader of SCC, M0 or VCC sees the last writer above it, which selection puts
directly there. The scheduler keeps SCC in one block, but may put a branch that names neither M0 nor VCC
between those and their readers. Name VCC only for `v_div_fmas`: the allocator gives it to lane masks.

Blocks. The graph is the wave's, not a lane's. Blocks are listed in layout order, each after those that
dominate it. A loop is a run of blocks, entered at its first; its last block holds the one edge back.
Edges carry arguments for their target's parameters, and may be critical.

Divergence. Selection narrows and restores EXEC itself, properly nested. A vector value is defined only
in the lanes that were on where it was made, and a parameter only in those on along the edge taken.
No instruction keeps the lanes that are off, except the `masked` form of an opcode. So the arms of a
divergent branch merge through `v_cndmask_b32` once EXEC is restored, and a divergent loop restores
EXEC and merges its values likewise before each iteration. Scalar instructions run even when EXEC is zero.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from wavec.errors import Location
from wavec.machine.opcodes import Opcode
from wavec.machine.targets import Target
from wavec.remarks import Remark


class Bank(StrEnum):
    S = "s"
    V = "v"
    A = "a"
    LANE = "lane"  # a spilled scalar, in one lane of a VGPR
    SCRATCH = "scratch"  # a spilled vector, in private memory


SGPR, VGPR, AGPR = Bank.S, Bank.V, Bank.A  # quicker to find than an enum's members


class Special(StrEnum):
    EXEC = "exec"
    EXEC_LO = "exec_lo"
    EXEC_HI = "exec_hi"
    M0 = "m0"
    VCC = "vcc"
    FLAT_SCRATCH_LO = "flat_scratch_lo"
    FLAT_SCRATCH_HI = "flat_scratch_hi"
    OFF = "off"  # an address operand that is left out


_EXEC_NAMES = (Special.EXEC, Special.EXEC_LO, Special.EXEC_HI)


@dataclass(slots=True, eq=False)
class Value:
    """One dword: a scalar, or one in each lane. After allocation it stands for `register`."""

    bank: Bank
    register: int = -1


Registers = tuple[Value, ...]
# An int is a bit pattern. A float is an inline constant in the operand's own type.
Operand = Registers | Special | int | float


class Access(NamedTuple):
    """What a memory instruction may touch. Different names never overlap; no name overlaps all."""

    buffer: str = ""  # in global memory
    lds: str = ""
    readonly: bool = False  # nothing writes this global memory while the kernel runs
    unordered: bool = False  # conflicts with no LDS access between the barriers around it
    asynchronous: bool = False  # a load into LDS that only `async_wait` waits for


ANY_MEMORY = Access()


@dataclass(slots=True, eq=False)
class Instruction:
    """Its assembly is `opcode defs, uses modifiers`, leaving out uses that are tied to a def."""

    opcode: Opcode
    defs: tuple[Operand, ...] = ()
    uses: tuple[Operand, ...] = ()
    modifiers: str = ""  # as the assembler spells them: "offen offset:16 nt"
    location: Location | None = None
    access: Access = ANY_MEMORY
    negate: int = 0  # bit i: uses[i] is negated
    absolute: int = 0  # bit i: the magnitude of uses[i] is taken
    pin: Bank | None = None  # the bank that the author chose for an MFMA's accumulator
    # Every pass asks for these, so they are kept, and only `set_operands` may change the operands.
    reads: Registers = field(init=False, repr=False)
    writes: Registers = field(init=False, repr=False)
    uses_special: bool = field(init=False, repr=False)  # reads or writes M0, EXEC or VCC
    writes_exec: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.set_operands(self.defs, self.uses)

    def set_operands(self, defs: tuple[Operand, ...], uses: tuple[Operand, ...]) -> None:
        self.defs, self.uses = defs, uses
        self.reads = self.writes = ()
        self.writes_exec = self.opcode.writes_exec
        self.uses_special = self.writes_exec or self.opcode.reads_vcc or self.opcode.reads_m0
        for operand in defs:
            if type(operand) is tuple:
                self.writes += operand
            else:
                self.uses_special = True
                self.writes_exec |= operand in _EXEC_NAMES
        for operand in uses:
            if type(operand) is tuple:
                self.reads += operand
            elif type(operand) is Special:
                self.uses_special = True

    def set_uses(self, uses: tuple[Operand, ...]) -> None:
        self.set_operands(self.defs, uses)

    def tied_uses(self) -> list[int]:
        return [use % len(self.uses) for _, use in self.opcode.ties]


READS, WRITES, WRITES_EXEC = map(attrgetter, ("reads", "writes", "writes_exec"))


@dataclass(slots=True, eq=False)
class Edge:
    """An argument is a bit pattern or a value; a scalar may be passed to a vector parameter."""

    target: Block
    arguments: list[Value | int] = field(default_factory=list)

    def values(self) -> list[Value]:
        return [argument for argument in self.arguments if isinstance(argument, Value)]

    def bindings(self) -> Iterator[tuple[Value, Value | int]]:
        """Each parameter, with its argument."""
        return zip(self.target.parameters, self.arguments, strict=True)

    def rename(self, names: Mapping[Value, Value | int]) -> None:
        self.arguments = [names.get(old, old) if isinstance(old, Value) else old for old in self.arguments]


@dataclass(slots=True, eq=False)
class Block:
    """Ends in `s_endpgm` (no edge), `s_branch` (one) or `s_cbranch_*` (the edge taken, then the other)."""

    parameters: list[Value] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    no_copies: bool = False  # on a loop's first block: register copies in the loop are an error
    rare: bool = False  # seldom runs, so it is laid out off the common path


class Input(Enum):
    """What the hardware puts in registers at launch."""

    KERNARG = "kernarg"  # two scalars: the address of the arguments
    WORKGROUP_X = "workgroup_x"
    WORKGROUP_Y = "workgroup_y"
    WORKGROUP_Z = "workgroup_z"
    WORKITEM = "workitem"  # one vector: x | y << 10 | z << 20, and just x in a 1-D block


class Argument(NamedTuple):
    """An entry of the metadata's `.args`. Selection lays them out and loads them."""

    name: str
    kind: str  # "global_buffer", "by_value", "hidden_block_count_x", ...
    offset: int
    size: int
    type_name: str = ""
    is_const: bool = False
    is_restrict: bool = False


class Spill(NamedTuple):
    location: Location | None  # of the value's definition
    source: Bank
    home: Bank


@dataclass(slots=True, eq=False)
class Function:
    name: str
    target: Target
    block_size: tuple[int, int, int] = (64, 1, 1)
    blocks: list[Block] = field(default_factory=list)
    inputs: dict[Input, Registers] = field(default_factory=dict)  # unused ones are dropped
    arguments: list[Argument] = field(default_factory=list)
    lds_bytes: int = 0
    waves_per_simd: int = 0  # the occupancy asked for, if any; the block's size may call for more
    no_spills: bool = False
    location: Location | None = None
    remarks: list[Remark] = field(default_factory=list)
    # Set by register allocation:
    scratch_bytes: int = 0
    spills: list[Spill] = field(default_factory=list)

    def input_values(self) -> list[Value]:
        return list(chain(*self.inputs.values()))

    def instructions(self) -> Iterator[Instruction]:
        return chain.from_iterable([block.instructions for block in self.blocks])
