"""Loads and stores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from wavec.errors import CompileError
from wavec.lowering.select import addresses, booleans, dwords, elements, integers, memrefs, sums
from wavec.lowering.select.addresses import Place
from wavec.lowering.select.booleans import Bool
from wavec.lowering.select.builder import Dword, S
from wavec.lowering.select.elements import Element
from wavec.lowering.select.kernel_ir import OpNode, Var
from wavec.lowering.select.selector import Memref, Packed, Selected, Selector, lowers
from wavec.lowering.select.sums import Sum
from wavec.lowering.select.types import Type, describe
from wavec.machine.ir import Instruction, Special

_DWORDS = {4: "dword", 8: "dwordx2", 12: "dwordx3", 16: "dwordx4"}
_LDS_DWORDS = {4: "b32", 8: "b64", 12: "b96", 16: "b128"}
_LOADS = {
    "lds": {size: f"ds_read_{name}" for size, name in {1: "u8", 2: "u16", **_LDS_DWORDS}.items()},
    "global": {size: f"global_load_{name}" for size, name in {1: "ubyte", 2: "ushort", **_DWORDS}.items()},
    "buffer": {size: f"buffer_load_{name}" for size, name in {1: "ubyte", 2: "ushort", **_DWORDS}.items()},
}
_STORES = {
    "lds": {size: f"ds_write_{name}" for size, name in {1: "b8", 2: "b16", **_LDS_DWORDS}.items()},
    "global": {size: f"global_store_{name}" for size, name in {1: "byte", 2: "short", **_DWORDS}.items()},
    "buffer": {size: f"buffer_store_{name}" for size, name in {1: "byte", 2: "short", **_DWORDS}.items()},
}
_CACHE_HINTS = {"": ("", ""), "streaming": ("slc", "nt"), "coherent": ("glc", "sc0 sc1")}  # CDNA 2, and later
_TRANSPOSING = {bits: f"ds_read_b{96 if bits == 6 else 64}_tr_b{bits}" for bits in (4, 6, 8, 16)}


def place_of(b: Selector, node: OpNode, memref: Memref, indices: Sequence[Sum]) -> Place:
    place = addresses.locate(b, memref, indices)
    hint = "streaming" if node.number("nontemporal") else node.text("wavec.cache")
    if hint not in _CACHE_HINTS:
        raise CompileError(f"the cache hint '{hint}' is neither 'streaming' nor 'coherent'")
    place.hint = _CACHE_HINTS[hint][b.generation > 2]
    if hint == "coherent":  # someone else writes it, so it may not move across a barrier
        place.memref = replace(memref, access=memref.access._replace(readonly=False))
    place.promised = node.number("alignment", 1)
    place.unordered = node.attribute("wavec.unordered") is not None
    return place


def indexed(b: Selector, node: OpNode, operands: Sequence[Var]) -> Place:
    """The place that a memref and the indices after it name."""
    return place_of(b, node, b.memref(operands[0]), list(map(b.sum, operands[1:])))


def raw_buffer_place(b: Selector, node: OpNode) -> Place:
    *_, (source,), indices, scalar = node.segments()
    buffer = memrefs.as_buffer(b, source)
    memrefs.require_uniform(buffer, source.divergent)
    place = place_of(b, node, buffer, list(map(b.sum, indices)))
    skipped = (b.sum(scalar[0]) if scalar else sums.ZERO).plus(node.number("indexOffset"))
    place.offset = sums.add(b, place.offset, memrefs.in_bytes(b, buffer.type, skipped, 32), 32)
    return place


def _pieces(place: Place, size: int) -> Iterator[tuple[int, int]]:
    """The start and size of each instruction. LDS is slow at wide accesses that are only partly aligned."""
    start = 0
    while start < size:
        aligned = place.plus(start).alignment() if place.space == "lds" else 16
        widest = min(size - start, 16 if aligned < 4 else aligned)
        piece = next(
            piece for piece in (16, 12, 8, 4, 2, 1) if piece <= widest and (piece != 12 or aligned >= 16)
        )
        yield start, piece
        start += piece


def load(
    b: Selector, place: Place, size: int, where: Bool = 1, otherwise: Sequence[Dword] = ()
) -> list[Dword]:
    loaded: list[Dword] = []
    for start, piece in _pieces(place, size):
        kept = dwords.of_bytes(b, otherwise, start, piece)
        name, address = _LOADS[place.space][piece], addresses.split(b, place.plus(start), piece)
        words = addresses.issue(b, name, address, (), -(-piece // 4), where=where, otherwise=kept)
        if piece < 4 and not any(kept):
            dwords.bounded(words[0], (1 << 8 * piece) - 1)
        if start % 4:
            loaded[-1] = elements.pack(b, [loaded[-1], words[0]], 16)[0]
        else:
            loaded += words
    return loaded


def store(b: Selector, place: Place, size: int, data: Sequence[Dword], where: Bool = 1) -> None:
    note_written(b, place)
    for start, piece in _pieces(place, size):
        words = dwords.of_bytes(b, data, start, piece)
        address = addresses.split(b, place.plus(start), piece)
        addresses.issue(b, _STORES[place.space][piece], address, [words], where=where)


def note_written(b: Selector, place: Place) -> None:
    if place.memref.access.readonly:
        raise CompileError(f"the argument '{place.memref.argument}' is marked llvm.readonly")
    if place.space != "lds":
        b.written.add(place.memref.argument)


def _load_uniform(b: Selector, place: Place, size: int) -> list[Dword]:
    aligned = place.alignment() >= 4
    if not (place.memref.access.readonly and aligned and size in (4, 8, 16) and not place.hint):
        loaded = load(b, place, size)
        for word in loaded:
            assert not isinstance(word, int)
            word.uniform = True
        return loaded
    name = f"s_{'buffer_' if place.space == 'buffer' else ''}load_{_DWORDS[size]}"
    operands, words = addresses.split_scalar(b, place), b.fresh(S, size // 4)
    b.emit(name, [words], operands).access = place.memref.access
    return list(words)


def _rows(b: Selector, place: Place, kind: Type) -> list[Place]:
    """Where each row of a vector of several dimensions lies."""
    outer = kind.shape[:-1] if not place.memref.type.element.shape else ()
    places = [place]
    for size, stride in zip(outer, place.memref.strides[-len(kind.shape) :], strict=False):
        step = memrefs.in_bytes(b, place.memref.type, stride)
        places = [_moved(b, start, sums.scale(step, index, 64)) for start in places for index in range(size)]
    return places


def _moved(b: Selector, place: Place, distance: Sum) -> Place:
    return replace(place, offset=sums.add(b, place.offset, distance, 64), promised=1)


def _place_of_value(b: Selector, node: OpNode, value: Var, where: Sequence[Var]) -> Place:
    if node.name.startswith("amdgpu.raw_buffer_"):
        return raw_buffer_place(b, node)
    _require_bytewise(where[0], value)
    return indexed(b, node, where)


@lowers("memref.load", "vector.load", "amdgpu.raw_buffer_load")
def _load(b: Selector, node: OpNode) -> Selected:
    place, kind = _place_of_value(b, node, node.result, node.operands), node.result.type
    if len(kind.shape) > 1:
        return _load_runs(b, _masked_runs(b, place, [1] * kind.count, kind), [0] * kind.count, kind.width)
    size = addresses.require_whole_bytes(kind.stored_bits)
    uniform = not node.result.divergent and b.predicate == 1
    return Packed(_load_uniform(b, place, size) if uniform else load(b, place, size))


@lowers("memref.store", "vector.store", "amdgpu.raw_buffer_store")
def _store(b: Selector, node: OpNode) -> None:
    value, *where = node.operands
    place, kind = _place_of_value(b, node, value, where), value.type
    rows = _rows(b, place, kind)
    count, size = kind.count // len(rows), addresses.require_whole_bytes(kind.stored_bits // len(rows))
    for index, row in enumerate(rows):
        if len(rows) == 1 and kind.bits > 1:
            store(b, row, size, b.dwords(value))
        else:
            store(b, row, size, elements.pack(b, b.elements(value)[index * count :][:count], kind.width))


def _require_bytewise(memref: Var, value: Var) -> None:
    if memref.memref_type.element.bits == 1 and value.type.count > 1:
        raise CompileError("a memref of i1 has a byte for each element, so it takes no vector access")


# A run is elements that one access can move: where it starts, the lanes that make it, and which elements.
_Run = tuple[Place, Bool, slice]


def _masked_runs(b: Selector, place: Place, masks: Sequence[Element], kind: Type) -> Iterator[_Run]:
    """Neighbours under the same mask share an access."""
    rows = _rows(b, place, kind)
    length, start = kind.count // len(rows), 0
    for (row, mask), members in groupby(range(kind.count), lambda at: (at // length, masks[at])):
        end = start + len(list(members))
        skipped = addresses.require_whole_bytes(start % length * kind.width)
        yield rows[row].plus(skipped), elements.as_bool(mask), slice(start, end)
        start = end


def _scattered_runs(b: Selector, place: Place, offsets: Var, masks: Sequence[Element]) -> Iterator[_Run]:
    width = offsets.type.width
    for index, (offset, mask) in enumerate(zip(b.elements(offsets), masks, strict=True)):
        distance = memrefs.in_bytes(b, place.memref.type, integers.extended(b, offset, width, True))
        yield _moved(b, place, distance), elements.as_bool(mask), slice(index, index + 1)


def _load_runs(b: Selector, runs: Iterator[_Run], otherwise: Sequence[Element], width: int) -> Selected:
    result = list(otherwise)
    for place, where, span in runs:
        if where != 0:
            count = span.stop - span.start
            size = addresses.require_whole_bytes(count * width)
            loaded = load(b, place, size, where, elements.pack(b, result[span], width) if where != 1 else ())
            result[span] = elements.unpack(b, loaded, width, count)
    return result


def _store_runs(b: Selector, runs: Iterator[_Run], value: Var) -> None:
    values, width = b.elements(value), value.type.width
    for place, where, span in runs:
        if where != 0:
            size = addresses.require_whole_bytes((span.stop - span.start) * width)
            store(b, place, size, elements.pack(b, values[span], width), where)


@lowers("vector.maskedload", "vector.maskedstore", "vector.gather", "vector.scatter")
def _masked(b: Selector, node: OpNode) -> Selected | None:
    *where, mask, value = node.operands
    if node.name in ("vector.gather", "vector.scatter"):
        runs = _scattered_runs(b, indexed(b, node, where[:-1]), where[-1], b.elements(mask))
    else:
        runs = _masked_runs(b, _place_of_value(b, node, value, where), b.elements(mask), value.type)
    if node.results:
        return _load_runs(b, runs, b.elements(value), value.type.width)
    _store_runs(b, runs, value)
    return None


def _transfer_runs(
    b: Selector, node: OpNode, value: Var, source: Var, indices: list[Var], mask: list[Var]
) -> Iterator[_Run]:
    """One access for each element, but for rows that lie together in memory."""
    _require_bytewise(source, value)
    kind, memref, starts = value.type, b.memref(source), list(map(b.sum, indices))
    axes = [str(axis) for axis in node.attribute("permutation_map").value.results]
    if mask and axes != [f"d{axis}" for axis in range(len(starts) - len(axes), len(starts))]:
        raise CompileError("a mask is supported only with the identity permutation")
    if memref.type.element.shape:
        raise CompileError("a memref of vectors is not supported")
    places: list[tuple[list[Sum], Bool]] = [(starts, 1)]
    for name, size, inside in zip(axes, kind.shape, node.attribute("in_bounds"), strict=True):
        if name == "0":  # a broadcast
            places = [place for place in places for _ in range(size)]
        else:
            step = partial(_step_along, b, memref, int(name[1:]), inside.value)
            places = [step(*place, distance) for place in places for distance in range(size)]
    masks = b.elements(mask[0]) if mask else [1] * kind.count
    guards = [
        booleans.combine(b, "and", place[1], elements.as_bool(masks[at])) for at, place in enumerate(places)
    ]
    together = axes[-1:] == [f"d{len(starts) - 1}"] and memref.type.strides[-1] == 1
    length = kind.shape[-1] if together else 1
    for (_, guard), members in groupby(range(kind.count), lambda at: (at // length, guards[at])):
        first, *others = members
        yield place_of(b, node, memref, places[first][0]), guard, slice(first, first + 1 + len(others))


def _step_along(
    b: Selector, memref: Memref, axis: int, inside: bool, indices: list[Sum], guard: Bool, distance: int
) -> tuple[list[Sum], Bool]:
    index = indices[axis].plus(distance)
    within = 1 if inside else integers.compare(b, "slt", 64, index, memref.sizes[axis])
    return [*indices[:axis], index, *indices[axis + 1 :]], booleans.combine(b, "and", guard, within)


@lowers("vector.transfer_read")
def _transfer_read(b: Selector, node: OpNode) -> Selected:
    (source,), indices, (padding,), mask = node.segments()
    kind, runs = node.result.type, _transfer_runs(b, node, node.result, source, indices, mask)
    return _load_runs(b, runs, [b.element(padding)] * kind.count, kind.width)


@lowers("vector.transfer_write")
def _transfer_write(b: Selector, node: OpNode) -> None:
    (value,), (source,), indices, mask = node.segments()
    _store_runs(b, _transfer_runs(b, node, value, source, indices, mask), value)


@lowers("amdgpu.transpose_load")
def _transpose_load(b: Selector, node: OpNode) -> Selected:
    kind = node.result.type
    address = addresses.split(b, indexed(b, node, node.operands), kind.bits // 8)
    return Packed(addresses.issue(b, _TRANSPOSING[kind.width], address, (), kind.dwords))


@lowers("amdgpu.gather_to_lds")
def _gather_to_lds(b: Selector, node: OpNode) -> None:
    source, source_indices, target, target_indices = node.segments()
    size = addresses.require_whole_bytes(Var(describe(node.attribute("transferType").value)).type.bits)
    place, lds = indexed(b, node, source + source_indices), indexed(b, node, target + target_indices)
    name = f"{_LOADS[place.space].get(size)}.lds"
    if place.space == "global" and b.generation > 2:
        name = name.replace("_load_", "_load_lds_").removesuffix(".lds")
    if not b.has(name):
        raise CompileError(f"{b.function.target.name} cannot load {size} bytes a lane straight into LDS")
    # The immediate is added to both addresses, so M0 gives it back.
    start = sums.exact(lds.offset, 32, False)
    address = addresses.split(b, place, size, most=0 if start is None else min(start.low, 0xFFF))
    address.modifiers += ["lds"] if name.endswith(".lds") else []
    asynchronous = node.attribute("async") is not None
    address.access = address.access._replace(
        lds=lds.memref.access.lds, asynchronous=asynchronous, unordered=lds.unordered
    )
    base = sums.dword(b, lds.offset.plus(-lds.offset.constant))
    constant = lds.offset.constant - address.immediate & 0xFFFFFFFF
    uses = b.scalar_operands([base, constant] if base != 0 else [constant])
    set_m0 = b.opcode("s_add_u32" if base != 0 else "s_mov_b32")
    addresses.issue(b, name, address, before=Instruction(set_m0, (Special.M0,), uses, "", b.location))
