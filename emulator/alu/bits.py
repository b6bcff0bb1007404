"""Bit operations that the scalar and the vector unit share."""

import operator

from wavec.emulator.alu.lanes import Lanes, where

INTEGER_TESTS = {
    "lt": operator.lt,
    "eq": operator.eq,
    "le": operator.le,
    "gt": operator.gt,
    "ne": operator.ne,
    "ge": operator.ge,
}


def low_mask(model: Lanes, size: Lanes) -> Lanes:
    return (model.like(1) << size) - 1


def extract(a: Lanes, offset: Lanes, size: Lanes) -> Lanes:
    """A bit field, extended as the kind of `a` says. It may reach past the top."""
    shifted, spare = a >> offset, a.size - size.to("u32")
    return where(size == 0, 0, where(size >= a.size, shifted, (shifted << spare) >> spare))


def leading_zeros(a: Lanes) -> Lanes:
    return where(a == 0, -1, a.call("ctlz", flag=True))


def trailing_zeros(a: Lanes) -> Lanes:
    return where(a == 0, -1, a.call("cttz", flag=True))


def leading_sign_bits(a: Lanes) -> Lanes:
    return leading_zeros(where(a < 0, ~a, a))


def high_product(a: Lanes, b: Lanes) -> Lanes:
    return (a.to(a.kind[0] + "64") * b) >> 32


def next_random(a: Lanes) -> Lanes:
    return (a << 1) ^ (a >> 31) * 197


def with_carry(wide: Lanes) -> tuple[Lanes, Lanes]:
    """A 32-bit sum or difference that was formed in 64 bits, and whether it carried or borrowed."""
    return wide, wide >> 32 != 0
