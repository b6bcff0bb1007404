"""Element types, and the rules by which they mix."""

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
        return self.is_float and self.bits < 8

    @property
    def itemsize(self) -> int:
        return -(-self.bits // 8)

    def holds(self, number: int) -> bool:
        """Whether an integer is in this integer type's range."""
        lowest = -(1 << self.bits - 1) if self.kind == "signed" else 0
        return lowest <= number < lowest + (1 << self.bits)


# These are `Any` so that type checkers accept them as annotations.
bool_: Any = DType("bool_", "bool", 1, "i1", "bool")
i8: Any = DType("i8", "signed", 8, "i8", "int8")
u8: Any = DType("u8", "unsigned", 8, "i8", "uint8")
i16: Any = DType("i16", "signed", 16, "i16", "int16")
u16: Any = DType("u16", "unsigned", 16, "i16", "uint16")
i32: Any = DType("i32", "signed", 32, "i32", "int32")
u32: Any = DType("u32", "unsigned", 32, "i32", "uint32")
i64: Any = DType("i64", "signed", 64, "i64", "int64")
u64: Any = DType("u64", "unsigned", 64, "i64", "uint64")
f16: Any = DType("f16", "float", 16, "f16", "float16")
bf16: Any = DType("bf16", "float", 16, "bf16", "bfloat16")
f32: Any = DType("f32", "float", 32, "f32", "float32")
f64: Any = DType("f64", "float", 64, "f64", "float64")
fp8_e4m3: Any = DType("fp8_e4m3", "float", 8, "f8E4M3FN", "float8_e4m3fn")
fp8_e5m2: Any = DType("fp8_e5m2", "float", 8, "f8E5M2", "float8_e5m2")
fp8_e4m3fnuz: Any = DType("fp8_e4m3fnuz", "float", 8, "f8E4M3FNUZ", "float8_e4m3fnuz")
fp8_e5m2fnuz: Any = DType("fp8_e5m2fnuz", "float", 8, "f8E5M2FNUZ", "float8_e5m2fnuz")
fp6_e2m3: Any = DType("fp6_e2m3", "float", 6, "f6E2M3FN", "float6_e2m3fn")
fp6_e3m2: Any = DType("fp6_e3m2", "float", 6, "f6E3M2FN", "float6_e3m2fn")
fp4: Any = DType("fp4", "float", 4, "f4E2M1FN", "float4_e2m1fn")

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


def of_number(number: Number) -> DType:
    """The type of a Python number that meets no run-time value."""
    candidates: list[DType] = [bool_] if isinstance(number, bool) else [i32, i64, u64]
    if isinstance(number, float):
        candidates = [f32]
    for dtype in candidates:
        if isinstance(number, float) or dtype.holds(number):
            return dtype
    raise CompileError(f"{number} does not fit in 64 bits")


def promote(first: DType, second: DType) -> DType:
    """The type in which values of two types are combined."""
    narrow, wide = sorted((first, second), key=lambda dtype: (dtype.is_float, dtype.bits))
    if narrow is wide or narrow is bool_ or narrow.is_float != wide.is_float:
        return wide
    if wide.is_float:
        return wide if wide.bits > narrow.bits and wide.bits >= 16 else named("f32")
    if narrow.kind == wide.kind:
        return wide
    signed, unsigned = (narrow, wide) if narrow.kind == "signed" else (wide, narrow)
    return unsigned if unsigned is u64 else integer(max(signed.bits, 2 * unsigned.bits), signed=True)


def promote_weakly(dtype: DType, number: Number) -> DType:
    """The type in which a run-time value and a Python number are combined: the value's, where it will do."""
    if dtype.is_float or isinstance(number, bool):
        return dtype
    if isinstance(number, int) and dtype is not bool_ and dtype.holds(number):
        return dtype
    return promote(dtype, of_number(number))
