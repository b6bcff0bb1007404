"""Splits an address into a register for each lane, a scalar part and an immediate, and issues accesses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd

from wavec.errors import CompileError
from wavec.lowering.select import booleans, dwords, memrefs, sums
from wavec.lowering.select.booleans import Bool
from wavec.lowering.select.builder import ONES, Dword, S, V, Words
from wavec.lowering.select.selector import Memref, Selector
from wavec.lowering.select.sums import Sum
from wavec.machine.ir import Access, Instruction, Operand, Special
from wavec.machine.opcodes import masked

_LDS_FIELD, _BUFFER_FIELD, _GLOBAL_FIELD, _SCALAR_FIELD = 1 << 16, 1 << 12, 1 << 12, 1 << 20


@dataclass(slots=True)
class Place:
    """Some bytes into a memref."""

    memref: Memref
    base: Sum  # of the memref's first element; zero where `offset` counts it already
    offset: Sum
    hint: str = ""  # cache modifiers
    unordered: bool = False
    promised: int = 1  # the alignment that the op states

    @property
    def space(self) -> str:
        return "buffer" if self.memref.descriptor else self.memref.type.space

    def plus(self, size: int) -> "Place":
        return (
            replace(self, offset=self.offset.plus(size), promised=gcd(self.promised, size)) if size else self
        )

    def alignment(self) -> int:
        """What the arithmetic shows. A pointer is taken to be aligned for its elements only."""
        natural = max(self.memref.type.element.width // 8, self.promised)
        return max(natural, self.offset.alignment) if self.space == "lds" else natural


@dataclass(slots=True)
class Address:
    space: str
    operands: tuple[Operand, ...]
    modifiers: list[str]
    access: Access
    immediate: int


def locate(b: Selector, memref: Memref, indices: Sequence[Sum]) -> Place:
    kind = memref.type
    if kind.space == "global" and not memref.descriptor:
        offset = memrefs.in_bytes(b, kind, memrefs.dot(b, indices, memref.strides))
        return Place(memref, memrefs.first_byte(b, memref), offset)
    if kind.space == "lds":  # its addresses may wrap, so even a sum that might can be split
        indices = list(map(sums.truncate, indices))
    count = sums.add(b, memref.offset, memrefs.dot(b, indices, memref.strides, 32), 32)
    return Place(memref, sums.ZERO, sums.add(b, memref.base, memrefs.in_bytes(b, kind, count, 32), 32))


def split(b: Selector, place: Place, size: int, most: int = ONES) -> Address:
    """`size` is the bytes accessed. The immediate is at most `most`, and not negative if that is given."""
    if place.space == "lds":
        operands, immediate = _split_lds(b, place.offset)
    elif place.space == "buffer":
        operands, immediate = _split_buffer(b, place, size, most)
    else:
        operands, immediate = _split_global(b, place, most)
    modifiers = ["offen"] if place.space == "buffer" and operands[0] is not Special.OFF else []
    modifiers += [f"offset:{immediate}"] if immediate else []
    modifiers += [place.hint] if place.hint and place.space != "lds" else []
    access = place.memref.access._replace(unordered=True) if place.unordered else place.memref.access
    return Address(place.space, operands, modifiers, access, immediate)


def _split_lds(b: Selector, offset: Sum) -> tuple[tuple[Operand, ...], int]:
    constant = dwords.signed(offset.constant)
    immediate = (min(constant, offset.low) if offset.low >= 0 <= constant else max(constant, 0)) % _LDS_FIELD
    base = sums.with_invariants_added(b, offset.plus(-immediate), 32)
    return (b.vgprs([sums.dword(b, base)]),), immediate


def _split_buffer(b: Selector, place: Place, size: int, most: int) -> tuple[tuple[Operand, ...], int]:
    """Chips disagree on whether the bounds check counts the scalar offset, so it is used only in bounds."""
    memref, immediate, scalar = place.memref, 0, sums.ZERO
    offset = sums.exact(place.offset, 32, False)
    if offset is None:
        offset = place.offset
    else:
        lanes, uniform = sums.split(offset)
        uniform, records = uniform.plus(offset.constant + lanes.low), memref.descriptor[2]
        if isinstance(records, int) and offset.high + size <= records and uniform.low >= 0:
            immediate = _immediate(uniform, most)
            offset, scalar = lanes.plus(-lanes.low), uniform.plus(-immediate)
        else:
            immediate = _immediate(offset, most)
            offset = offset.plus(-immediate)
    lane, skipped = sums.dword(b, offset), sums.dword(b, scalar)
    memrefs.require_uniform(memref, divergent=True)
    vector = Special.OFF if lane == 0 else b.vgprs([lane])
    return (vector, b.sgprs(memref.descriptor), b.sgprs([skipped]) if skipped else 0), immediate


def _immediate(offset: Sum, most: int) -> int:
    """The part of a sum's constant that the field takes, leaving the rest not negative."""
    immediate = max(min(offset.constant, offset.low), 0) % _BUFFER_FIELD
    return immediate if immediate <= most else 0


def _split_global(b: Selector, place: Place, most: int) -> tuple[tuple[Operand, ...], int]:
    address = sums.add(b, place.base, place.offset, 64)
    lanes, uniform = sums.split(address)
    least = lanes.low
    if lanes.high - least > ONES:
        span = place.memref.type.span
        if span is None or span > ONES or not place.base.is_uniform:
            immediate = _signed_immediate(address.constant, most)
            return (b.vgprs(sums.pair(b, address.plus(-immediate))), Special.OFF), immediate
        # An access stays inside its memref, so 32 bits hold the offset, and its parts if none is negative.
        lanes, rest = sums.split(place.offset)
        rest, least = rest.plus(place.offset.constant), 0
        if lanes.low < 0 or rest.low < 0 or lanes.high + rest.high >> 64:
            lanes, rest = place.offset, sums.ZERO
        uniform = sums.add(b, place.base, rest, 64)
    else:
        uniform = uniform.plus(address.constant + least)
    immediate = _signed_immediate(uniform.constant, most)
    base = b.sgprs(sums.pair(b, uniform.plus(-immediate)))
    return (b.vgprs([sums.dword(b, lanes.plus(-least))]), base), immediate


def _signed_immediate(constant: int, most: int) -> int:
    constant = dwords.signed(constant, 64)
    immediate = constant if -_GLOBAL_FIELD <= constant < 0 else constant % _GLOBAL_FIELD
    return immediate if most == ONES or 0 <= immediate <= most else 0


def split_scalar(b: Selector, place: Place) -> tuple[Operand, ...]:
    """The operands of a scalar load."""
    if place.space == "buffer":
        offset, descriptor = sums.dword(b, place.offset), b.sgprs(place.memref.descriptor)
        return descriptor, offset if isinstance(offset, int) and offset < _SCALAR_FIELD else b.sgprs([offset])
    address = sums.add(b, place.base, place.offset, 64)
    immediate = address.constant if 0 <= address.constant < _SCALAR_FIELD and address.constant % 4 == 0 else 0
    return b.sgprs(sums.pair(b, address.plus(-immediate))), immediate


def issue(
    b: Selector,
    name: str,
    address: Address,
    data: Sequence[Sequence[Dword]] = (),
    results: int = 0,
    *,
    where: Bool = 1,
    otherwise: Sequence[Dword] = (),
    before: Instruction | None = None,
) -> Words:
    """Emits an access in the lanes `where`. The others get `otherwise`. `before` stays directly above it."""
    opcode, stored, defined = b.opcode(name), tuple(map(b.vgprs, data)), b.fresh(V, results)
    position = 0 if address.space == "buffer" else 1
    uses = (*address.operands[:position], *stored, *address.operands[position:])
    defs: tuple[Operand, ...] = (defined,) if results else ()
    where = booleans.combine(b, "and", where, b.predicate)
    if where != 1:
        kept = (b.vgprs(otherwise or [0] * results),) if results and not opcode.ties else ()
        opcode, uses, defs = masked(opcode), (*uses, *kept, booleans.mask(b, where)), (*defs, b.fresh(S, 2))
    instruction = Instruction(opcode, defs, uses, " ".join(address.modifiers), b.location, address.access)
    b.block.instructions += [before, instruction] if before else [instruction]
    return defined


def require_whole_bytes(bits: int) -> int:
    if bits % 8:
        raise CompileError(f"an access of {bits} bits is not a whole number of bytes")
    return bits // 8
