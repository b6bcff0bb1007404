"""The elements of vectors, and how they pack into dwords. Nothing is moved until it is needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from wavec.lowering.select import booleans, dwords, pairs, sums
from wavec.lowering.select.booleans import Bool, Mask, Test
from wavec.lowering.select.builder import Dword, MachineBuilder, Pair, Word, is_scalar
from wavec.lowering.select.sums import Sum


@dataclass(slots=True)
class Field:
    """A narrow element that lies `offset` bits up in a word."""

    word: Word
    offset: int


@dataclass(slots=True)
class Rounded:
    """A float32 that is yet to be narrowed, by an instruction that converts two at once."""

    opcode: str
    source: Dword


# An int holds the element's bits. Above a narrow element, a word or a sum may hold anything.
Element = int | Word | Pair | Sum | Field | Rounded | Test | Mask

_ZERO_BYTE = 12  # as a selector of v_perm_b32


def as_bool(element: Element) -> Bool:
    assert isinstance(element, int | Test | Mask)
    return element


def locate(b: MachineBuilder, element: Element) -> tuple[Dword, int]:
    """A dword that holds an element of at most 32 bits, and how many bits up it lies."""
    if isinstance(element, Word | int):
        return element, 0
    if isinstance(element, Field):
        return element.word, element.offset
    if isinstance(element, Sum):
        return sums.dword(b, element), 0
    if isinstance(element, Rounded):
        return b.valu(element.opcode, element.source, element.source), 0
    return booleans.select(b, as_bool(element), 1, 0), 0


def as_dword(b: MachineBuilder, element: Element) -> Dword:
    if isinstance(element, Word):
        return element
    return dwords.shift_right(b, *locate(b, element))


def zero_extended(b: MachineBuilder, element: Element, width: int) -> Dword:
    return dwords.field(b, *locate(b, element), width)


def sign_extended(b: MachineBuilder, element: Element, width: int) -> Dword:
    if width == 1:
        return booleans.select(b, as_bool(element), 0xFFFFFFFF, 0)
    return dwords.signed_field(b, *locate(b, element), width)


def as_pair(b: MachineBuilder, element: Element) -> Pair:
    if isinstance(element, int):
        return pairs.constant(element)
    if isinstance(element, Sum):
        return sums.pair(b, element)
    assert isinstance(element, tuple) and not isinstance(element, Test | Mask)
    return element


def as_sum(b: MachineBuilder, element: Element, width: int) -> Sum:
    """The element modulo 2**width."""
    if isinstance(element, Sum):
        return element
    if isinstance(element, int):
        return sums.constant(dwords.signed(element, width))
    return sums.of_pair(b, as_pair(b, element)) if width == 64 else sums.of_dword(b, as_dword(b, element))


def select(b: MachineBuilder, condition: Bool, x: Element, y: Element, width: int) -> Element:
    if isinstance(condition, int):
        return x if condition else y
    if width == 1:
        return booleans.select_bool(b, condition, as_bool(x), as_bool(y))
    if width == 64:
        return booleans.select_pair(b, condition, as_pair(b, x), as_pair(b, y))
    return booleans.select(b, condition, as_dword(b, x), as_dword(b, y))


def unpack_one(b: MachineBuilder, packed: Sequence[Dword], width: int, index: int) -> Element:
    position, offset = divmod(index * width, 32)
    word = packed[position]
    if width == 64:
        return word, packed[position + 1]
    if offset + width > 32:
        word, offset = dwords.funnel_right(b, packed[position + 1], word, offset), 0
    if isinstance(word, int):
        return word >> offset & (1 << width) - 1
    if width == 1:
        return booleans.of_bit(b, dwords.shift_right(b, word, offset))
    return Field(word, offset) if offset else word


def unpack(b: MachineBuilder, packed: Sequence[Dword], width: int, count: int) -> Sequence[Element]:
    return packed if width == 32 else [unpack_one(b, packed, width, index) for index in range(count)]


def pack(b: MachineBuilder, elements: Sequence[Element], width: int) -> list[Dword]:
    """Bits past the last element may hold anything."""
    if width == 32:
        return [element if isinstance(element, Word) else as_dword(b, element) for element in elements]
    if width == 64:
        return [half for element in elements for half in as_pair(b, element)]
    if 32 % width:
        return _pack_bits(b, elements, width)
    group = 32 // width
    return [
        _pack_dword(b, elements[start : start + group], width) for start in range(0, len(elements), group)
    ]


def _pack_dword(b: MachineBuilder, elements: Sequence[Element], width: int) -> Dword:
    if len(elements) == 1:
        return as_dword(b, elements[0])
    rounded = [element for element in elements if isinstance(element, Rounded)]
    if len(rounded) == len(elements) in (2, 4) and len({element.opcode for element in rounded}) == 1:
        sources = [element.source for element in rounded]
        halves = [
            b.valu(rounded[0].opcode, *sources[start : start + 2]) for start in range(0, len(sources), 2)
        ]
        return _pack_dword(b, halves, 16)
    places = [locate(b, element) for element in elements]
    first = places[0][0]
    if isinstance(first, Word) and places == [(first, index * width) for index in range(len(places))]:
        return first
    evens = places[::2]
    if width == 4 and places == [(word, offset & ~7 | half) for word, offset in evens for half in (0, 4)]:
        places, width = evens, 8
        elements = [word >> at if isinstance(word, int) else Field(word, at) for word, at in evens]
    if width % 8 or any(offset % 8 for _, offset in places) or all(is_scalar(word) for word, _ in places):
        return _pack_bits(b, elements, width)[0]
    return _permute(b, [(word, offset // 8 + byte) for word, offset in places for byte in range(width // 8)])


def _permute(b: MachineBuilder, wanted: list[tuple[Dword, int]]) -> Dword:
    """A dword made of these bytes of other dwords."""
    sources = list(dict.fromkeys(word for word, _ in wanted if word != 0))
    if len(sources) > 2:
        low, high = _permute(b, wanted[:2]), _permute(b, wanted[2:])
        return _permute(b, [(low, 0), (low, 1), (high, 0), (high, 1)])
    if not sources:
        return 0
    selector = 0
    for position, (word, byte) in enumerate(wanted):
        selector |= (_ZERO_BYTE if word == 0 else 4 * sources.index(word) + byte) << 8 * position
    return b.valu("v_perm_b32", b.vgpr(sources[-1]), b.vgpr(sources[0]), selector)


def _pack_bits(b: MachineBuilder, elements: Sequence[Element], width: int) -> list[Dword]:
    parts: list[list[Dword]] = [[] for _ in range(-(-len(elements) * width // 32))]
    for index, element in enumerate(elements):
        position, offset = divmod(index * width, 32)
        value = zero_extended(b, element, width)
        parts[position].append(dwords.shift_left(b, value, offset))
        if offset + width > 32:
            parts[position + 1].append(dwords.shift_right(b, value, 32 - offset))
    return [reduce(lambda x, y: dwords.or_(b, x, y), part) for part in parts]
