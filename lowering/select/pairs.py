"""64-bit integer operations. The low half never depends on the high one, which dies if nobody reads it."""

from wavec.lowering.select import dwords
from wavec.lowering.select.builder import ONES, Dword, MachineBuilder, Pair, S, Step, V, is_scalar

_WITH_CARRY = ((V, 1), (S, 2))


def constant(value: int) -> Pair:
    return value & ONES, value >> 32 & ONES


def limit(x: Pair) -> int:
    return dwords.limit(x[1]) << 32 | dwords.limit(x[0])


def sign_extend(b: MachineBuilder, low: Dword) -> Pair:
    return low, dwords.shift_right_signed(b, low, 31)


def _carrying(b: MachineBuilder, names: str, x: Pair, y: Pair) -> Pair:
    scalar_low, scalar_high, vector_low, vector_high = names.split()
    if is_scalar(x) and is_scalar(y):
        low, high = b.salu_run(Step(scalar_low, 1, (x[0], y[0])), Step(scalar_high, 1, (x[1], y[1])))
        return low, high
    low, *carry = b.valu_into(_WITH_CARRY, vector_low, (x[0], y[0]))
    return low, b.valu_into(_WITH_CARRY, vector_high, (x[1], y[1]), tuple(carry))[0]


def add(b: MachineBuilder, x: Pair, y: Pair) -> Pair:
    if dwords.limit(x[0]) + dwords.limit(y[0]) <= ONES:
        return dwords.add(b, x[0], y[0]), dwords.add(b, x[1], y[1])
    low, high = _carrying(b, "s_add_u32 s_addc_u32 v_add_co_u32 v_addc_co_u32", x, y)
    assert not isinstance(low, int) and not isinstance(high, int)
    aligned = -min(dwords.alignment(x[0]), dwords.alignment(y[0]))
    return dwords.bounded(low, possible=aligned), dwords.bounded(high, limit(x) + limit(y) >> 32)


def subtract(b: MachineBuilder, x: Pair, y: Pair) -> Pair:
    if y[0] == 0:
        return x[0], dwords.subtract(b, x[1], y[1])
    return _carrying(b, "s_sub_u32 s_subb_u32 v_sub_co_u32 v_subb_co_u32", x, y)


def multiply(b: MachineBuilder, x: Pair, y: Pair) -> Pair:
    if isinstance(y[0], int) and isinstance(y[1], int) and limit(y).bit_count() == 1:
        return shift_left(b, x, limit(y).bit_length() - 1)
    low = dwords.multiply(b, x[0], y[0])
    if dwords.is_sign_of(x[1], x[0]) and dwords.is_sign_of(y[1], y[0]):
        return low, dwords.multiply_high_signed(b, x[0], y[0])
    crossed = dwords.add(b, dwords.multiply(b, x[0], y[1]), dwords.multiply(b, x[1], y[0]))
    return low, dwords.add(b, crossed, dwords.multiply_high(b, x[0], y[0]))


def full_product(b: MachineBuilder, x: Dword, y: Dword) -> Pair:
    """For when both halves are wanted: one vector instruction gives them."""
    if is_scalar((x, y)) or dwords.limit(x) * dwords.limit(y) <= ONES:
        return multiply(b, (x, 0), (y, 0))
    low, high, *_ = b.valu_into(((V, 2), (S, 2)), "v_mad_u64_u32", (x, y, (0, 0)))
    return low, high


def multiply_high(b: MachineBuilder, x: Pair, y: Pair) -> Pair:
    first = add(b, full_product(b, x[1], y[0]), (dwords.multiply_high(b, x[0], y[0]), 0))
    second = add(b, full_product(b, x[0], y[1]), (first[0], 0))
    return add(b, add(b, full_product(b, x[1], y[1]), (first[1], 0)), (second[1], 0))


def _shift(b: MachineBuilder, scalar: str, vector: str, x: Pair, amount: Dword) -> Pair:
    if is_scalar(x) and is_scalar(amount):
        low, high = b.salu_run(Step(scalar, 2, (x, amount)))
    else:
        low, high = b.valu_into(((V, 2),), vector, (amount, x))
    return low, high


def shift_left(b: MachineBuilder, x: Pair, amount: Dword) -> Pair:
    if not isinstance(amount, int):
        return _shift(b, "s_lshl_b64", "v_lshlrev_b64", x, amount)
    if amount & 32:
        return 0, dwords.shift_left(b, x[0], amount)
    if amount & 31 == 0:
        return x
    return dwords.shift_left(b, x[0], amount), dwords.funnel_right(b, x[1], x[0], -amount & 31)


def shift_right(b: MachineBuilder, x: Pair, amount: Dword, is_signed: bool = False) -> Pair:
    if not isinstance(amount, int):
        names = ("s_ashr_i64", "v_ashrrev_i64") if is_signed else ("s_lshr_b64", "v_lshrrev_b64")
        return _shift(b, *names, x, amount)
    shift = dwords.shift_right_signed if is_signed else dwords.shift_right
    if amount & 32:
        return shift(b, x[1], amount), shift(b, x[1], 31) if is_signed else 0
    if amount & 31 == 0:
        return x
    return dwords.funnel_right(b, x[1], x[0], amount & 31), shift(b, x[1], amount)
