"""Atomic updates: one instruction where the target has it, else a loop around compare-and-swap."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from wavec.dialect.build import PREDICATES
from wavec.errors import CompileError
from wavec.lowering.select import addresses, booleans, dwords, elements, flow, integers, memory, sums, vectors
from wavec.lowering.select.addresses import Place
from wavec.lowering.select.booleans import Bool
from wavec.lowering.select.builder import Dword, Words
from wavec.lowering.select.flow import Slot
from wavec.lowering.select.kernel_ir import OpNode, Region, Var
from wavec.lowering.select.selector import Packed, Selected, Selector, lowers
from wavec.lowering.select.types import Type

# memref.atomic_rmw's kinds, in MLIR's order, as the vector dialect names them.
_KINDS = "add add and assign maximumf maxnumf maxsi maxui minimumf minnumf minsi minui mul mul or xor".split()  # noqa: SIM905
_RAW_KINDS = {"fadd": "add", "fmax": "maxnumf", "smax": "maxsi", "umin": "minui"}
# kind: the instruction's name in global memory, and in LDS
_INTEGER = {
    "add": ("add", "add{}_u"),
    "and": ("and", "and{}_b"),
    "or": ("or", "or{}_b"),
    "xor": ("xor", "xor{}_b"),
    "maxsi": ("smax", "max{}_i"),
    "minsi": ("smin", "min{}_i"),
    "maxui": ("umax", "max{}_u"),
    "minui": ("umin", "min{}_u"),
    "assign": ("swap", "wrxchg_rtn_b"),
    "compare": ("cmpswap", "cmpst_rtn_b"),
}

_Update = Callable[[Sequence[Dword]], Sequence[Dword]]


def _native(b: Selector, space: str, kind: str, of: Type, returns: bool) -> str | None:
    if of.is_float and kind == "add" and of.bits >= 32:
        packed = "pk_" if of.count == 2 else ""
        stem, lds_name = f"{packed}add_{of.name}", f"{packed}add{{}}_{of.name}"
    elif of.bits in (32, 64) and (kind in ("assign", "compare") or (kind in _INTEGER and not of.is_float)):
        stem, lds_name = _INTEGER[kind][0] + "_x2" * (of.bits == 64), f"{_INTEGER[kind][1]}{of.bits}"
    else:
        return None
    in_lds = f"ds_{lds_name.format('_rtn' * returns)}"
    name = in_lds if space == "lds" else f"{space}_atomic_{stem}{'.return' * returns}"
    return name if b.has(name) else None


def _issue(
    b: Selector, name: str, place: Place, data: list[Sequence[Dword]], size: int, where: Bool = 1
) -> Words:
    returns = b.opcode(name).loads
    address = addresses.split(b, replace(place, hint=""), 4 * size)
    if place.space != "lds":
        data = [[word for part in reversed(data) for word in part]]
        address.modifiers += [("glc", "sc0")[b.generation > 2]] if returns else []
    results = len(data[0]) if place.space == "buffer" else size
    return addresses.issue(b, name, address, data, results * returns, where=where)[:size]


def _compare_and_swap(
    b: Selector, place: Place, expected: Sequence[Dword], new: Sequence[Dword], where: Bool = 1
) -> Words:
    name = _native(b, place.space, "compare", Type("", 32 * len(new)), returns=True)
    if name is None:
        raise CompileError("compare-and-swap takes 32 or 64 bits")
    return _issue(b, name, place, [expected, new], len(new), where)


def _swap_loop(b: Selector, place: Place, size: int, update: _Update, where: Bool = 1) -> Words:
    def attempt(expected: Words) -> tuple[Words, Bool]:
        found = _compare_and_swap(b, place, expected, update(expected))
        if size == 1:
            return found, booleans.compare(b, "ne", "u32", found[0], expected[0])
        return found, booleans.vector_compare(b, "v_cmp_ne_u64", found, expected)

    # The first attempt guesses zero, and so serves as the load.
    return flow.repeat(b, [Slot.LANES] * size, [0] * size, attempt, enter=where, divergent=True)


def _in_bounds(b: Selector, place: Place, size: int) -> Bool:
    """The lanes in which `size` bytes at a place pass its buffer's range check, if it has one."""
    if not place.memref.descriptor:
        return 1
    starts = dwords.subtract(b, dwords.extreme(b, "max_u32", place.memref.descriptor[2], size - 1), size - 1)
    return integers.compare(b, "ult", 32, sums.settled(b, place.offset, 32, False), starts)


def _unbuffered(b: Selector, place: Place) -> Place:
    """The same place by its plain address."""
    memref = place.memref
    if not memref.descriptor:
        return place
    low, high, *_ = memref.descriptor
    plain = replace(memref, descriptor=(), type=replace(memref.type, space="global"))
    base = sums.of_pair(b, (low, dwords.and_(b, high, 0xFFFF)))
    return Place(plain, base, sums.settled(b, place.offset, 32, False))


def _update_narrow(b: Selector, place: Place, bits: int, update: _Update, where: Bool) -> list[Dword]:
    """Swaps the whole dword around an element, though a buffer may end inside it."""
    place = _unbuffered(b, place)
    memref, width = place.memref, 32 if place.space == "lds" else 64
    address = sums.add(b, place.base, place.offset, width)
    byte = dwords.and_(b, sums.dword(b, address), 3)
    aligned, shift = sums.subtract(b, address, sums.of_dword(b, byte), width), dwords.shift_left(b, byte, 3)
    field = dwords.shift_left(b, (1 << bits) - 1, shift)

    def update_dword(old: Sequence[Dword]) -> list[Dword]:
        new = dwords.shift_left(b, update([dwords.shift_right(b, old[0], shift)])[0], shift)
        return [b.valu("v_bfi_b32", field, new, old[0])]

    whole = Place(memref, sums.ZERO, aligned) if width == 32 else Place(memref, aligned, sums.ZERO)
    return [dwords.shift_right(b, _swap_loop(b, whole, 1, update_dword, where)[0], shift)]


def _update(b: Selector, place: Place, of: Type, update: _Update) -> Packed:
    memory.note_written(b, place)
    if of.bits not in (8, 16, 32, 64):
        raise CompileError(f"{of} cannot be updated atomically")
    # No manual says what a compare-and-swap returns out of range, so such a lane might retry for ever.
    if (where := _in_bounds(b, place, of.bits // 8)) == 0:
        return Packed([0] * of.dwords)
    if of.bits < 32:
        return Packed(_update_narrow(b, place, of.bits, update, where))
    return Packed(_swap_loop(b, place, of.dwords, update, where))


def _combine(b: Selector, node: OpNode, kind: str, value: Var, place: Place) -> Selected | None:
    of, operand = value.type, b.dwords(value)
    returns = bool(node.results) and node.uses_result()
    where: Bool = 1
    # gfx90a's instruction flushes denormals, which `memref.atomic_rmw` must keep.
    flushes = b.generation == 2 and (kind, of.name) == ("add", "f32") and place.space != "lds"
    exact = not flushes or node.name != "memref.atomic_rmw" or node.attribute("wavec.may_flush") is not None
    if exact and not _native(b, place.space, kind, of, returns) and _native(b, "global", kind, of, returns):
        place, where = _unbuffered(b, place), _in_bounds(b, place, of.bits // 8)
    if exact and (name := _native(b, place.space, kind, of, returns)):
        memory.note_written(b, place)
        old = Packed(_issue(b, name, place, [operand], of.dwords, where))
    elif kind == "assign":
        old = _update(b, place, of, lambda _: operand)
    else:
        combine = vectors.combiner(b, kind, of)

        def update(current: Sequence[Dword]) -> list[Dword]:
            return elements.pack(
                b, list(map(combine, b.elements(value, Packed(current)), b.elements(value))), of.width
            )

        old = _update(b, place, of, update)
    return old if node.results else None


@lowers("memref.atomic_rmw")
def _read_modify_write(b: Selector, node: OpNode) -> Selected | None:
    value, *where = node.operands
    return _combine(b, node, _KINDS[node.number("kind")], value, memory.indexed(b, node, where))


@lowers(*(f"amdgpu.raw_buffer_atomic_{name}" for name in _RAW_KINDS))
def _raw(b: Selector, node: OpNode) -> Selected | None:
    return _combine(b, node, _RAW_KINDS[node.name[-4:]], node.operands[0], memory.raw_buffer_place(b, node))


def _swap_once(b: Selector, place: Place, expected: Var, new: Var) -> Packed:
    """Lanes out of range are turned off and get zero: no manual says what the instruction gives them."""
    memory.note_written(b, place)
    inside = _in_bounds(b, place, new.type.bits // 8)
    found = _compare_and_swap(b, place, b.dwords(expected), b.dwords(new), inside)
    return Packed([booleans.select(b, inside, word, 0) for word in found])


@lowers("amdgpu.raw_buffer_atomic_cmpswap")
def _raw_swap(b: Selector, node: OpNode) -> Selected:
    if node.result.type.bits % 32:
        raise CompileError("compare-and-swap takes 32 or 64 bits")
    return _swap_once(b, memory.raw_buffer_place(b, node), node.operands[1], node.operands[0])


def _compared_and_swapped(body: Region) -> tuple[Var, Var] | None:
    """The expected and the new value, if a generic update only puts one in place of the other."""
    names, (current,) = [node.name for node in body.nodes], body.arguments
    if names not in (["arith.cmpi", "arith.select"], ["arith.bitcast", "arith.cmpi", "arith.select"]):
        return None
    *casts, comparison, choice = body.nodes
    inner = {current, *(node.result for node in body.nodes)}
    bits = casts[0].result if casts and casts[0].operands[0] is current else current
    others, (condition, new, old) = (
        [each for each in comparison.operands if each is not bits],
        choice.operands,
    )
    is_test = PREDICATES[comparison.number("predicate")] == "eq" and condition is comparison.result
    is_swap = old is current and body.yielded[0] is choice.result and inner.isdisjoint([new, *others])
    return (others[0], new) if is_test and is_swap and len(others) == 1 else None


@lowers("memref.generic_atomic_rmw")
def _generic(b: Selector, node: OpNode) -> Selected:
    place, of = memory.indexed(b, node, node.operands), node.result.type
    if of.bits >= 32 and (pair := _compared_and_swapped(node.regions[0])):
        return _swap_once(b, place, *pair)

    def update(current: Sequence[Dword]) -> Sequence[Dword]:
        return b.dwords(node.result, b.lower(node.regions[0], [Packed(current)])[0])

    return _update(b, place, of, update)
