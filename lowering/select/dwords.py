"""32-bit integer operations: folded where possible, on the scalar unit where possible, else fused."""

from collections.abc import Sequence

from wavec.lowering.select.builder import INLINE, ONES, SIGN, Dword, MachineBuilder, Word, is_scalar

_U24 = 1 << 24


def signed(value: int, width: int = 32) -> int:
    half = 1 << width - 1
    return (value + half) % (2 * half) - half


def holds(least: int, most: int) -> bool:
    """Whether a dword holds this range: unsigned, or else signed if the range has negative numbers."""
    return most <= ONES if least >= 0 else least >= -SIGN and most < SIGN


def limit(x: Dword) -> int:
    return x if isinstance(x, int) else x.limit


def bits(x: Dword) -> int:
    return x if isinstance(x, int) else x.bits


def depth(x: Dword) -> int:
    return 0 if isinstance(x, int) else x.depth


def is_uniform(x: Dword) -> bool:
    return isinstance(x, int) or x.uniform


def alignment(x: Dword) -> int:
    """A power of two that divides the value."""
    return bits(x) & -bits(x) or 1 << 32


def bounded(word: Word, largest: int = ONES, possible: int = ONES) -> Dword:
    """Records the largest value of a word and the bits that it may have set."""
    word.limit = min(word.limit, largest, word.bits & possible)
    word.bits &= possible & (1 << word.limit.bit_length()) - 1
    return word if word.bits else 0


def _binary(b: MachineBuilder, scalar: str, vector: str, x: Dword, y: Dword) -> Word:
    return b.salu(scalar, x, y) if is_scalar(x) and is_scalar(y) else b.valu(vector, x, y)


def _fuse(b: MachineBuilder, rules: dict[str, str], x: Dword, y: Dword, modifiers: str = "") -> Word | None:
    """One three-operand instruction for an operation and the one that made an operand of it."""
    for inner, other in ((y, x), (x, y)):
        if isinstance(inner, Word) and inner.origin[0] in rules and inner.depth >= depth(other):
            name, first, second = inner.origin
            sources = (second, first, other) if name == "v_lshlrev_b32" else (first, second, other)
            literals = any(isinstance(source, int) and source not in INLINE for source in sources)
            if not literals and sum(isinstance(source, Word) and is_scalar(source) for source in sources) < 2:
                return b.valu(rules[name], *sources, modifiers=modifiers)
    return None


_ADD_FUSIONS = {
    "v_lshlrev_b32": "v_lshl_add_u32",
    "v_mul_u32_u24": "v_mad_u32_u24",
    "v_add_u32": "v_add3_u32",
}
_OR_FUSIONS = {"v_lshlrev_b32": "v_lshl_or_b32", "v_and_b32": "v_and_or_b32", "v_or_b32": "v_or3_b32"}


def add(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    if isinstance(x, int) and isinstance(y, int):
        return x + y & ONES
    if x == 0 or y == 0:
        return x or y
    if isinstance(x, Word) and isinstance(y, int) and x.origin[0] == "v_xor_b32" and not x.bits & y:
        _, source, flipped = x.origin
        if isinstance(flipped, int) and not bits(source) & y:
            return xor(b, source, flipped | y)
    total = _fuse(b, _ADD_FUSIONS, x, y) or _binary(b, "s_add_i32", "v_add_u32", x, y)
    possible = -min(alignment(x), alignment(y)) if bits(x) & bits(y) else bits(x) | bits(y)
    return bounded(total, limit(x) + limit(y), possible)


def subtract(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    if isinstance(y, int):
        return add(b, x, -y & ONES)
    largest = x if isinstance(x, int) and x >= y.limit else ONES
    return bounded(_binary(b, "s_sub_i32", "v_sub_u32", x, y), largest, -min(alignment(x), alignment(y)))


def multiply(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    if isinstance(x, int):
        x, y = y, x
    if isinstance(y, int):
        if isinstance(x, int) or y == 0:
            return limit(x) * y & ONES
        if y.bit_count() == 1:
            return shift_left(b, x, y.bit_length() - 1)
    vector = "v_mul_u32_u24" if limit(x) < _U24 and limit(y) < _U24 else "v_mul_lo_u32"
    return bounded(_binary(b, "s_mul_i32", vector, x, y), limit(x) * limit(y), -alignment(x) * alignment(y))


def multiply_high(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    largest = limit(x) * limit(y) >> 32
    if isinstance(x, int):
        x, y = y, x
    if isinstance(x, int) or largest == 0:
        return largest
    if isinstance(y, int) and y.bit_count() == 1:
        return shift_right(b, x, 33 - y.bit_length())
    return bounded(_binary(b, "s_mul_hi_u32", "v_mul_hi_u32", x, y), largest)


def multiply_high_signed(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    return _binary(b, "s_mul_hi_i32", "v_mul_hi_i32", x, y)


def and_(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    possible = bits(x) & bits(y)
    if isinstance(x, int):
        x, y = y, x
    if isinstance(x, int) or possible == 0:
        return possible
    if x is y or (isinstance(y, int) and possible == x.bits):
        return x
    shifted = x.origin[0] == "v_lshrrev_b32" and isinstance(x.origin[1], int)
    if shifted and isinstance(y, int) and y & y + 1 == 0:
        result = b.valu("v_bfe_u32", x.origin[2], x.origin[1], y.bit_length())
        result.uniform = x.uniform
    else:
        result = _binary(b, "s_and_b32", "v_and_b32", x, y)
    return bounded(result, min(x.limit, limit(y)), possible)


def or_(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    if isinstance(x, int) and isinstance(y, int):
        return x | y
    if x == 0 or y == 0 or x is y:
        return x or y
    result = _fuse(b, _OR_FUSIONS, x, y) or _binary(b, "s_or_b32", "v_or_b32", x, y)
    return bounded(result, limit(x) + limit(y), bits(x) | bits(y))


def xor(b: MachineBuilder, x: Dword, y: Dword) -> Dword:
    if isinstance(x, int) and isinstance(y, int):
        return x ^ y
    if x == 0 or y == 0:
        return x or y
    result = _fuse(b, {"v_xor_b32": "v_bitop3_b32"}, x, y, "bitop3:0x96") if b.has("v_bitop3_b32") else None
    result = result or _binary(b, "s_xor_b32", "v_xor_b32", x, y)
    return bounded(result, limit(x) + limit(y), bits(x) | bits(y))


def _shift(b: MachineBuilder, scalar: str, vector: str, x: Dword, amount: Dword) -> Word:
    amount = amount & 31 if isinstance(amount, int) else amount
    return b.salu(scalar, x, amount) if is_scalar(x) and is_scalar(amount) else b.valu(vector, amount, x)


def shift_left(b: MachineBuilder, x: Dword, amount: Dword) -> Dword:
    if not isinstance(amount, int):
        largest = limit(x) << min(amount.limit, 31)
        return bounded(_shift(b, "s_lshl_b32", "v_lshlrev_b32", x, amount), largest, -alignment(x))
    amount &= 31
    if isinstance(x, int):
        return x << amount & ONES
    if amount == 0:
        return x
    return bounded(_shift(b, "s_lshl_b32", "v_lshlrev_b32", x, amount), x.limit << amount, x.bits << amount)


def shift_right(b: MachineBuilder, x: Dword, amount: Dword) -> Dword:
    if not isinstance(amount, int):
        return bounded(_shift(b, "s_lshr_b32", "v_lshrrev_b32", x, amount), limit(x))
    amount &= 31
    if isinstance(x, int) or x.limit >> amount == 0:
        return limit(x) >> amount
    if amount == 0:
        return x
    result = _shift(b, "s_lshr_b32", "v_lshrrev_b32", x, amount)
    result.uniform |= x is b.wave_ordered and amount >= 6
    return bounded(result, x.limit >> amount, x.bits >> amount)


def shift_right_signed(b: MachineBuilder, x: Dword, amount: Dword) -> Dword:
    if limit(x) < SIGN:
        return shift_right(b, x, amount)
    if isinstance(x, int) and isinstance(amount, int):
        return signed(x) >> (amount & 31) & ONES
    return x if amount == 0 else _shift(b, "s_ashr_i32", "v_ashrrev_i32", x, amount)


def of_bytes(b: MachineBuilder, words: Sequence[Dword], start: int, size: int) -> list[Dword]:
    """Some bytes of a run of dwords. Unless they start a dword, they must lie within one."""
    return [shift_right(b, word, start % 4 * 8) for word in words[start // 4 :][: -(-size // 4)]]


def funnel_right(b: MachineBuilder, high: Dword, low: Dword, amount: int) -> Dword:
    """The 32 bits of a pair that start `amount` (1 to 31) bits up."""
    if high == 0 or low == 0 or (is_scalar(high) and is_scalar(low)):
        return or_(b, shift_right(b, low, amount), shift_left(b, high, 32 - amount))
    return b.valu("v_alignbit_b32", high, low, amount)


def field(b: MachineBuilder, x: Dword, offset: int, width: int) -> Dword:
    return and_(b, shift_right(b, x, offset), (1 << width) - 1)


def signed_field(b: MachineBuilder, x: Dword, offset: int, width: int) -> Dword:
    if width == 32 or not bits(x) >> offset + width - 1 & 1:
        return field(b, x, offset, width)
    if offset + width == 32 or isinstance(x, int):
        return shift_right_signed(b, shift_left(b, x, 32 - offset - width), 32 - width)
    if is_scalar(x):
        return b.salu("s_bfe_i32", x, width << 16 | offset)
    return b.valu("v_bfe_i32", x, offset, width)


def is_sign_of(high: Dword, low: Dword) -> bool:
    return isinstance(high, Word) and high.origin in (("s_ashr_i32", low, 31), ("v_ashrrev_i32", 31, low))


def extreme(b: MachineBuilder, kind: str, x: Dword, y: Dword) -> Dword:
    """`kind` is `min_i32`, `max_i32`, `min_u32` or `max_u32`."""
    result = _binary(b, f"s_{kind}", f"v_{kind}", x, y)
    smaller, larger = sorted((limit(x), limit(y)))
    if kind == "min_u32" or (kind == "min_i32" and larger < SIGN):
        larger = smaller
    elif kind == "max_i32" and smaller < SIGN:
        larger = min(larger, SIGN - 1)
    return bounded(result, larger, bits(x) | bits(y))


def count_ones(b: MachineBuilder, x: Dword) -> Dword:
    return bounded(b.salu("s_bcnt1_i32_b32", x) if is_scalar(x) else b.valu("v_bcnt_u32_b32", x, 0), 32)


def count_zeros(b: MachineBuilder, x: Dword, leading: bool) -> Dword:
    scalar, vector = ("s_flbit_i32_b32", "v_ffbh_u32") if leading else ("s_ff1_i32_b32", "v_ffbl_b32")
    return extreme(b, "min_u32", b.salu(scalar, x) if is_scalar(x) else b.valu(vector, x), 32)
