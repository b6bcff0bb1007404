"""Ops that move values between the lanes of a wave."""

from collections.abc import Callable
from functools import partial
from math import prod

from wavec.errors import CompileError
from wavec.lowering.select import booleans, dwords, elements, flow, integers, launch, pairs, sums, vectors
from wavec.lowering.select.booleans import Bool
from wavec.lowering.select.builder import Dword, S, V, Word, Words
from wavec.lowering.select.elements import Element
from wavec.lowering.select.flow import Slot
from wavec.lowering.select.kernel_ir import OpNode, Var
from wavec.lowering.select.reals import Real
from wavec.lowering.select.selector import Packed, Selected, Selector, Shuffle, lowers
from wavec.targets import WAVE_SIZE

# The exchanges of lane i with lane i ^ n that one DPP control makes.
_XOR_CONTROLS = {
    1: "quad_perm:[1,0,3,2]",
    2: "quad_perm:[2,3,0,1]",
    3: "quad_perm:[3,2,1,0]",
    7: "row_half_mirror",
    8: "row_ror:8",
    15: "row_mirror",
}
_INTEGER_STEPS = {"add": "v_add_u32", "and": "v_and_b32", "or": "v_or_b32", "xor": "v_xor_b32"}
_INTEGER_STEPS |= {"minsi": "v_min_i32", "maxsi": "v_max_i32", "minui": "v_min_u32", "maxui": "v_max_u32"}
_ROW = 16  # lanes
_WHOLE_WAVE = "row_mask:0xf bank_mask:0xf bound_ctrl:1"
_DPP_NAMES = {name: f"{name}:1" for name in ("wave_shl", "wave_shr", "wave_rol", "wave_ror")}
_DPP_NAMES |= {"row_bcast_15": "row_bcast:15", "row_bcast_31": "row_bcast:31"}


def _across(b: Selector, name: str, *sources: Dword, modifiers: str = "") -> Word:
    uses, result = [b.vgprs([source]) for source in sources], b.fresh(V)
    b.emit(name, [result], uses, modifiers)
    return result[0]


def _from_lane(b: Selector, lane: Dword, x: Dword, further: int = 0) -> Dword:
    offset = f"offset:{4 * further}" if further else ""
    return _across(b, "ds_bpermute_b32", dwords.shift_left(b, lane, 2), x, modifiers=offset)


def _swizzle(b: Selector, x: Dword, keep: int, set_: int, flip: int) -> Word:
    return _across(b, "ds_swizzle_b32", x, modifiers=f"offset:{flip << 10 | set_ << 5 | keep}")


def _by_dpp(b: Selector, control: str, x: Dword) -> Word:
    """A lane that the control gives no source gets zero."""
    control = f"{control} {_WHOLE_WAVE}"
    result = _across(b, "v_mov_b32_dpp", x, modifiers=control)
    b.shuffles[result] = Shuffle(
        x, b.scope, lambda name: Real(b, _across(b, f"{name}_dpp", x, x, modifiers=control))
    )
    return result


def _exchange(b: Selector, distance: int, x: Dword) -> Dword:
    """The value of the lane whose number differs in the bits of `distance`."""
    if distance == 0 or dwords.is_uniform(x):
        return x
    if distance in _XOR_CONTROLS:
        return _by_dpp(b, _XOR_CONTROLS[distance], x)
    if distance < 16:
        first = next(step for step in (15, 8, 7) if distance ^ step in _XOR_CONTROLS)
        return _exchange(b, distance ^ first, _exchange(b, first, x))
    if distance in (16, 32) and b.has("v_permlane16_swap_b32"):
        source = b.vgprs([x])
        lower, upper = _swap(b, distance, source, source)
        in_upper = booleans.compare(b, "ne", "u32", dwords.and_(b, launch.lane(b), distance), 0)
        partner = booleans.select(b, in_upper, lower, upper)
        b.shuffles[partner] = Shuffle(x, b.scope, lambda name: Real(b, b.valu(name, lower, upper)))
        return partner
    if distance < 32:
        return _swizzle(b, x, 31, 0, distance)
    return _from_lane(b, dwords.xor(b, launch.lane(b), distance), x)


def _swap(b: Selector, distance: int, first: Words, second: Words) -> Words:
    """The upper lanes of `first` trade places with the lower lanes of `second`."""
    results = b.fresh(V, 2)
    b.emit(f"v_permlane{distance}_swap_b32", [results[:1], results[1:]], [first, second])
    return results


def _read_lane(b: Selector, lane: Dword, x: Dword) -> Dword:
    if dwords.is_uniform(x):
        return x
    uses, result = [b.vgprs([x]), lane % WAVE_SIZE if isinstance(lane, int) else b.sgprs([lane])], b.fresh(S)
    b.emit("v_readlane_b32", [result], uses)
    return result[0]


def _moved(b: Selector, node: OpNode, move: Callable[[Dword], Dword]) -> Packed:
    return Packed(list(map(move, b.dwords(node.operands[0]))))


@lowers("gpu.shuffle")
def _shuffle(b: Selector, node: OpNode) -> None:
    """A lane whose source is not among the first `width` keeps its own value."""
    mode, (offset, width), lane = node.keyword("mode"), map(b.dword, node.operands[1:]), launch.lane(b)
    moves = {"xor": dwords.xor, "up": dwords.subtract, "down": dwords.add}
    source = moves[mode](b, lane, offset) if mode in moves else offset
    if width == WAVE_SIZE:
        valid = integers.compare(b, "ult", 32, b.sum(node.operands[1]) if mode == "idx" else source, width)
    else:  # lanes form groups of `width`, as in MLIR's own lowering
        end = dwords.and_(b, dwords.add(b, lane, width), dwords.subtract(b, 0, width))
        in_groups = mode == "xor" and isinstance(width, int) and width.bit_count() == 1
        within = in_groups and dwords.limit(offset) < dwords.limit(width)
        valid = 1 if within else integers.compare(b, "ult", 32, source, end)
    if valid == 1 and mode == "xor" and isinstance(offset, int):
        move = partial(_exchange, b, offset)
    elif valid == 1 and dwords.is_uniform(source):
        move = partial(_read_lane, b, source)
    elif valid == 1 and mode == "idx" and 0 < (further := b.sum(node.operands[1]).constant) < WAVE_SIZE:
        base = sums.dword(b, sums.truncate(b.sum(node.operands[1]).plus(-further)))
        move = partial(_from_lane, b, base, further=further)  # shuffles from neighbours share an address
    else:
        move = partial(_from_lane, b, booleans.select(b, valid, source, lane))
    b.bind(node.results, [_moved(b, node, move), [valid]])


@lowers("gpu.rotate")
def _rotate(b: Selector, node: OpNode) -> None:
    lane, width = launch.lane(b), node.number("width")
    source = dwords.and_(b, dwords.add(b, lane, node.number("offset")), width - 1)
    moved = _moved(b, node, partial(_from_lane, b, source))
    b.bind(node.results, [moved, [integers.compare(b, "ult", 32, lane, width)]])


@lowers("gpu.subgroup_reduce")
def _reduce(b: Selector, node: OpNode) -> Selected:
    value, stride = node.operands[0], node.number("cluster_stride", 1)
    end = stride * node.number("cluster_size", WAVE_SIZE // stride)
    if end > WAVE_SIZE:
        raise CompileError(f"a cluster cannot span more than {WAVE_SIZE} lanes")
    kind, total = value.type, b.elements(value)
    combine = vectors.combiner(b, node.keyword("op"), kind)
    if prod(b.function.block_size) % WAVE_SIZE or (b.narrowed and node.attribute("uniform") is None):
        return _reduce_serially(b, value, combine, WAVE_SIZE - end | stride - 1)
    fused = _INTEGER_STEPS.get(node.keyword("op")) if kind.name == "i32" else None
    is_whole = (stride, end) == (1, WAVE_SIZE)
    for distance in (1 << step for step in range(stride.bit_length() - 1, end.bit_length() - 1)):
        words = elements.pack(b, total, kind.width)
        # Once a group agrees, any lane of it will do, and mirroring takes one instruction.
        control = _XOR_CONTROLS.get(7 if (stride, distance) == (1, 4) else distance)
        if is_whole and not control:  # only the last lane needs the total
            control = f"row_bcast:{distance - 1}"
        if control and fused:
            modifiers = f"{control} {_WHOLE_WAVE}"
            total = [_across(b, f"{fused}_dpp", x, x, modifiers=modifiers) for x in words]
            continue
        moved = [_by_dpp(b, control, x) if control else _exchange(b, distance, x) for x in words]
        total = list(map(combine, total, elements.unpack(b, moved, kind.width, kind.count)))
    if is_whole:
        return Packed([_read_lane(b, WAVE_SIZE - 1, x) for x in elements.pack(b, total, kind.width)])
    return total


def _reduce_serially(b: Selector, value: Var, combine: Callable[..., Element], cluster_bits: int) -> Selected:
    """Where lanes may be off, visits those that are on. A cluster's lanes agree in `cluster_bits`."""
    kind, own, lane = value.type, b.dwords(value), launch.lane(b)

    def visit(current: Words) -> tuple[list[Dword], Bool]:
        waiting, total = (current[0], current[1]), Packed(current[2:-1])
        source = b.salu("s_ff1_i32_b64", waiting)
        theirs = b.elements(value, Packed([_read_lane(b, source, word) for word in own]))
        # The first lane of a cluster starts its total, so that all its lanes add in the same order.
        differing = dwords.and_(b, dwords.xor(b, lane, source), cluster_bits)
        member, started = booleans.compare(b, "eq", "u32", differing, 0), booleans.of_bit(b, current[-1])
        choose = partial(elements.select, b, width=kind.width)
        columns = zip(b.elements(value, total), theirs, strict=True)
        totals = [choose(member, choose(started, combine(old, new), new), old) for old, new in columns]
        low, high = map(partial(dwords.xor, b), waiting, pairs.shift_left(b, (1, 0), source))
        state = [low, high, *elements.pack(b, totals, kind.width), booleans.select(b, member, 1, current[-1])]
        return state, booleans.compare_pairs(b, "ne", False, (low, high), (0, 0))

    slots = [Slot.SCALAR] * 2 + [Slot.LANES] * (kind.dwords + 1)
    return Packed(flow.repeat(b, slots, [*booleans.ballot(b, 1), *own, 0], visit, divergent=False)[2:-1])


@lowers("gpu.subgroup_broadcast", "rocdl.readfirstlane", "rocdl.readlane", "llvm.call_intrinsic")
def _broadcast(b: Selector, node: OpNode) -> Selected:
    if node.name == "llvm.call_intrinsic" and not node.text("intrin").startswith("llvm.amdgcn.readfirstlane"):
        raise CompileError(f"the intrinsic {node.text('intrin')} has no lowering")
    if len(node.operands) == 2:
        return _moved(b, node, partial(_read_lane, b, b.dword(node.operands[1])))
    if node.result.type.name == "i32" and node.result.type.count == 1 and b.sum(node.operands[0]).is_uniform:
        return b.values[node.operands[0]]
    return _moved(b, node, lambda x: x if isinstance(x, int) else b.sgpr(x))


@lowers("gpu.ballot", "rocdl.ballot")
def _ballot(b: Selector, node: OpNode) -> Selected:
    if node.result.type.width != WAVE_SIZE:
        raise CompileError(f"a wave has {WAVE_SIZE} lanes, so the result must be i{WAVE_SIZE}")
    return Packed(booleans.ballot(b, b.condition(node.operands[0])))


@lowers("amdgpu.swizzle_bitmode")
def _swizzle_bits(b: Selector, node: OpNode) -> Selected:
    masks = [node.number(f"{name}_mask") for name in ("and", "or", "xor")]
    keep, set_, flip = masks
    if keep == _ROW and set_ | flip < _ROW:
        return _moved(b, node, partial(_by_dpp, b, f"row_newbcast:{set_ ^ flip}"))
    return _moved(b, node, lambda x: _swizzle(b, x, *masks))


@lowers("amdgpu.permlane_swap")
def _swap_rows(b: Selector, node: OpNode) -> Selected:
    return _moved(b, node, partial(_exchange, b, node.number("row_length")))


@lowers("rocdl.permlane16.swap", "rocdl.permlane32.swap")
def _swap_registers(b: Selector, node: OpNode) -> Selected:
    if not b.has("v_permlane16_swap_b32"):
        raise CompileError("only gfx950 can swap lanes between two registers")
    first, second = (b.vgprs(b.dwords(operand)) for operand in node.operands)
    return Packed(list(_swap(b, 16 if "16" in node.name else 32, first, second)))


@lowers("llvm.extractvalue")
def _part_of_pair(b: Selector, node: OpNode) -> Selected:
    return Packed([b.dwords(node.operands[0])[node.numbers("position")[0]]])


@lowers("amdgpu.dpp")
def _dpp(b: Selector, node: OpNode) -> Selected:
    kind = node.keyword("kind")
    control = _DPP_NAMES.get(kind, kind)
    if kind == "quad_perm":
        control += f":[{','.join(map(str, node.numbers('permArgument')))}]"
    elif kind in ("row_shl", "row_shr", "row_ror"):
        control += f":{node.number('permArgument')}"
    masks = f"row_mask:{node.number('row_mask', 15):#x} bank_mask:{node.number('bank_mask', 15):#x}"
    masks += " bound_ctrl:1" * node.number("bound_ctrl")
    if masks == _WHOLE_WAVE:  # no lane keeps the old value
        return Packed([_by_dpp(b, control, x) for x in b.dwords(node.operands[1])])
    control += f" {masks}"
    columns = zip(*map(b.dwords, node.operands), strict=True)
    return Packed([_across(b, "v_mov_b32_dpp.keep", new, old, modifiers=control) for old, new in columns])
