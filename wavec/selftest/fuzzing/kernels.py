"""Writes random DSL kernels. Every value is a whole number that its type holds, so results are exact."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

SIZES = (1, 2, 3, 4, 6, 7, 8, 15, 16, 16, 16, 16, 24, 32, 32, 32, 48, 64, 64, 80, 96, 96, 128, 256)
STORED = ("i8", "i16", "i32", "i64", "f16", "bf16", "bf16", "f32", "f64", "fp8_e4m3")
MULTIPLIED = ("f16", "bf16", "bf16", "bf16", "f32", "i8", "fp8_e4m3", "fp8_e4m3fnuz")
SCALED = ("fp8_e4m3", "fp6_e2m3", "fp4")
RESULTS = 6

Shape = tuple[int, ...]
Choice = TypeVar("Choice")


class Value(NamedTuple):
    code: str
    dtype: str
    shape: Shape
    small: bool = False  # within [-8, 8]; other floats stay far below 2²⁴
    shared: bool = False


def converted(value: Value, dtype: str) -> Value:
    return value if value.dtype == dtype else Value(f"{value.code}.to(wl.{dtype})", dtype, *value[2:4])


def small(value: Value, dtype: str) -> Value:
    if not value.small:
        value = Value(f"(({converted(value, 'i32').code} & 15) - 8)", "i32", value.shape, True)
    return converted(value, dtype)


def is_size(size: int) -> bool:
    return size // (size & -size) <= 15


class Writer:
    """Tensors `a`, `b` and `c` are only read. `p` takes stores, `q` atomics and `results` the last tiles."""

    # In characters; the time to compile follows them.
    longest: Sequence[int] = (600, 600, 800, 800, 1000, 1000, 1400, 3000)
    waves_choices: Sequence[int] = (1, 1, 2, 2, 4, 4, 4, 4, 8, 8, 16)
    may_be_refused = takes_list = False

    @classmethod
    def choose_dtypes(cls, generator: random.Random) -> dict[str, str]:
        atomic = generator.choice(["i32", "f32"])
        return {name: generator.choice(STORED) for name in "abcp"} | {"q": atomic, "results": "i32"}

    def __init__(self, generator: random.Random, dtypes: dict[str, str], waves: int, target: str) -> None:
        self.random, self.dtypes, self.waves, self.target = generator, dtypes, waves, target
        self.limit = waves * generator.choice([512, 512, 1024, 2048])
        self.sizes = generator.sample(SIZES, 3)
        self.tiles, self.scalars, self.counters = list[Value](), ["n", "group"], list[str]()
        self.lines, self.names = list[str](), 0

    def body(self) -> list[str]:
        self.statements()
        for place, value in enumerate(self.tiles[-RESULTS:]):
            self.lines.append(f"wl.store(results[group, {place}].tile(0, 0, {value.shape}), {value.code})")
        return self.lines

    def statements(self) -> None:
        for _ in range(self.pick(1, 1, 2)):
            self.define("")
        self.block("", self.random.randint(1, 5), depth=0, can_leave=False)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices: Choice) -> Choice:
        return self.random.choice(choices)

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def size(self, beside: int, multiple: int = 1) -> int:
        fitting = [size for size in self.sizes if size * beside <= self.limit and size % multiple == 0]
        return self.pick(*fitting) if fitting else multiple

    def shape(self, multiple: int = 1) -> Shape:
        rows = self.size(multiple, multiple)
        return rows, self.size(rows, multiple)

    def scalar(self, depth: int = 1) -> str:
        if depth == 0 or self.chance(0.4):
            return self.pick(*self.scalars, *self.counters, str(self.random.randrange(4)))
        left, right = self.scalar(depth - 1), self.scalar(depth - 1)
        makers: tuple[Callable[[], str], ...] = (
            lambda: f"({left} {self.pick('+', '-', '*', '^')} {right})",
            lambda: f"({left} {self.pick('//', '%')} {self.pick(2, 3, -2)})",
            lambda: f"{self.pick('min', 'max')}({left}, {right})",
            lambda: f"int({self.pick('a', 'b', 'c')}[0, {left} + 0, {right} + 0].to(wl.i32))",
            lambda: f"({left} if {self.condition(0)} else {right})",
        )
        return self.pick(*makers)()

    def condition(self, depth: int = 1) -> str:
        if depth and self.chance(0.15):
            return f"{self.mask(self.shape()).code}.any()"
        if depth and self.chance(0.25):
            return f"({self.condition(0)} {self.pick('and', 'or', 'and not')} {self.condition(0)})"
        known = self.pick(*self.scalars, *self.counters)
        return f"{known} {self.pick('<', '>=', '!=', '==')} {self.scalar(depth)}"

    def window(self, shape: Shape, names: str = "abc") -> tuple[str, str]:
        name = self.pick(*names)
        view = f"{name}[group]"
        if name in "abc":
            view = self.pick(view, view, f"{name}[0]", f"{name}[{self.scalar()} % 3]")
            if self.chance(0.15):
                view += self.pick(
                    f"[{self.scalar()} + 0:]", f"[:, {self.scalar()} + 0 : 40 + {self.scalar()}]"
                )
        origin = [self.pick("0", "0", f"{self.scalar(0)} * {size}", self.scalar()) for size in shape]
        if self.counters and self.chance(0.6):
            axis = self.random.randrange(2)
            origin[axis] = f"{self.counters[-1]} * {shape[axis]}"
        return f"{view}{'.T' * self.chance(0.25)}.tile({', '.join(origin)}, {shape})", self.dtypes[name]

    def tile(self, shape: Shape, depth: int = 2) -> Value:
        known = [value for value in self.tiles if value.shape == shape]
        if known and self.chance(0.3 if depth else 0.75):
            return self.pick(*known)
        makers: list[Callable[[Shape, int], Value | None]] = [self.load, self.load, self.stage, self.iota]
        if depth:
            makers = [self.load, self.stage, self.elementwise, self.elementwise, self.where, self.transpose]
            makers += [self.slice, self.concatenate, self.reshape, self.share, self.gather, self.rank_three]
            makers += [self.compare, self.other_rank]
            makers += [self.reduce] * 12 * (1 in shape) + [self.mma] * 6 * (math.gcd(*shape) % 16 == 0)
        return self.pick(*makers)(shape, depth - 1) or self.load(shape, 0)

    def operand(self, shape: Shape, depth: int) -> Value:
        """A tile that broadcasts to `shape`."""
        return self.tile(self.pick(shape, shape, (shape[0], 1), (1, shape[1])), depth)

    def mask(self, shape: Shape, depth: int = 0) -> Value:
        return Value(
            f"({converted(self.operand(shape, depth), 'i32').code} > {self.scalar(0)})", "bool_", shape
        )

    def load(self, shape: Shape, _depth: int) -> Value:
        window, dtype = self.window(shape, "abcabcp")
        option = self.pick("", "", "", ", other=3", ", prefetch=True", ", cache='streaming'")
        return Value(f"wl.load({window}{option})", dtype, shape, True)

    def other_rank(self, shape: Shape, _depth: int) -> Value:
        name, function = self.pick("a", "b", "c"), self.pick("load", "load", "stage")
        row, column = self.scalar(0), self.scalar(0)
        if shape[0] == 1:
            code = f"wl.{function}({name}[group, {row}].tile({column}, {shape[1:]}))[None, :]"
        elif shape[1] == 1:
            code = f"wl.{function}({name}[group, :, {column}].tile({row}, {shape[:1]}))[:, None]"
        else:
            block = f"wl.{function}({name}.tile({self.pick(0, 1)}, {row}, {column}, {(2, *shape)}))"
            code = block + self.pick("[0]", "[1]", ".max(0)[0]")
        return Value(code, self.dtypes[name], shape, True, function == "stage")

    def compare(self, shape: Shape, depth: int) -> Value:
        tested = converted(self.tile(shape, depth), "i32").code
        return Value(
            f"(({tested} > 0) {self.pick('&', '|', '^')} {self.mask(shape).code})", "bool_", shape, True
        )

    def stage(self, shape: Shape, _depth: int) -> Value:
        window, dtype = self.window(shape)
        return Value(f"wl.stage({window})", dtype, shape, True, True)

    def share(self, shape: Shape, depth: int) -> Value:
        value = self.tile(shape, depth)
        return value._replace(code=f"wl.share({value.code})", shared=True)

    def iota(self, shape: Shape, _depth: int) -> Value:
        if self.chance(0.3):
            return Value(f"wl.full({shape}, {self.scalar()}, wl.i32)", "i32", shape)
        return Value(f"(wl.iota({shape}, 0) * 5 - wl.iota({shape}, 1))", "i32", shape)

    def gather(self, shape: Shape, depth: int) -> Value:
        name, rows = self.pick("a", "b", "c"), small(self.tile((shape[0], 1), depth), "i32")
        return Value(f"{name}[0, {rows.code}, wl.iota((1, {shape[1]}), 1)]", self.dtypes[name], shape, True)

    def elementwise(self, shape: Shape, depth: int) -> Value:
        left, right = self.tile(shape, depth), self.operand(shape, depth)
        if left.dtype == "f32" or self.chance(0.3):
            left = left if left.dtype == "f32" else small(left, self.pick("f32", "f32", "bf16", "f16"))
            symbol = self.pick("+", "-", "*") if left.small else "+"
            return Value(f"({left.code} {symbol} {small(right, left.dtype).code})", left.dtype, shape)
        a, b = converted(left, "i32").code, converted(right, "i32").code
        code = self.pick(
            f"({a} {self.pick('+', '-', '*', '^', '|')} {b})",
            f"({a} * 3 + {b})",
            f"wl.{self.pick('maximum', 'minimum')}({a}, {b})",
            f"({a} {self.pick('+', '*')} {self.scalar()})",
            f"({a} {self.pick('//', '%', '>>')} {self.pick(2, 4, 7)})",
        )
        return Value(code, "i32", shape)

    def where(self, shape: Shape, depth: int) -> Value:
        chosen = self.tile(shape, depth)
        other, rare = small(self.operand(shape, 0), chosen.dtype), self.chance(0.3)
        code = f"wl.where({self.mask(shape, depth).code}, {chosen.code}, {other.code}, rare={rare})"
        return chosen._replace(code=code, shared=False)

    def transpose(self, shape: Shape, depth: int) -> Value:
        value = self.tile(shape[::-1], depth + self.chance(0.5))
        return value._replace(code=f"{value.code}.T", shape=shape)

    def slice(self, shape: Shape, depth: int) -> Value:
        larger = [v.shape for v in self.tiles if v.shape[0] >= shape[0] and v.shape[1] >= shape[1]]
        whole = self.pick(*larger, (shape[0] * 2, shape[1]), (shape[0], shape[1] * 2))
        starts = [
            self.pick(0, outer - size, self.random.randint(0, outer - size))
            for size, outer in zip(shape, whole, strict=True)
        ]
        spans = [f"{start}:{start + size}" for start, size in zip(starts, shape, strict=True)]
        if whole[1] == 2 * shape[1] and self.chance(0.2):
            spans[1] = f"{self.pick(0, 1)}::2"
        value = self.tile(whole, depth)
        return value._replace(code=f"{value.code}[{', '.join(spans)}]", shape=shape)

    def concatenate(self, shape: Shape, depth: int) -> Value | None:
        axis = self.random.randrange(2)
        cuts = [cut for cut in (shape[axis] // 2, shape[axis] // 4, 16, 64) if 0 < cut < shape[axis]]
        if not cuts or not is_size(cut := self.pick(*cuts)) or not is_size(shape[axis] - cut):
            return None
        first, second = (
            self.tile((*shape[:axis], size, *shape[axis + 1 :]), depth) for size in (cut, shape[axis] - cut)
        )
        code = f"wl.concatenate([{first.code}, {small(second, first.dtype).code}], {axis})"
        return first._replace(code=code, shape=shape, shared=False)

    def reshape(self, shape: Shape, depth: int) -> Value | None:
        factor = self.pick(2, 4, 16)
        if shape[1].bit_count() != 1 or shape[1] % factor:
            return None
        value = self.tile((shape[0] * factor, shape[1] // factor), depth)
        return value._replace(code=f"{value.code}.reshape{shape}", shape=shape)

    def rank_three(self, shape: Shape, depth: int) -> Value | None:
        (rows, columns), factor = shape, self.pick(2, 4, 8)
        if columns.bit_count() != 1 or columns % factor:
            return None
        value = self.tile(shape, depth)
        split = f"{value.code}.reshape({rows}, {factor}, -1)"
        if self.chance(0.5):
            return value._replace(code=f"{split}.transpose(0, 2, 1).reshape{shape}")
        blocks = f"{split}.to(wl.i32)"
        return Value(f"({blocks} - {blocks}.max({self.pick(1, 2)})).reshape{shape}", "i32", shape)

    def reduce(self, shape: Shape, depth: int) -> Value:
        axis = shape.index(1)
        whole = (*shape[:axis], self.size(shape[1 - axis]), *shape[axis + 1 :])
        value, method = self.tile(whole, depth + self.chance(0.5)), self.pick("sum", "sum", "max", "min")
        if method != "sum":
            return Value(f"{value.code}.{method}({axis})", value.dtype, shape, value.small)
        value = small(value, "f32") if self.chance(0.5) else converted(value, "i32")
        return Value(f"{value.code}.sum({axis})", value.dtype, shape)

    def scaled_mma(self, shape: Shape, depth: int) -> Value:
        (rows, columns), depth_k = shape, self.pick(128, 128 if math.gcd(*shape) % 32 else 64)

        def bits(side: Shape, mask: int, offset: int, dtype: str) -> str:
            return f"(({converted(self.tile(side, depth), 'i32').code} & {mask}) + {offset}).to(wl.{dtype})"

        a = bits((rows, depth_k), 3, -1, self.pick(*SCALED))
        b = bits((columns, depth_k), 3, -1, self.pick(*SCALED))
        scales = bits((rows, depth_k // 32), 1, 127, "u8"), bits((depth_k // 32, columns), 1, 127, "u8")
        return Value(f"wl.mma({a}, {b}.T, a_scale={scales[0]}, b_scale={scales[1]})", "f32", shape)

    def mma(self, shape: Shape, depth: int, accumulator: Value | None = None) -> Value:
        if self.target == "gfx950" and not accumulator and self.chance(0.3):
            return self.scaled_mma(shape, 0)
        dtype = self.pick(
            *MULTIPLIED, *(self.dtypes[name] for name in "abc" if self.dtypes[name] in MULTIPLIED)
        )
        if accumulator and (dtype == "i8") != (accumulator.dtype == "i32"):
            dtype = "i8" if accumulator.dtype == "i32" else "bf16"
        total, depth_k = "i32" if dtype == "i8" else "f32", self.size(max(shape), 16 if "16" in dtype else 32)
        operands = [
            small(self.tile(side, depth), dtype).code for side in ((shape[0], depth_k), (depth_k, shape[1]))
        ]
        if accumulator or self.chance(0.3):
            operands.append((accumulator or small(self.operand(shape, 0), total)).code)
        operands += self.pick([], [], [], ["instruction=16"], ["bank='agpr'"], ["bank='vgpr'"])
        if shape[0] % (32 * self.waves) == 0 and self.chance(0.5):
            operands.append(f"waves=({self.waves}, 1)")
        return Value(f"wl.mma({', '.join(operands)})", total, shape)

    def block(self, indent: str, count: int, depth: int, can_leave: bool) -> None:
        tiles, scalars = len(self.tiles), len(self.scalars)
        for _ in range(count):
            simple: list[Any] = [self.define, self.update, self.update, self.write, self.count]
            nested: list[Any] = [self.branch, self.loop, self.loop] * (depth < 2)
            if (statement := self.pick(*simple, *nested)) in simple:
                statement(indent)
            else:
                statement(indent, depth + 1, can_leave)
            if can_leave and self.chance(0.15):
                self.lines += [
                    f"{indent}if {self.condition()}:",
                    f"{indent}    {self.pick('break', 'continue')}",
                ]
        if indent:
            self.update(indent, self.tiles[:tiles])
            del self.tiles[tiles:], self.scalars[scalars:]

    def define(self, indent: str) -> None:
        value = self.tile(self.shape(self.pick(1, 16)))
        self.tiles.append(value._replace(code=self.name("x")))
        self.lines.append(f"{indent}{self.tiles[-1].code} = {value.code}")

    def update(self, indent: str, among: list[Value] | None = None) -> None:
        candidates = [value for value in among or self.tiles if not value.shared]
        if not candidates:
            self.write(indent)
            return
        old = self.pick(*candidates)
        twins = [value for value in candidates if value != old and value[1:] == old[1:]]
        if twins and self.chance(0.3):
            other = self.pick(*twins).code
            self.lines.append(f"{indent}{old.code}, {other} = {other}, {old.code}")
        accumulates = old.dtype in ("f32", "i32") and not old.small
        if accumulates and math.gcd(*old.shape) % 16 == 0 and self.chance(0.6):
            code = self.mma(old.shape, 1, old).code
        elif accumulates:
            code = f"{old.code} + {small(self.operand(old.shape, 2), old.dtype).code}"
        else:
            mixed = f"({converted(old, 'i32').code} + {converted(self.operand(old.shape, 1), 'i32').code})"
            code = small(Value(mixed, "i32", old.shape), old.dtype).code
        self.lines.append(f"{indent}{old.code} = {code}")

    def count(self, indent: str) -> None:
        code = self.scalar(2)
        if self.chance(0.5):
            code = f"{converted(self.tile(self.shape(), 1), 'i32').code}.{self.pick('sum', 'max')}()"
        elif self.chance(0.2):
            code = f"int(wl.atomic_add(q[group].at({self.scalar(0)}, 0), wl.full((), 1, wl.i32)))"
        name = self.pick(self.name("s"), *self.scalars[2:])
        self.lines.append(f"{indent}{name} = {code} % 5")
        self.scalars += [name] * (name not in self.scalars)

    def write(self, indent: str) -> None:
        shape, (name, function) = self.shape(), self.pick(("p", "store"), ("p", "store"), ("q", "atomic_add"))
        place, dtype = self.window(shape, name)
        if self.chance(0.2):
            place = f"{name}[group].at({self.scalar()} + 9 - wl.iota({shape}, 0), wl.iota({shape}, 1) * 2)"
        mask = f", mask={self.mask(shape).code}" if self.chance(0.3) else ""
        self.lines.append(
            f"{indent}wl.{function}({place}, {small(self.operand(shape, 2), dtype).code}{mask})"
        )

    def branch(self, indent: str, depth: int, can_leave: bool) -> None:
        self.lines.append(f"{indent}if {self.condition()}:")
        self.block(indent + "    ", self.random.randint(0, 2), depth, can_leave)
        if self.chance(0.08) and depth == 1:
            self.lines.append(f"{indent}    return")
        if self.chance(0.5):
            self.lines.append(f"{indent}else:")
            self.block(indent + "    ", self.random.randint(0, 1), depth, can_leave)

    def loop(self, indent: str, depth: int, _can_leave: bool) -> None:
        counter, iterations = self.name("i"), self.pick("3", "n", f"{self.scalar()} % 5")
        kind = self.pick("range", "pipeline", "pipeline", "while", "backwards", "unroll")
        headers = {
            "range": [f"for {counter} in range({iterations}):"],
            "backwards": [f"for {counter} in range({iterations}, 0, -{self.pick(1, 2)}):"],
            "pipeline": [f"for {counter} in wl.pipeline(0, {iterations}, stages={self.pick(1, 2, 2, 3)}):"],
            "unroll": [f"for {counter} in wl.unroll(range(2)):"],
            "while": [f"{counter} = -1", f"while {counter} < {iterations}:", f"    {counter} += 1"],
        }
        self.lines += [indent + line for line in headers[kind]]
        self.counters.append(counter)
        self.block(indent + "    ", self.random.randint(0, 2), depth, can_leave=kind != "pipeline")
        self.counters.pop()
