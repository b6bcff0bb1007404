"""The scalar ALU's opcodes."""

from collections.abc import Callable, Iterator
from typing import Any

from wavec.emulator.alu import bits
from wavec.emulator.alu.lanes import Lanes, pack, where
from wavec.emulator.alu.op import Op, uniform

_LOGIC: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
_EXEC_LOGIC = _LOGIC | {"andn1": lambda a, b: ~a & b, "orn1": lambda a, b: ~a | b}


def _flagged(kind: str, sources: str, function: Callable[..., Lanes]) -> Op:
    """An op that sets SCC if its result is not zero."""

    def compute(*values: Lanes) -> tuple[Lanes, Lanes]:
        result = function(*values)
        return result, result != 0

    return Op(f"{kind} u32@scc <- {sources}", compute)


def _with_overflow(wide: Lanes) -> tuple[Lanes, Lanes]:
    return wide, wide != wide.to("i32")


def _extract(a: Lanes, control: Lanes) -> Lanes:
    return bits.extract(a, control, control.field(16, 7))


def _save_exec(logic: Callable[[Lanes, Lanes], Lanes], *, returns_new: bool = False) -> Op:
    def compute(a: Lanes, old: Lanes) -> tuple[Lanes, ...]:
        new = logic(a, old)
        return new if returns_new else old, new, new != 0

    return Op("u64 u64@exec u32@scc <- u64 u64@exec", compute)


def _of_size(size: int) -> dict[str, Op]:
    u, i = f"u{size}", f"i{size}"
    return {
        **{f"s_{name}_b{size}": _flagged(u, f"{u} {u}", logic) for name, logic in _LOGIC.items()},
        f"s_mov_b{size}": uniform(u, lambda a: a),
        f"s_cmov_b{size}": Op(f"{u} <- {u} {u}@dst u32@scc", lambda a, old, scc: where(scc != 0, a, old)),
        f"s_cselect_b{size}": Op(f"{u} <- {u} {u} u32@scc", lambda a, b, scc: where(scc != 0, a, b)),
        f"s_not_b{size}": _flagged(u, u, lambda a: ~a),
        f"s_lshl_b{size}": _flagged(u, f"{u} u32", lambda a, n: a << n),
        f"s_lshr_b{size}": _flagged(u, f"{u} u32", lambda a, n: a >> n),
        f"s_ashr_{i}": _flagged(i, f"{i} u32", lambda a, n: a >> n),
        f"s_bfm_b{size}": Op(f"{u} <- u32 u32", lambda n, at: bits.low_mask(n.to(u), n) << at),
        f"s_bfe_{u}": _flagged(u, f"{u} u32", _extract),
        f"s_bfe_{i}": _flagged(i, f"{i} u32", _extract),
        f"s_brev_b{size}": uniform(u, lambda a: a.call("bitreverse")),
        f"s_bcnt0_i32_b{size}": _flagged("u32", u, lambda a: (~a).call("ctpop")),
        f"s_bcnt1_i32_b{size}": _flagged("u32", u, lambda a: a.call("ctpop")),
        f"s_ff0_i32_b{size}": Op(f"u32 <- {u}", lambda a: bits.trailing_zeros(~a)),
        f"s_ff1_i32_b{size}": Op(f"u32 <- {u}", bits.trailing_zeros),
        f"s_flbit_i32_b{size}": Op(f"u32 <- {u}", bits.leading_zeros),
        f"s_bitset0_b{size}": Op(f"{u} <- u32 {u}@dst", lambda at, old: old & ~(old.like(1) << at)),
        f"s_bitset1_b{size}": Op(f"{u} <- u32 {u}@dst", lambda at, old: old | (old.like(1) << at)),
        f"s_bitcmp0_b{size}": Op(f"u32@scc <- {u} u32", lambda a, at: a.field(at, 1) == 0),
        f"s_bitcmp1_b{size}": Op(f"u32@scc <- {u} u32", lambda a, at: a.field(at, 1) == 1),
    }


def _comparisons() -> Iterator[tuple[str, Op]]:
    for name, test in bits.INTEGER_TESTS.items():
        name = name.replace("ne", "lg")
        for kind in "i32", "u32":
            yield f"s_cmp_{name}_{kind}", Op(f"u32@scc <- {kind} {kind}", test)
            yield f"s_cmpk_{name}_{kind}", Op(f"u32@scc <- {kind} {kind[0]}16", test)
        if name in ("eq", "lg"):
            yield f"s_cmp_{name}_u64", Op("u32@scc <- u64 u64", test)


def _shift_add(count: int) -> Op:
    return Op("u32 u32@scc <- u32 u32", lambda a, b: bits.with_carry((a.to("u64") << count) + b))


def _choice(kind: str, prefers_first: Callable[[Any, Any], Lanes]) -> Op:
    signature = f"{kind} u32@scc <- {kind} {kind}"
    return Op(signature, lambda a, b: (where(prefers_first(a, b), a, b), prefers_first(a, b)))


SCALAR_OPS: dict[str, Op] = {
    **_of_size(32),
    **_of_size(64),
    **dict(_comparisons()),
    **{f"s_{name}_saveexec_b64": _save_exec(logic) for name, logic in _EXEC_LOGIC.items()},
    **{
        f"s_{name}_wrexec_b64": _save_exec(_EXEC_LOGIC[name], returns_new=True) for name in ("andn1", "andn2")
    },
    **{f"s_lshl{count}_add_u32": _shift_add(count) for count in (1, 2, 3, 4)},
    **{f"s_min_{kind}": _choice(kind, lambda a, b: a < b) for kind in ("i32", "u32")},
    **{f"s_max_{kind}": _choice(kind, lambda a, b: a >= b) for kind in ("i32", "u32")},
    "s_add_u32": _shift_add(0),
    "s_sub_u32": Op("u32 u32@scc <- u32 u32", lambda a, b: bits.with_carry(a.to("u64") - b)),
    "s_addc_u32": Op("u32 u32@scc <- u32 u32 u32@scc", lambda a, b, c: bits.with_carry(a.to("u64") + b + c)),
    "s_subb_u32": Op("u32 u32@scc <- u32 u32 u32@scc", lambda a, b, c: bits.with_carry(a.to("u64") - b - c)),
    "s_add_i32": Op("i32 u32@scc <- i32 i32", lambda a, b: _with_overflow(a.to("i64") + b)),
    "s_sub_i32": Op("i32 u32@scc <- i32 i32", lambda a, b: _with_overflow(a.to("i64") - b)),
    "s_addk_i32": Op("i32 u32@scc <- i16 i32@dst", lambda a, b: _with_overflow(a.to("i64") + b)),
    "s_mul_i32": uniform("i32", lambda a, b: a * b),
    "s_mulk_i32": Op("i32 <- i16 i32@dst", lambda a, b: a * b),
    "s_mul_hi_u32": uniform("u32", bits.high_product),
    "s_mul_hi_i32": uniform("i32", bits.high_product),
    "s_abs_i32": _flagged("i32", "i32", abs),
    "s_absdiff_i32": _flagged("i32", "i32 i32", lambda a, b: abs(a - b)),
    "s_movk_i32": Op("i32 <- i16", lambda a: a),
    "s_cmovk_i32": Op("i32 <- i16 i32@dst u32@scc", lambda a, old, scc: where(scc != 0, a, old)),
    "s_sext_i32_i8": uniform("i32", lambda a: a.field(0, 8, signed=True)),
    "s_sext_i32_i16": Op("i32 <- i16", lambda a: a),
    "s_flbit_i32": Op("u32 <- i32", bits.leading_sign_bits),
    "s_flbit_i32_i64": Op("u32 <- i64", bits.leading_sign_bits),
    "s_pack_ll_b32_b16": uniform("u32", lambda a, b: pack([a, b], 16)),
    "s_pack_lh_b32_b16": uniform("u32", lambda a, b: pack([a, b >> 16], 16)),
    "s_pack_hh_b32_b16": uniform("u32", lambda a, b: pack([a >> 16, b >> 16], 16)),
    # Steps of other instructions.
    "scalar_insert": uniform(
        "u32", lambda old, value, offset, mask: (old & ~mask) | (value << offset & mask)
    ),
    "scalar_extract": uniform("u32", lambda value, offset, mask: (value & mask) >> offset),
}
