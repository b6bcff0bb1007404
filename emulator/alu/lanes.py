"""Values that stand for several lanes. Arithmetic on them writes LLVM vector code."""

from collections.abc import Callable, Sequence
from typing import Any, Union

from llvmlite import ir

Number = Union["Lanes", int, float]

_FLOATS = {"f16": ir.HalfType(), "f32": ir.FloatType(), "f64": ir.DoubleType()}


def vector_type(kind: str, width: int) -> Any:
    """`kind` is a letter (f, i or u) and a number of bits."""
    return ir.VectorType(_FLOATS.get(kind) or ir.IntType(int(kind[1:])), width)


def _binary(integer: str, real: str = "", *, swapped: bool = False) -> Callable[["Lanes", Number], "Lanes"]:
    def operate(self: "Lanes", other: Number) -> "Lanes":
        operands = [self.value, self.like(other).value]
        build = getattr(self.builder, real if self.is_float else integer)
        return self.new(build(*(reversed(operands) if swapped else operands)))

    return operate


def _comparison(symbol: str) -> Callable[["Lanes", Any], "Lanes"]:
    def compare(self: "Lanes", other: Number) -> "Lanes":
        builder = self.builder
        real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        build = {"f": real, "i": builder.icmp_signed, "u": builder.icmp_unsigned}[self.kind[0]]
        return self.new(build(symbol, self.value, self.like(other).value), "u1")

    return compare


class Lanes:
    """A vector of one kind. An operator converts its right operand to the kind of its left one."""

    def __init__(self, builder: Any, value: Any, kind: str) -> None:
        self.builder = builder
        self.value = value
        self.kind = kind
        self.size = int(kind[1:])
        self.width: int = value.type.count
        self.is_float = kind[0] == "f"

    def new(self, value: Any, kind: str | None = None) -> "Lanes":
        return Lanes(self.builder, value, kind or self.kind)

    def constant(self, numbers: Sequence[float], kind: str) -> "Lanes":
        """One number for each lane."""
        convert = float if kind[0] == "f" else int
        return self.new(ir.Constant(vector_type(kind, self.width), [convert(n) for n in numbers]), kind)

    def like(self, other: Number) -> "Lanes":
        if isinstance(other, Lanes):
            return other.to(self.kind)
        return self.constant([other] * self.width, self.kind)

    def to(self, kind: str) -> "Lanes":
        """Converts the value. From a float to an integer it truncates and saturates, and NaN gives 0."""
        size, signed = int(kind[1:]), self.kind[0] == "i"
        if self.is_float and kind[0] != "f":
            return self.call("fptosi.sat" if kind[0] == "i" else "fptoui.sat", result=kind)
        if kind[0] == "f" and not self.is_float:
            conversion = "sitofp" if signed else "uitofp"
        elif size == self.size:
            return self.new(self.value, kind)
        elif self.is_float:
            conversion = "fpext" if size > self.size else "fptrunc"
        else:
            conversion = "trunc" if size < self.size else "sext" if signed else "zext"
        return self.new(getattr(self.builder, conversion)(self.value, vector_type(kind, self.width)), kind)

    def view(self, kind: str) -> "Lanes":
        """The same bits as another kind."""
        return self.new(self.builder.bitcast(self.value, vector_type(kind, self.width)), kind)

    def recast(self, kind: str) -> "Lanes":
        """The same bytes as more or fewer elements of another size."""
        width = self.width * self.size // int(kind[1:])
        return self.new(self.builder.bitcast(self.value, vector_type(kind, width)), kind)

    def all(self) -> "Lanes":
        """Of a mask, in a single lane."""
        return self.recast(f"u{self.width}") == -1

    @property
    def bits(self) -> "Lanes":
        return self.view(f"u{self.size}")

    def field(self, offset: Number, size: int, *, signed: bool = False) -> "Lanes":
        top = (self.bits >> offset) << (self.size - size)
        return (top.view(f"i{self.size}") if signed else top) >> (self.size - size)

    def permute(self, sources: Sequence[int]) -> "Lanes":
        order = ir.Constant(vector_type("u32", len(sources)), list(sources))
        return self.new(self.builder.shuffle_vector(self.value, self.value, order))

    def call(self, intrinsic: str, *others: Number, result: str = "", flag: bool = False) -> "Lanes":
        """Calls one of LLVM's intrinsics. `flag` passes the `false` that some take last."""
        arguments = [self.value, *(self.like(other).value for other in others)]
        arguments += [ir.Constant(ir.IntType(1), 0)] * flag
        overloads = [kind.replace("u", "i") for kind in (result, self.kind) if kind]
        name = ".".join(["llvm", intrinsic, *(f"v{self.width}{kind}" for kind in overloads)])
        return self._call(name, arguments, result or self.kind, self.width)

    def x86(self, intrinsic: str, *others: "Lanes", result: str = "") -> "Lanes":
        """Calls one whose result has as many bits as its operands."""
        kind, arguments = result or self.kind, [each.value for each in (self, *others)]
        return self._call(f"llvm.x86.{intrinsic}", arguments, kind, self.width * self.size // int(kind[1:]))

    def _call(self, name: str, arguments: list[Any], kind: str, width: int) -> "Lanes":
        module = self.builder.module
        signature = ir.FunctionType(vector_type(kind, width), [argument.type for argument in arguments])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.new(self.builder.call(function, arguments), kind)

    __add__, __radd__ = _binary("add", "fadd"), _binary("add", "fadd")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", swapped=True)
    __mul__, __rmul__ = _binary("mul", "fmul"), _binary("mul", "fmul")
    __truediv__, __rtruediv__ = _binary("", "fdiv"), _binary("", "fdiv", swapped=True)
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __lshift__(self, count: Number) -> "Lanes":
        """Like the hardware, a shift uses only the low bits of its count."""
        return self.new(self.builder.shl(self.value, self._shift_count(count)))

    def __rshift__(self, count: Number) -> "Lanes":
        shift = self.builder.ashr if self.kind[0] == "i" else self.builder.lshr
        return self.new(shift(self.value, self._shift_count(count)))

    def _shift_count(self, count: Number) -> Any:
        return self.like(count & (self.size - 1) if isinstance(count, Lanes) else count).value

    def __invert__(self) -> "Lanes":
        return self ^ -1

    def __neg__(self) -> "Lanes":
        return self.new(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> "Lanes":
        return self.call("fabs") if self.is_float else self.call("abs", flag=True)


def where(condition: Lanes, chosen: Number, otherwise: Number) -> Lanes:
    """The result has the kind of the first of the two that is not a plain number, or else u32."""
    model = next((x for x in (chosen, otherwise) if isinstance(x, Lanes)), None) or condition.to("u32")
    values = model.like(chosen).value, model.like(otherwise).value
    return model.new(model.builder.select(condition.value, *values))


def concatenate(parts: Sequence[Lanes]) -> Lanes:
    """Of a power of two of them."""
    if len(parts) == 1:
        return parts[0]
    low, high = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    order = ir.Constant(vector_type("u32", 2 * low.width), list(range(2 * low.width)))
    return low.new(low.builder.shuffle_vector(low.value, high.value, order))


def first_of(*cases: tuple[Lanes, Number], otherwise: Lanes) -> Lanes:
    """The value of the first case whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = where(condition, otherwise.like(value), otherwise)
    return otherwise


def fma(a: Lanes, b: Number, c: Number) -> Lanes:
    return a.call("fma", b, c)


def is_nan(a: Lanes) -> Lanes:
    return a != a


def minimum(a: Lanes, b: Number) -> Lanes:
    """Among floats, NaN loses, and -0 is below +0."""
    b = a.like(b)
    if not a.is_float:
        return where(a < b, a, b)
    return where(a == b, (a.bits | b.bits).view(a.kind), where((a < b) | is_nan(b), a, b))


def maximum(a: Lanes, b: Number) -> Lanes:
    b = a.like(b)
    if not a.is_float:
        return where(a > b, a, b)
    return where(a == b, (a.bits & b.bits).view(a.kind), where((a > b) | is_nan(b), a, b))


def clip(a: Lanes, low: Number, high: Number) -> Lanes:
    return minimum(maximum(a, low), high)


def saturate(a: Lanes, kind: str) -> Lanes:
    """Clips an integer to the range of a narrower kind."""
    size = int(kind[1:])
    low = -(1 << (size - 1)) if kind[0] == "i" else 0
    return clip(a.to("i64"), low, low + (1 << size) - 1)


def pack(parts: Sequence[Lanes], size: int) -> Lanes:
    """A dword of the low `size` bits of each part, the first lowest."""
    fields = [(part.to("u32") & ((1 << size) - 1)) << (size * place) for place, part in enumerate(parts)]
    return sum(fields[1:], fields[0])


def insert(old: Lanes, value: Lanes, offset: Lanes, size: int) -> Lanes:
    mask = old.like((1 << size) - 1) << offset
    return (old & ~mask) | ((value.to(old.kind) << offset) & mask)
