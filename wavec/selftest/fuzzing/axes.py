"""Writes random kernels that move data along axes: scans, sorts, run-time indices and arrays in LDS."""

from collections.abc import Callable

from wavec.selftest.fuzzing.kernels import Shape, Value, Writer, converted, small

_PADDED_SIZES = (17, 34, 50, 63, 100, 200)
# Affine maps of wrapping integers: associative, but not commutative.
_COMPOSE = "lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1])"


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (shape[0], size) if axis else (size, shape[1])


class AxisWriter(Writer):
    """`array` is an array in LDS."""

    longest = (600, 800, 1000, 1200)

    def statements(self) -> None:
        self.sizes += [self.pick(*_PADDED_SIZES)] * self.pick(0, 0, 2)
        self.held = self.pick("i32", "i32", "f32", "i64", "bf16")
        self.lines.append(f"array = wl.lds_array({self.shape()}, wl.{self.held})")
        super().statements()

    def tile(self, shape: Shape, depth: int = 2) -> Value:
        if not depth or self.chance(0.45):
            return super().tile(shape, depth)
        makers: list[Callable[[Shape, int, int], Value]] = [self.scan, self.scan, self.sort, self.top_k]
        makers += [self.take, self.flip, self.stack, self.step]
        makers += [self.read_array, self.read_array] + [self.fold] * 6 * (1 in shape)
        return self.pick(*makers)(shape, self.random.randrange(2), depth - 1)

    def indices(self, shape: Shape, size: int) -> str:
        """A few are negative, or out of range."""
        spread = f"{converted(self.tile(shape, 0), 'i32').code} * 7 + wl.iota({shape}, {self.pick(0, 1)})"
        return f"({spread}) % {size + 4} - 2"

    def longer(self, shape: Shape, axis: int) -> Shape:
        return _resized(shape, axis, max(self.size(shape[1 - axis]), shape[axis]))

    def maps(self, shape: Shape, depth: int) -> str:
        factors, terms = (converted(self.tile(shape, each), "i32").code for each in (0, depth))
        return f"{_COMPOSE}, ({factors} | 1, {terms})"

    def scan(self, shape: Shape, axis: int, depth: int) -> Value:
        options = f"{axis}, reverse={self.chance(0.4)}"
        if self.chance(0.5):
            return Value(f"wl.associative_scan({self.maps(shape, depth)}, {options})[1]", "i32", shape)
        value = small(self.tile(shape, depth), self.pick("i32", "f32", "i64"))
        return Value(f"wl.cumsum({value.code}, {options})", value.dtype, shape)

    def fold(self, shape: Shape, _axis: int, depth: int) -> Value:
        whole = self.longer(shape, axis := shape.index(1))
        line = f"{':, ' * axis}{self.scalar()} + group"
        write: Callable[[], str] = self.pick(
            lambda: f"wl.reduce({self.maps(whole, depth)}, {axis})[1]",
            lambda: f"{self.tile(whole, depth).code}.{self.pick('argmax', 'argmin')}({axis})",
            lambda: f"wl.histogram({self.indices(whole, max(shape))}, {max(shape)}).reshape{shape}",
            lambda: f"{converted(self.tile(whole, depth), 'i32').code}[{line}].reshape{shape}",
        )
        return Value(write(), "i32", shape)

    def sort(self, shape: Shape, axis: int, depth: int) -> Value:
        value = self.tile(shape, depth)
        arguments = f"{value.code}, {axis}, descending={self.chance(0.5)}"
        if self.chance(0.5):
            return Value(f"wl.argsort({arguments})", "i32", shape)
        return value._replace(code=f"wl.sort({arguments})", shared=False)

    def top_k(self, shape: Shape, _axis: int, depth: int) -> Value:
        value = self.tile(self.longer(shape, 1), depth)
        code = f"wl.top_k({value.code}, {shape[1]})"
        return self.pick(
            Value(f"{code}[0]", value.dtype, shape, value.small), Value(f"{code}[1]", "i32", shape)
        )

    def take(self, shape: Shape, axis: int, depth: int) -> Value:
        whole = _resized(shape, axis, self.size(shape[1 - axis]))
        value = self.tile(whole, depth)
        code = f"wl.take_along_axis({value.code}, {self.indices(shape, whole[axis])}, {axis})"
        if self.chance(0.3):
            code = f"{value.code}[{':, ' * axis}({self.indices((1, shape[axis]), whole[axis])})[0]]"
        return Value(code, value.dtype, shape, value.small)

    def flip(self, shape: Shape, axis: int, depth: int) -> Value:
        value = self.tile(shape, depth)
        return value._replace(code=f"wl.flip({value.code}, {self.pick(axis, None)})", shared=False)

    def stack(self, shape: Shape, axis: int, depth: int) -> Value:
        first, second = (small(self.tile(shape, each), "i32").code for each in (depth, 0))
        return Value(
            f"(wl.stack([{first}, {second}, {second}], {axis}).max(({axis},), False))", "i32", shape, True
        )

    def step(self, shape: Shape, axis: int, depth: int) -> Value:
        step, spare = self.pick(-3, -2, -1, 1, 3), self.pick(0, 1, 2)
        size = abs(step) * (shape[axis] - 1) + 1 + spare
        value = self.tile(_resized(shape, axis, size), depth)
        span = f"{spare if step > 0 else size - 1 - spare}::{step}"
        return Value(f"{value.code}[{':, ' * axis}{span}]", value.dtype, shape, value.small)

    def place(self, shape: Shape, *, distinct: bool) -> str:
        if not distinct and self.chance(0.5):
            return f"array.at({self.indices((shape[0], 1), 8)}, {self.indices(shape, 16)})"
        origin = [self.pick("0", f"{self.scalar(0)} * {size}", self.scalar()) for size in shape]
        return f"array{self.pick('', '', '.T', '[1:]', '[:, ::2]')}.tile({', '.join(origin)}, {shape})"

    def read_array(self, shape: Shape, _axis: int, _depth: int) -> Value:
        return Value(f"wl.load({self.place(shape, distinct=False)}).to(wl.i32)", "i32", shape)

    def write(self, indent: str) -> None:
        if self.chance(0.3):
            super().write(indent)
            return
        shape, is_store = self.shape(), self.held == "bf16" or self.chance(0.4)
        function = "store" if is_store else self.pick("atomic_add", "atomic_add", "atomic_max")
        mask = f", mask={self.mask(shape).code}" if self.chance(0.3) else ""
        value = small(self.operand(shape, 1), self.held).code
        self.lines.append(f"{indent}wl.{function}({self.place(shape, distinct=is_store)}, {value}{mask})")
