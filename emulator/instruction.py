"""The decoded form of an instruction."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

# Register ids. Scalar registers keep their numbers in the instruction encoding.
FLAT_SCRATCH = 102
VCC = 106
M0 = 124
EXEC = 126
SHARED_BASE, SHARED_LIMIT, PRIVATE_BASE, PRIVATE_LIMIT = 235, 236, 237, 238
VCCZ, EXECZ, SCC = 251, 252, 253
FIRST_VGPR = 256
FIRST_AGPR = 512
REGISTER_IDS = 768

Unit = Literal["salu", "smem", "valu", "mfma", "lds", "vmem", "control"]
Modifier = int | tuple[int, ...]

_TRANSCENDENTAL = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_")
_FIRST_ID = {"s": 0, "v": FIRST_VGPR, "a": FIRST_AGPR}


class Operand(NamedTuple):
    kind: Literal["s", "v", "a", "const", "off"]
    value: int = 0  # the first register's number, or an integer constant
    count: int = 1  # type: ignore[assignment]
    real: float | None = None  # an inline float constant, whose bits depend on the operand's type
    literal: bool = False  # a constant that has a dword of its own
    negate: bool = False
    absolute: bool = False
    sign_extend: bool = False

    @property
    def is_vector(self) -> bool:
        return self.kind in ("v", "a")

    @property
    def ids(self) -> range:
        """The registers that it names."""
        if self.kind not in _FIRST_ID:
            return range(0)
        first = _FIRST_ID[self.kind] + self.value
        return range(first, first + self.count)


class Instruction(NamedTuple):
    index: int  # type: ignore[assignment]
    address: int
    size: int
    text: str
    opcode: str  # without the suffix that names its encoding
    unit: Unit
    operands: tuple[Operand, ...]
    modifiers: Mapping[str, Modifier]
    results: int  # how many of the leading operands are written
    reads: frozenset[int]  # register ids, implicit ones included
    writes: frozenset[int]
    access_bytes: int  # moved to or from memory by each lane
    target: int | None = None  # the index that a branch goes to

    @property
    def is_transcendental(self) -> bool:
        return _TRANSCENDENTAL.match(self.opcode) is not None

    @property
    def is_vector(self) -> bool:
        return self.unit in ("valu", "mfma", "lds", "vmem")

    @property
    def is_coherent(self) -> bool:
        """Of a load or store: whether it reaches past the first cache, as LLVM's atomic ones do."""
        return any(name in self.modifiers for name in ("glc", "sc0", "sc1"))

    def number(self, modifier: str, default: int = 0) -> int:
        value = self.modifiers.get(modifier, default)
        assert isinstance(value, int)
        return value

    def bit(self, modifier: str, position: int, default: int = 0) -> int:
        """One entry of a modifier such as `op_sel:[0,1]`."""
        bits = self.modifiers.get(modifier, ())
        assert isinstance(bits, tuple)
        return bits[position] if position < len(bits) else default


def register_name(register: int) -> str:
    if register >= FIRST_AGPR:
        return f"a{register - FIRST_AGPR}"
    if register >= FIRST_VGPR:
        return f"v{register - FIRST_VGPR}"
    special = {VCC: "vcc_lo", VCC + 1: "vcc_hi", M0: "m0", EXEC: "exec_lo", EXEC + 1: "exec_hi", SCC: "scc"}
    return special.get(register, f"s{register}")
