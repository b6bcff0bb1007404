"""Random kernels whose windows pick rows by index, from plain, reshaped and listed tensors."""

from wavec.selftest.fuzzing.kernels import Shape, Value, Writer, small
from wavec.selftest.fuzzing.pipelines import PipelineWriter


class IndexWriter(PipelineWriter):
    """`parts` is a list of views of `a`."""

    longest = (900, 1200, 1600, 2000)
    takes_list = True

    def statements(self) -> None:
        if self.chance(0.3):
            self.sizes[0] = self.pick(17, 19, 50)  # which are padded
        (Writer if self.chance(0.5) else PipelineWriter).statements(self)

    def indices(self, count: int, depth: int = 1) -> str:
        """Any at all: repeated, out of range, loaded through others, or reduced from a tile."""
        start = f"{self.counters[-1]} * {count}" if self.counters and self.chance(0.7) else self.scalar(0)
        line = f"({start} + wl.arange({count}))"
        table = f"c[0, {self.pick(0, 1)}]"
        choices = [
            f"({line} {self.pick('// 3', '// 4', '* 2 - 5', '^ 5', '% 7', '% 8')})",
            f"(wl.load({table}.tile({start}, ({count},))).to(wl.i32) + {self.pick(0, 6, line)})",
            f"wl.load(c[1].tile({start}, 0, ({count}, 4))).to(wl.i32).max(1).reshape({count})",
        ]
        if depth:
            inner = self.indices(count, depth - 1)
            choices += [
                f"({table}[{inner}].to(wl.i32) * 4 + {line} % 4)",
                f"({table}[{line} // 4].to(wl.i32) + 6)",
            ]
            choices += [f"({inner} & {self.pick(31, 127)}).to(wl.{self.pick('i64', 'u8', 'i16')})"]
        return self.pick(*choices)

    def source(self, name: str) -> str:
        """A matrix within a tensor that is only read."""
        group = self.pick("group", "0", f"{self.scalar(0)} % 3")
        views = [f"{name}[{group}]"] * 3 + [
            f"{name}[{group}].T",
            f"{name}[:, :, :48].reshape(*{name}.shape[:2], -1, {self.pick(8, 16, 'n * 8')})[{group}, :, 1]",
            f"{name}[{group}, :24].reshape(-1, {self.pick(2, 3, 'n')}, {name}.shape[2])[:, 1]",
        ]
        return self.pick(*views, *[f"parts[n - {self.scalar(0)} % 4]"] * 3 * (name == "a"))

    def window(self, shape: Shape, names: str = "abc") -> tuple[str, str]:
        (rows, columns), name = shape, self.pick(*names)
        column = self.pick("0", "0", f"{self.scalar(0)} * {columns}", self.scalar(0))
        if name in "abc":
            view, indices = self.source(name), self.indices(rows)
        else:  # no element is written twice
            view = f"{name}[group]"
            indices = self.pick(f"({self.scalar(0)} + 20 - wl.arange({rows}))", f"(wl.arange({rows}) ^ 5)")
        forms = [
            *[f"{view}.tile({indices}, {column}, {shape})"] * 3,
            f"{view}.at({indices}[:, None], {column} + wl.arange({columns}))",
            f"{view}.T.tile({self.scalar(0)}, wl.arange({columns}) ^ 1, {shape})",
            f"{view}.tile({self.scalar(0)}, {column}, {shape})",
        ]
        if name in "abc":
            forms += [f"{name}.tile({self.indices(rows)} % 3, {indices}, {column}, {shape})"]
            forms += [f"{name}.tile({self.scalar(0)} % 3, {indices}, {column}, {shape})"]
        return self.pick(*forms), self.dtypes[name]

    def load(self, shape: Shape, depth: int) -> Value:
        if self.chance(0.1):  # this tensor is always dense, and is written only at the end
            view = self.pick("reshape(-1, 256)", "reshape(-1, results.shape[3])", "reshape(6, -1)")
            return Value(
                f"wl.load(results[group].{view}.tile({self.indices(shape[0])}, 250, {shape}))",
                "i32",
                shape,
                True,
            )
        if self.chance(0.7):
            return super().load(shape, depth)
        window, dtype = self.window(shape)
        mask = self.pick(self.mask(shape).code, f"({self.indices(shape[0])} > 2)[:, None]", self.condition(0))
        return Value(f"wl.load({window}, mask={mask}, other={self.pick(0, 3)})", dtype, shape, True)

    def mask(self, shape: Shape, depth: int = 0) -> Value:
        """Often uniform along runs of some length."""
        columns, step = (
            f"({self.scalar(0)} * {self.pick(1, 4, 16)} + wl.arange({shape[1]}))",
            self.pick(1, 2, 8),
        )
        code = self.pick(
            f"({columns} {self.pick('<', '>=', '>', '<=')} {self.scalar(0)} * {step * 3})",
            f"({columns} // {step} % 2 == 0)",
            f"({self.indices(shape[0])} > 2)[:, None]",
        )
        if self.chance(0.25):
            return super().mask(shape, depth)
        return Value(f"({code} & (wl.iota({shape}, 0) != 1))", "bool_", shape)

    def fetched(self, shape: Shape, function: str | None = None) -> Value:
        flipped, function = self.chance(0.5), function or self.pick("stage", "load")
        window, dtype = self.window(shape[::-1] if flipped else shape, "ababc")
        value = Value(f"wl.{function}({window}){'.T' * flipped}", dtype, shape, True, function == "stage")
        return small(value, self.operand_type)
