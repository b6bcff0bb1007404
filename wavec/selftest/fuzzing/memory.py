"""Random kernels whose accesses overlap, and whose indices lie near the ends of `i32`."""

import random

from wavec.selftest.fuzzing.kernels import Shape, Value, Writer, small

_INTEGER_ATOMICS = ("add", "add", "max", "min", "and", "or", "xor", "exchange")


class OverlapWriter(Writer):
    """Loads, stores and mixed atomics on stepped and overlapping views of the same two tensors."""

    longest = (500, 700, 900)
    waves_choices = (1, 2, 4, 4, 4, 8)

    @classmethod
    def choose_dtypes(cls, generator: random.Random) -> dict[str, str]:
        return super().choose_dtypes(generator) | {"q": generator.choice(["i32", "i32", "i64", "f32", "f64"])}

    def statements(self) -> None:
        self.sizes = [self.pick(1, 2, 3, 4, 8), self.pick(8, 16), self.pick(24, 32, 64)]
        self.limit, self.written = 256 * self.waves, self.pick("p", "q", "q", "pq")
        for _ in range(self.pick(1, 2)):
            self.write("")
        self.block("", self.random.randint(1, 3), depth=self.pick(0, 1), can_leave=False)

    def place(self, shape: Shape) -> tuple[str, str]:
        name = self.pick(*self.written)
        view = f"{name}[group]"
        for _ in range(self.pick(0, 1, 1, 2)):
            start, step = self.pick("", f"{self.scalar(0)} + 0", 1), self.pick("", 2, 2, 3)
            view += self.pick(
                f"[{start}::{step}]", f"[:, {start}::{step}]", f"[{start}:{self.scalar(0)} + 9]", ".T"
            )
        origin = [self.pick("0", "0", self.scalar(0), f"{self.scalar(0)} * {size}") for size in shape]
        if self.chance(0.15):
            rows, columns = f"{origin[0]} + wl.iota({shape}, 0)", f"{shape[1]} - wl.iota({shape}, 1)"
            return f"{view}.at({rows}, {columns})", self.dtypes[name]
        return f"{view}.tile({', '.join(origin)}, {shape})", self.dtypes[name]

    def operand(self, shape: Shape, _depth: int) -> Value:
        known = [value for value in self.tiles if value.shape == shape]
        if known and self.chance(0.4):
            return self.pick(*known)
        return self.read(shape) if self.chance(0.3) else self.iota(shape, 0)

    def read(self, shape: Shape) -> Value:
        place, dtype = self.place(shape)
        options = ("", "", ", prefetch=True", ", cache='coherent'") if ".tile" in place else ("",)
        return Value(f"wl.load({place}{self.pick(*options)})", dtype, shape)

    def atomic(self, shape: Shape) -> Value | None:
        place, dtype = self.place(shape)
        if dtype not in ("i32", "i64", "f16", "f32", "f64"):  # bf16 would not hold the sums
            return None
        kinds = {"i": _INTEGER_ATOMICS, "f": _INTEGER_ATOMICS[: 1 if dtype == "f16" else 4]}[dtype[0]]
        value = small(self.operand(shape, 0), dtype).code
        return Value(f"wl.atomic_{self.pick(*kinds)}({place}, {value}{self.masking(shape)})", dtype, shape)

    def masking(self, shape: Shape) -> str:
        return f", mask=wl.iota({shape}, 1) > {self.scalar(0)}" * self.chance(0.15)

    def define(self, indent: str) -> None:
        shape = self.shape()
        value = self.atomic(shape) if self.chance(0.5) else None
        value = value if value and "mask" not in value.code else self.read(shape)
        self.tiles.append(Value(self.name("x"), "i32", shape))
        self.lines.append(f"{indent}{self.tiles[-1].code} = {value.code}.to(wl.i32)")

    def write(self, indent: str, among: list[Value] | None = None) -> None:
        shape = self.shape()
        if self.chance(0.6) and (atomic := self.atomic(shape)):
            self.lines.append(indent + atomic.code)
            return
        place, dtype = self.place(shape)
        value = small(self.operand(shape, 0), dtype).code
        self.lines.append(f"{indent}wl.store({place}, {value}{self.masking(shape)})")

    update = write

    def count(self, indent: str) -> None:
        place = f"q[group].at({self.scalar(0)}, {self.pick(0, 7, 31)})"
        function = self.pick("add", "max", "exchange" if self.dtypes["q"][0] == "i" else "min")
        code = self.pick(f"wl.load({place})", f"wl.atomic_{function}({place}, wl.full((), 2, wl.i32))")
        self.scalars.append(self.name("s"))
        self.lines.append(f"{indent}{self.scalars[-1]} = int({code}) % 5")


def _clamp(number: int) -> int:
    return min(max(number, -(2**31)), 2**31 - 1)


class BoundsWriter(Writer):
    """Loops, origins and slices near the ends of `i32`. Scalars are tiles, so that they wrap in NumPy too."""

    longest = (700, 1000)
    waves_choices = (1, 1, 2, 4)

    def statements(self) -> None:
        self.lines += ["m = wl.full((), n, wl.i32)", "count = m * 0"]
        shape = self.pick((16, 16), (16, 32), (1, 64), (4, 24))
        self.tiles = [Value("total", "f32", shape), Value("wl.full((1, 1), count, wl.i32)", "i32", (1, 1))]
        self.lines.append(f"total = wl.full({shape}, 0, wl.f32)")
        for _ in range(self.pick(1, 1, 2)):
            header = self.pick(self.header, self.header, self.header, self.guard)()
            self.lines += header
            for _ in range(self.pick(1, 2)):
                self.lines.append(f"    {self.access(shape)}")
            self.counters.clear()

    def near_an_end(self) -> int:
        return self.pick(2**31 - 1, 2**31 - 1, -(2**31), -(2**31), 2**30, -(2**30), 2**29, 2**24, 0)

    def run_time(self, number: int) -> str:
        """A run-time value within a few of `number`, on its side of the ends."""
        return f"({number} {'-' if number > 0 else '+'} m)"

    def header(self) -> list[str]:
        """At most about ten iterations, however far apart the bounds are."""
        start, step = self.near_an_end(), self.pick(1, 3, 16, 2**28 + 1, 10**9, 2**30, 2**31 - 1)
        start = _clamp(start - self.pick(0, 2, 3) * step)
        stop = _clamp(start + step * self.pick(0, 1, 2, 4, 5) + self.pick(0, 1, -1))
        if self.chance(0.15):
            stop = min(self.near_an_end(), start)
        bounds = [self.pick(number, self.run_time(number), self.run_time(number)) for number in (start, stop)]
        loop = f"wl.pipeline({bounds[0]}, {bounds[1]}, {step}, stages={self.pick(1, 2, 3, 4)})"
        if self.chance(0.4):
            loop = self.pick(
                f"range({bounds[0]}, {bounds[1]}, {step})", f"range({bounds[1]}, {bounds[0]}, {-step})"
            )
        self.counters += ["i", f"(i - {self.run_time(start)})", f"(i // {step})"]
        return [f"for index in {loop}:", "    i = wl.full((), index, wl.i32)"]

    def guard(self) -> list[str]:
        return [f"if {self.scalar()} {self.pick('<', '>=')} {self.scalar()}:"]

    def scalar(self, depth: int = 1) -> str:
        if depth == 0 or self.chance(0.4):
            return self.pick(*self.counters * 2, "m", self.run_time(self.near_an_end()))
        value = self.scalar(depth - 1)
        return self.pick(
            f"({value} {self.pick('+', '-', '*')} {self.scalar(0)})",
            f"({value} {self.pick('+', '-')} {self.pick(1, 20, 2**31 - 1)})",
            f"({value} * {self.pick(2, 4, 16, 64, 256, -1)})",
            f"({value} {self.pick('%', '//', '&')} {self.pick(7, 16, 2**27)})",
            f"{value}.to(wl.{self.pick('i8', 'u8', 'i16')}).to(wl.i32)",
            f"wl.{self.pick('maximum', 'minimum')}({value}, {self.pick(0, 5)})",
            f"abs({value})",
        )

    def window(self, shape: Shape, names: str = "abc") -> tuple[str, str]:
        name, origin = self.pick(*names), ["0", "0"]
        origin[self.random.randrange(2)] = self.scalar(2)
        bounds = f"{self.pick('', self.scalar())}:{self.pick('', self.scalar())}:{self.pick('', 2)}"
        view = self.pick("", "", f"[{bounds}]", f"[:, {bounds}]")
        return f"{name}[group]{view}.tile({', '.join(origin)}, {shape})", self.dtypes[name]

    def access(self, shape: Shape) -> str:
        window, _ = self.window(shape)
        read = self.pick(
            f"wl.stage({window})", f"wl.load({window}, prefetch=True)", f"wl.load({window}, other=3)"
        )
        right = f"wl.stage(b[0].tile(0, 0, {(shape[1], shape[1])})).to(wl.bf16)"
        return self.pick(
            f"total = total + {read}.to(wl.f32)",
            f"total = wl.mma({read}.to(wl.bf16), {right}, total)" if shape[0] == 16 else "count = count + 1",
            f"count = count + {self.pick(1, self.scalar())}",
            f"wl.store({self.window(shape, 'p')[0]}, wl.full({shape}, 5, wl.i32))",
            f"total = total + a[0, 0, {self.scalar()} + wl.iota({shape}, 1)].to(wl.f32)",
        )
