"""Random pipelined loops of MMAs, with prefetched and loop-carried operands and other work beside them."""

import random
from collections.abc import Callable

from wavec.selftest.fuzzing.kernels import Shape, Value, Writer, small

SideWork = Callable[[str, dict[str, Value]], None]  # takes the indent, and the loop's fresh operands


class PipelineWriter(Writer):
    longest: tuple[int, ...] = (900, 1200, 1600)

    @classmethod
    def choose_dtypes(cls, generator: random.Random) -> dict[str, str]:
        operand = generator.choice(["f16", "f16", "bf16", "bf16", "bf16", "f32", "i8", "fp8_e4m3"])
        return super().choose_dtypes(generator) | dict.fromkeys(generator.choice(["ab", "abc"]), operand)

    def statements(self) -> None:
        self.operand_type = self.dtypes["a"]
        sides = [side for side in (16, 16, 32, 32, 48, 64, 64, 96, 128) if side * side <= 2048 * self.waves]
        rows, columns = self.pick(*sides), self.pick(*sides)
        depth = self.pick(32, 32, 64, 16 if "16" in self.operand_type else 32, 128 if rows == 16 else 32)
        self.sizes = [rows, columns, depth]
        shapes: dict[str, Shape] = {"left": (rows, depth), "right": (depth, columns)}
        total = self.zeros((rows, columns), "i32" if self.operand_type == "i8" else "f32")
        outside = {
            name: self.keep("", self.fetched(shape, "load"))
            for name, shape in shapes.items()
            if self.chance(0.25)
        }
        kinds = [self.pick(*self.side_work) for _ in range(self.pick(0, 1, 1, 2, 3))]
        work = [prepare(self, total, shapes) for prepare in kinds]

        self.lines.append("cursor = 0")
        indent = ""
        if self.chance(0.1):
            self.lines.append(self.pick(f"if {self.condition(0)}:", "for _ in range(n % 3):"))
            indent = "    "
        start, step = self.pick("0", "0", "0", "1", "n - 2"), self.pick(1, 1, 1, 2)
        stop = self.pick("n", "n + 1", "n * 2", "1", "2", "5")
        loop = f"wl.pipeline({start}, {stop}, {step}, stages={self.pick(1, 2, 2, 3, 4, None)})"
        self.lines.append(
            f"{indent}for i in {f'range({start}, {stop}, {step})' if self.chance(0.2) else loop}:"
        )
        indent += "    "
        self.counters.append("i")
        known, scalars = len(self.tiles), len(self.scalars)
        fresh = {name: self.keep(indent, self.fetched(shape)) for name, shape in shapes.items()}
        left, right = (outside.get(name, fresh[name]).code for name in shapes)
        work.append(lambda *_: self.accumulate(indent, total, left, right))
        self.random.shuffle(work)
        for write in work:
            write(indent, fresh)
        if any("cursor *" in line for line in self.lines):
            self.lines.append(
                f"{indent}cursor = {self.pick('cursor + 1', 'i % 2', 'int(c[0, 1, cursor]) % 3')}"
            )
        for name, carried in outside.items():
            if self.chance(0.6):
                loaded = f"wl.load({fresh[name].code})" if fresh[name].shared else fresh[name].code
                self.lines.append(f"{indent}{carried.code} = {loaded}")
        del self.tiles[known:], self.scalars[scalars:], self.counters[:]

    def keep(self, indent: str, value: Value) -> Value:
        self.tiles.append(value._replace(code=self.name("x")))
        self.lines.append(f"{indent}{self.tiles[-1].code} = {value.code}")
        return self.tiles[-1]

    def zeros(self, shape: Shape, dtype: str) -> Value:
        return self.keep("", Value(f"wl.full({shape}, {self.pick(0, 0, 1)}, wl.{dtype})", dtype, shape))

    def fetched(self, shape: Shape, function: str | None = None) -> Value:
        name, flipped = self.pick("a", "b", "a", "b", "c"), self.chance(0.5)
        stored = shape[::-1] if flipped else shape
        origin = [self.pick("0", "0", "0", "n"), "0"]
        if self.counters:
            axis = self.random.randrange(2)
            block = self.pick("i", "i", "i", "(int(c[0, 0, i + 0]) % 3)", "(2 - i)", "cursor")
            origin[axis] = f"{block} * {stored[axis]}"
        function = function or self.pick("stage", "stage", "load")
        prefetch = ", prefetch=True" * (function == "load" and self.chance(0.5))
        code = f"wl.{function}({name}[group].tile({', '.join(origin)}, {stored}){prefetch}){'.T' * flipped}"
        return small(Value(code, self.dtypes[name], shape, True, function == "stage"), self.operand_type)

    def accumulate(self, indent: str, total: Value, left: str, right: str) -> None:
        pin = self.pick("", "", "", "", ", instruction=16", ", bank='agpr'")
        code = self.pick(
            *[f"wl.mma({left}, {right}, {total.code}{pin})"] * 4,
            f"{total.code} + wl.mma({left}, {right}) * (i % 3)",
            f"wl.mma({left}, {right}, {total.code} * -1)",
        )
        self.lines.append(f"{indent}{total.code} = {code}")

    # Each kind of side work sets up before the loop, and gives a function that writes its part of the body.

    def counting(self, _total: Value, _shapes: dict[str, Shape]) -> SideWork:
        name = self.name("s")
        self.lines.append(f"{name} = 0")
        self.tiles.append(Value(f"wl.full((1, 1), {name}, wl.i32)", "i32", (1, 1), shared=True))
        return lambda indent, _: self.lines.append(f"{indent}{name} += {self.pick(1, 'i', self.scalar())}")

    def summing(self, _total: Value, shapes: dict[str, Shape]) -> SideWork:
        name, axis = self.pick(*shapes), self.random.randrange(2)
        sums = self.zeros((1, shapes[name][1]) if axis == 0 else (shapes[name][0], 1), "f32")
        return lambda indent, fresh: self.lines.append(
            f"{indent}{sums.code} = {sums.code} + {fresh[name].code}.to(wl.f32).sum({axis})"
        )

    def chaining(self, total: Value, _shapes: dict[str, Shape]) -> SideWork:
        """Attention's form: one MMA's result, less its row maximum, feeds another."""
        (rows, columns), width = total.shape, self.pick(16, 32, 64)
        dtype = self.operand_type if "16" in self.operand_type else "bf16"
        out, row_max = self.zeros((rows, width), "f32"), self.zeros((rows, 1), total.dtype)

        def write(indent: str, fresh: dict[str, Value]) -> None:
            scores = self.name("x")
            self.lines.append(f"{indent}{scores} = wl.mma({fresh['left'].code}, {fresh['right'].code})")
            if self.chance(0.4):
                hidden = f"i * {columns} + wl.iota({total.shape}, 1) >= n * 20"
                self.lines.append(f"{indent}{scores} = wl.where({hidden}, -3, {scores}, rare=True)")
            self.lines.append(f"{indent}{row_max.code} = wl.maximum({row_max.code}, {scores}.max(1))")
            shifted = small(Value(f"({scores} - {row_max.code})", total.dtype, total.shape), dtype)
            values = small(self.fetched((columns, width)), dtype)
            previous = self.pick(out.code, f"{out.code} * (({row_max.code}.to(wl.i32) & 2) - 1).to(wl.f32)")
            self.lines.append(f"{indent}{out.code} = wl.mma({shifted.code}, {values.code}, {previous})")

        return write

    def second_sum(self, total: Value, shapes: dict[str, Shape]) -> SideWork:
        other = self.zeros(total.shape, total.dtype)
        return lambda indent, fresh: self.accumulate(
            indent, other, fresh["left"].code, self.fetched(shapes["right"]).code
        )

    def anything(self, _total: Value, _shapes: dict[str, Shape]) -> SideWork:
        def write(indent: str, _fresh: dict[str, Value]) -> None:
            if self.chance(0.3):
                self.lines.append(f"{indent}if {self.condition(0)}:")
                indent += "    "
            self.write(indent)

        return write

    side_work = (counting, summing, summing, chaining, chaining, second_sum, anything)
