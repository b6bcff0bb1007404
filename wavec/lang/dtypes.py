"""Element types, and the rules by which they mix."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from wavec.errors import CompileError

Number = bool | int | float


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. As an annotation, it marks a scalar argument."""

    name: str
    kind: Literal["bool", "signed", "unsigned", "float"]
    bits: int
    mlir: str
    numpy: str  # NumPy's or ml_dtypes' name
    mantissa_bits: int = 0  # this and the next two describe floats
    least_exponent: int = 0  # of a normal number
    largest_float: float = 0.0

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_packed(self) -> bool:
        """Whether elements share bytes in memory."""
        return 1 < self.bits < 8

    @property
    def itemsize(self) -> int:
        return -(-self.bits // 8)

    @property
    def lowest(self) -> float:
        """The least finite value."""
        if self is e8m0:
            return math.ldexp(1, self.least_exponent)
        return -self.largest_float if self.is_float else -(1 << self.bits - 1) if self.kind == "signed" else 0

    @property
    def highest(self) -> float:
        return self.largest_float or self.lowest + (1 << self.bits) - 1

    @property
    def has_infinity(self) -> bool:
        return self.is_float and (self.bits > 8 or self is fp8_e5m2)

    def holds(self, number: Number) -> bool:
        """Whether a number is in this type's range. A narrow float's subnormals must hold it exactly."""
        if self is e8m0:  # rounding to a power of two would lose too much
            return False
        if not self.is_float:
            return not isinstance(number, float) and self.lowest <= number <= self.highest
        if number != number:
            return not self.is_packed
        if (size := abs(number)) < 2.0**self.least_exponent:
            steps = math.ldexp(size, self.mantissa_bits - self.least_exponent)
            return steps.is_integer() or (self.bits >= 32 and steps > 0.5)
        rounds_to_finite = size <= self.largest_float * (1 + 2.0 ** -(self.mantissa_bits + 2))
        return rounds_to_finite or (size == math.inf and self.has_infinity)


# These are `Any` so that type checkers accept them as annotations.
bool_: Any = DType("bool_", "bool", 1, "i1", "bool")
i4: Any = DType("i4", "signed", 4, "i4", "int4")
u4: Any = DType("u4", "unsigned", 4, "i4", "uint4")
i8: Any = DType("i8", "signed", 8, "i8", "int8")
u8: Any = DType("u8", "unsigned", 8, "i8", "uint8")
i16: Any = DType("i16", "signed", 16, "i16", "int16")
u16: Any = DType("u16", "unsigned", 16, "i16", "uint16")
i32: Any = DType("i32", "signed", 32, "i32", "int32")
u32: Any = DType("u32", "unsigned", 32, "i32", "uint32")
i64: Any = DType("i64", "signed", 64, "i64", "int64")
u64: Any = DType("u64", "unsigned", 64, "i64", "uint64")
f16: Any = DType("f16", "float", 16, "f16", "float16", 10, -14, 65504.0)
bf16: Any = DType("bf16", "float", 16, "bf16", "bfloat16", 7, -126, (2 - 2**-7) * 2**127)
f32: Any = DType("f32", "float", 32, "f32", "float32", 23, -126, (2 - 2**-23) * 2**127)
f64: Any = DType("f64", "float", 64, "f64", "float64", 52, -1022, (2 - 2**-52) * 2**1023)
fp8_e4m3: Any = DType("fp8_e4m3", "float", 8, "f8E4M3FN", "float8_e4m3fn", 3, -6, 448.0)
fp8_e5m2: Any = DType("fp8_e5m2", "float", 8, "f8E5M2", "float8_e5m2", 2, -14, 57344.0)
fp8_e4m3fnuz: Any = DType("fp8_e4m3fnuz", "float", 8, "f8E4M3FNUZ", "float8_e4m3fnuz", 3, -7, 240.0)
fp8_e5m2fnuz: Any = DType("fp8_e5m2fnuz", "float", 8, "f8E5M2FNUZ", "float8_e5m2fnuz", 2, -15, 57344.0)
fp6_e2m3: Any = DType("fp6_e2m3", "float", 6, "f6E2M3FN", "float6_e2m3fn", 3, 0, 7.5)
fp6_e3m2: Any = DType("fp6_e3m2", "float", 6, "f6E3M2FN", "float6_e3m2fn", 2, -2, 28.0)
fp4: Any = DType("fp4", "float", 4, "f4E2M1FN", "float4_e2m1fn", 1, 0, 6.0)
# The scale of the MX formats. It travels as a byte, since MLIR's type for it has no zero to mask with.
e8m0: Any = DType("e8m0", "float", 8, "i8", "float8_e8m0fnu", 0, -127, 2.0**127)

ALL: tuple[DType, ...] = tuple(item for item in list(globals().values()) if isinstance(item, DType))
_BY_NAME = {name: dtype for dtype in ALL for name in (dtype.name, dtype.numpy)} | {"fp16": f16, "fp32": f32}
_INTEGERS = {(dtype.kind, dtype.bits): dtype for dtype in ALL if not dtype.is_float}


def named(name: str) -> DType:
    """The type with this name, in wavec or in NumPy."""
    if name.lower() not in _BY_NAME:
        raise CompileError(f"there is no element type {name!r}: choose from {', '.join(map(str, ALL))}")
    dtype: DType = _BY_NAME[name.lower()]
    return dtype


def integer(bits: int, signed: bool) -> DType:
    return _INTEGERS["signed" if signed else "unsigned", bits]


def of_number(number: Number, as_float: bool = False) -> DType:
    """The type of a Python number that meets no run-time value."""
    candidates: tuple[DType, ...] = (bool_,) if isinstance(number, bool) else (i32, i64, u64)
    for dtype in (f32, f64) if as_float or isinstance(number, float) else candidates:
        if dtype.holds(number):
            return dtype
    raise CompileError(f"{shortened(number)} does not fit in 64 bits")


def shortened(number: Number) -> str:
    bits = number.bit_length() if isinstance(number, int) else 0
    return f"an integer of {bits} bits" if bits > 128 else repr(number)


def promote(first: DType, second: DType) -> DType:
    """The type in which values of two types are combined."""
    narrow, wide = sorted((first, second), key=lambda dtype: (dtype.is_float, dtype.bits))
    if narrow is wide or narrow is bool_ or narrow.is_float != wide.is_float:
        return widened(wide) if wide is e8m0 and narrow is not wide else wide
    if wide.is_float:
        holds_both = wide.bits > narrow.bits and wide.bits >= 16 and narrow is not e8m0
        return wide if holds_both else widened(wide)
    if narrow.kind == wide.kind:
        return wide
    signed, unsigned = (narrow, wide) if narrow.kind == "signed" else (wide, narrow)
    return unsigned if unsigned is u64 else integer(max(signed.bits, 2 * unsigned.bits), signed=True)


def promote_weakly(dtype: DType, number: Number) -> DType:
    """The type in which a run-time value and a Python number are combined: the value's, where it will do."""
    if isinstance(number, bool) or (dtype is not bool_ and dtype.holds(number)):
        return dtype
    return promote(dtype, of_number(number, dtype.is_float))


def widened(dtype: DType) -> DType:
    """A type of at least 32 bits that holds every value of this one."""
    wide: DType = dtype if dtype.bits >= 32 else f32 if dtype.is_float else i32
    return wide
