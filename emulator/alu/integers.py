"""The vector ALU's integer and bit opcodes."""

from collections.abc import Callable, Iterator

from wavec.emulator.alu import bits
from wavec.emulator.alu.lanes import Lanes, first_of, maximum, minimum, pack, saturate, where
from wavec.emulator.alu.op import Op, uniform


def median(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


def _low24(a: Lanes) -> Lanes:
    return a.field(0, 24, signed=a.kind[0] == "i")


def _permute_bytes(high: Lanes, low: Lanes, selectors: Lanes) -> Lanes:
    def byte(selector: Lanes) -> Lanes:
        index = where(selector < 8, selector, selector * 2 - 15)  # 8 to 11 take the signs of the odd bytes
        chosen = where(index < 4, low, high).field(index * 8, 8, signed=True)
        return first_of(
            (selector < 8, chosen), (selector == 12, 0), (selector > 12, 255), otherwise=chosen >> 7
        )

    return pack([byte(selectors.field(8 * place, 8)) for place in range(4)], 8)


def _truth_table(a: Lanes, b: Lanes, c: Lanes, table: Lanes) -> Lanes:
    result = a.like(0)
    for row in range(8):
        term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result |= term & table.field(row, 1, signed=True)
    return result


def _lanes_below(mask: Lanes, count: Lanes, lane: Lanes, first: int) -> Lanes:
    below = (bits.low_mask(mask.to("u64"), lane) >> first).to("u32")
    return (mask & below).call("ctpop") + count


def _multiply_add_wide(a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes]:
    product = a.to(c.kind) * b
    total = product + c
    if c.kind == "u64":
        return total, total < c
    return total, where((product ^ c) < 0, total, c) < 0  # bit 64 of the exact sum


def _fields(a: Lanes, size: int, *, signed: bool = False) -> list[Lanes]:
    return [a.field(offset, size, signed=signed) for offset in range(0, 32, size)]


def _dot(kind: str, size: int, origin: str = "") -> Op:
    def dot(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        left, right = (_fields(x.to("u32"), size, signed=kind == "i32") for x in (a, b))
        return sum((x.to(c.kind) * y for x, y in zip(left, right, strict=True)), c)

    return Op(f"{kind} <- u32 u32 {kind}{origin}", dot)


def _distance(size: int) -> Op:
    def distance(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        pairs = zip(_fields(a, size), _fields(b, size), strict=True)
        return sum((maximum(x, y) - minimum(x, y) for x, y in pairs), c)

    return uniform("u32", distance)


def _saturating(op: Op) -> Op:
    """The op under the `clamp` modifier."""
    kind = op.results[0].kind
    return Op(op.signature, lambda *values: saturate(op.function(*(v.to("i64") for v in values)), kind))


def _comparisons() -> Iterator[tuple[str, Op]]:
    tests: dict[str, Callable[..., Lanes]] = {"f": lambda a, b: a != a, "t": lambda a, b: a == a}
    for name, test in (tests | bits.INTEGER_TESTS).items():
        for kind in "i16", "u16", "i32", "u32", "i64", "u64":
            yield f"v_cmp_{name}_{kind}", Op(f"mask <- {kind} {kind}", test)


def _of_kind(kind: str) -> dict[str, Op]:
    return {
        f"v_min_{kind}": uniform(kind, minimum),
        f"v_max_{kind}": uniform(kind, maximum),
        f"v_min3_{kind}": uniform(kind, lambda a, b, c: minimum(minimum(a, b), c)),
        f"v_max3_{kind}": uniform(kind, lambda a, b, c: maximum(maximum(a, b), c)),
        f"v_med3_{kind}": uniform(kind, median),
    }


def _of_24_bits(kind: str) -> dict[str, Op]:
    narrow = kind[0] + "24"
    return {
        f"v_mul_{kind}_{narrow}": uniform(kind, lambda a, b: _low24(a) * _low24(b)),
        f"v_mul_hi_{kind}_{narrow}": uniform(kind, lambda a, b: bits.high_product(_low24(a), _low24(b))),
        f"v_mad_{kind}_{narrow}": uniform(kind, lambda a, b, c: _low24(a) * _low24(b) + c),
    }


_CLAMPABLE: dict[str, Op] = {
    **{f"v_add_{kind}": uniform(kind, lambda a, b: a + b) for kind in ("u16", "i16", "u32", "i32")},
    **{f"v_sub_{kind}": uniform(kind, lambda a, b: a - b) for kind in ("u16", "i16", "u32", "i32")},
    **{f"v_subrev_{kind}": uniform(kind, lambda a, b: b - a) for kind in ("u16", "u32")},
    **{f"v_mad_{kind}": uniform(kind, lambda a, b, c: a * b + c) for kind in ("u16", "i16")},
    **{f"v_mad_legacy_{kind}": uniform(kind, lambda a, b, c: a * b + c) for kind in ("u16", "i16")},
    **{f"v_dot{32 // n}_{s}32_{s}{n}": _dot(f"{s}32", n) for s in "iu" for n in (16, 8, 4)},
    "v_mad_u32_u16": Op("u32 <- u16 u16 u32", lambda a, b, c: a * b + c),
    "v_mad_i32_i16": Op("i32 <- i16 i16 i32", lambda a, b, c: a * b + c),
}
_CARRY_OUT, _CARRY_THROUGH = "u32 mask <- u32 u32", "u32 mask <- u32 u32 mask"

INTEGER_OPS: dict[str, Op] = {
    **_CLAMPABLE,
    **{f"{name}.clamp": _saturating(op) for name, op in _CLAMPABLE.items()},
    **dict(_comparisons()),
    **{name: op for kind in ("i16", "u16", "i32", "u32") for name, op in _of_kind(kind).items()},
    **_of_24_bits("i32"),
    **_of_24_bits("u32"),
    **{f"v_dot{32 // n}c_i32_i{n}": _dot("i32", n, "@dst") for n in (16, 8, 4)},
    **{f"v_sad_u{size}": _distance(size) for size in (8, 16, 32)},
    "v_mov_b32": uniform("u32", lambda a: a),
    "v_mov_b64": uniform("u64", lambda a: a),
    "v_swap_b32": Op("u32 u32 <- u32@dst u32@dst1", lambda a, b: (b, a)),
    "v_cndmask_b32": Op("u32 <- u32 u32 mask", lambda a, b, condition: where(condition, b, a)),
    "v_not_b32": uniform("u32", lambda a: ~a),
    "v_and_b32": uniform("u32", lambda a, b: a & b),
    "v_or_b32": uniform("u32", lambda a, b: a | b),
    "v_xor_b32": uniform("u32", lambda a, b: a ^ b),
    "v_xnor_b32": uniform("u32", lambda a, b: ~(a ^ b)),
    "v_or3_b32": uniform("u32", lambda a, b, c: a | b | c),
    "v_and_or_b32": uniform("u32", lambda a, b, c: a & b | c),
    "v_bitop3_b32": Op("u32 <- u32 u32 u32 u32@bitop3", _truth_table),
    "v_bitop3_b16": Op("u16 <- u16 u16 u16 u32@bitop3", _truth_table),
    "v_lshlrev_b16": uniform("u16", lambda n, a: a << (n & 15)),
    "v_lshrrev_b16": uniform("u16", lambda n, a: a >> (n & 15)),
    "v_ashrrev_i16": uniform("i16", lambda n, a: a >> (n & 15)),
    "v_lshlrev_b32": uniform("u32", lambda n, a: a << n),
    "v_lshrrev_b32": uniform("u32", lambda n, a: a >> n),
    "v_ashrrev_i32": uniform("i32", lambda n, a: a >> n),
    "v_lshlrev_b64": Op("u64 <- u32 u64", lambda n, a: a << n),
    "v_lshrrev_b64": Op("u64 <- u32 u64", lambda n, a: a >> n),
    "v_ashrrev_i64": Op("i64 <- u32 i64", lambda n, a: a >> n),
    "v_lshl_or_b32": uniform("u32", lambda a, n, c: a << n | c),
    "v_lshl_add_u32": uniform("u32", lambda a, n, c: (a << n) + c),
    "v_lshl_add_u64": Op("u64 <- u64 u32 u64", lambda a, n, c: (a << where(n & 7 > 4, 0, n & 7)) + c),
    "v_add_lshl_u32": uniform("u32", lambda a, b, n: (a + b) << n),
    "v_add3_u32": uniform("u32", lambda a, b, c: a + b + c),
    "v_xad_u32": uniform("u32", lambda a, b, c: (a ^ b) + c),
    "v_add_co_u32": Op(_CARRY_OUT, lambda a, b: bits.with_carry(a.to("u64") + b)),
    "v_sub_co_u32": Op(_CARRY_OUT, lambda a, b: bits.with_carry(a.to("u64") - b)),
    "v_subrev_co_u32": Op(_CARRY_OUT, lambda a, b: bits.with_carry(b.to("u64") - a)),
    "v_addc_co_u32": Op(_CARRY_THROUGH, lambda a, b, c: bits.with_carry(a.to("u64") + b + c)),
    "v_subb_co_u32": Op(_CARRY_THROUGH, lambda a, b, c: bits.with_carry(a.to("u64") - b - c)),
    "v_subbrev_co_u32": Op(_CARRY_THROUGH, lambda a, b, c: bits.with_carry(b.to("u64") - a - c)),
    "v_mul_lo_u16": uniform("u16", lambda a, b: a * b),
    "v_mul_lo_u32": uniform("u32", lambda a, b: a * b),
    "v_mul_hi_u32": uniform("u32", bits.high_product),
    "v_mul_hi_i32": uniform("i32", bits.high_product),
    "v_mad_u64_u32": Op("u64 mask <- u32 u32 u64", _multiply_add_wide),
    "v_mad_i64_i32": Op("i64 mask <- i32 i32 i64", _multiply_add_wide),
    "v_bfe_u32": uniform("u32", lambda a, offset, size: bits.extract(a, offset, size & 31)),
    "v_bfe_i32": uniform("i32", lambda a, offset, size: bits.extract(a, offset, size & 31)),
    "v_bfi_b32": uniform("u32", lambda mask, a, b: mask & a | ~mask & b),
    "v_bfm_b32": uniform("u32", lambda size, offset: bits.low_mask(size, size) << offset),
    "v_bfrev_b32": uniform("u32", lambda a: a.call("bitreverse")),
    "v_bcnt_u32_b32": uniform("u32", lambda a, b: a.call("ctpop") + b),
    "v_ffbh_u32": uniform("u32", bits.leading_zeros),
    "v_ffbh_i32": uniform("i32", bits.leading_sign_bits),
    "v_ffbl_b32": uniform("u32", bits.trailing_zeros),
    "v_mbcnt_lo_u32_b32": Op("u32 <- u32 u32 lane", lambda a, b, lane: _lanes_below(a, b, lane, 0)),
    "v_mbcnt_hi_u32_b32": Op("u32 <- u32 u32 lane", lambda a, b, lane: _lanes_below(a, b, lane, 32)),
    "v_alignbit_b32": uniform("u32", lambda high, low, n: high.call("fshr", low, n)),
    "v_alignbyte_b32": uniform("u32", lambda high, low, n: high.call("fshr", low, n * 8)),
    "v_perm_b32": uniform("u32", _permute_bytes),
    "v_prng_b32": uniform("u32", bits.next_random),
    "v_cvt_pk_u16_u32": uniform("u32", lambda a, b: pack([saturate(x, "u16") for x in (a, b)], 16)),
    "v_cvt_pk_i16_i32": uniform("i32", lambda a, b: pack([saturate(x, "i16") for x in (a, b)], 16)),
    "v_ashr_pk_i8_i32": Op(
        "u16 <- i32 i32 u32", lambda a, b, n: pack([saturate(x >> n, "i8") for x in (a, b)], 8)
    ),
    "v_ashr_pk_u8_i32": Op(
        "u16 <- i32 i32 u32", lambda a, b, n: pack([saturate(x >> n, "u8") for x in (a, b)], 8)
    ),
}
