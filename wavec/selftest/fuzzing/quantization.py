"""Random kernels with packed elements, scales, bitcasts, batched MMAs, random bits and compare-and-swap."""

import math
from collections.abc import Callable

from wavec.selftest.fuzzing.kernels import Shape, Value, Writer, converted, small

NARROW = ("fp4", "fp4", "fp6_e2m3", "fp6_e3m2", "fp8_e4m3", "fp8_e5m2")
_BITS = {"i4": 4, "u4": 4, "fp4": 4, "i8": 8, "u8": 8, "i16": 16, "i32": 32, "i64": 64}


class QuantizationWriter(Writer):
    longest = (800, 1100, 1500)

    def tile(self, shape: Shape, depth: int = 2) -> Value:
        if depth <= 0 or self.chance(0.35):
            return super().tile(shape, depth)
        makers: list[Callable[[Shape, int], Value | None]] = [self.dequantized, self.quantized, self.nibbles]
        makers += [self.bitcast, self.bitcast, self.function]
        makers += [self.mixed_mma, self.batched_mma] * 3 * (math.gcd(*shape) % 16 == 0)
        return self.pick(*makers)(shape, depth - 1) or super().tile(shape, depth)

    def integers(self, shape: Shape, depth: int, mask: int, offset: int, dtype: str) -> str:
        return f"(({converted(self.tile(shape, depth), 'i32').code} & {mask}) + {offset}).to(wl.{dtype})"

    def moved(self, shape: Shape, depth: int, mask: int, offset: int, dtype: str) -> str:
        """Narrow elements that may have been made along the other axis, or have passed through LDS."""
        flipped = self.chance(0.3)
        made = shape[::-1] if flipped else shape
        code, fills_bytes = (
            self.integers(made, depth, mask, offset, dtype),
            any(size % 4 == 0 for size in made),
        )
        return (f"wl.share({code})" if fills_bytes and self.chance(0.25) else code) + ".T" * flipped

    def scales(self, shape: Shape) -> str:
        """Of 1 or 2, for blocks of a tile."""
        blocks = tuple(size // math.gcd(size, self.pick(1, 4, 32)) for size in shape)
        return self.integers(blocks, 0, 1, 127, "u8") + ".bitcast(wl.e8m0)" * self.chance(0.5)

    def dequantized(self, shape: Shape, depth: int) -> Value:
        codes, dtype = self.moved(shape, depth, 7, -3, self.pick(*NARROW)), self.pick("f16", "bf16", "f32")
        return Value(f"wl.dequantize({codes}, {self.scales(shape)}, wl.{dtype})", dtype, shape, True)

    def quantized(self, shape: Shape, depth: int) -> Value:
        values = self.integers(shape, depth, 63, -32, self.pick("bf16", "f32"))
        codes = f"wl.quantize({values}, {self.scales(shape)}, wl.{self.pick(*NARROW)})"
        return Value(f"({codes}.to(wl.f32) * 2).to(wl.i32)", "i32", shape)

    def bitcast(self, shape: Shape, depth: int) -> Value | None:
        old, new = self.pick(*(name for name in _BITS if name != "fp4")), self.pick(*_BITS)
        length, rest = divmod(shape[1] * _BITS[new], _BITS[old])
        if rest or shape[1] * _BITS[new] % 8 or shape[0] * length > 4 * self.limit:
            return None
        mixed = f"({converted(self.tile((shape[0], length), depth), 'i32').code} * 1103515245)"
        code = f"{mixed}.to(wl.{old}).bitcast(wl.{new})"
        return Value(
            f"({code}.to(wl.f32) * 2).to(wl.i32)" if new == "fp4" else f"{code}.to(wl.i32)", "i32", shape
        )

    def nibbles(self, shape: Shape, depth: int) -> Value:
        codes = self.moved(shape, depth, 7, *self.pick((-4, "i4"), (1, "u4")))
        dtype = self.pick("f16", "bf16", "f32", "i8")
        return Value(f"{codes}.to(wl.{dtype})", dtype, shape, True)

    def function(self, shape: Shape, depth: int) -> Value:
        counters, x = converted(self.tile(shape, depth), "i32").code, self.integers(shape, depth, 3, 0, "f32")
        code = self.pick(
            f"wl.random_bits(n + 5, {counters})",
            f"(wl.random_uniform(2**40, {counters}) * 1024)",
            f"(wl.{self.pick('log1p', 'expm1')}({x}) * 64)",
        )
        return Value(f"{code}.to(wl.i32)", "i32", shape)

    def mixed_mma(self, shape: Shape, _depth: int) -> Value:
        """A wide operand by one that is narrow, or that is unpacked from words along either axis."""
        (rows, columns), k, dtype = shape, self.pick(32, 64, 128), self.pick("f16", "bf16", "bf16", "f32")
        left, scale = small(self.tile((rows, k), 0), dtype).code, ""
        if self.chance(0.5):
            right = self.moved((k, columns), 0, 7, -3, self.pick(*NARROW))
            scale = f", b_scale={self.integers((k // 32, columns), 0, 1, 127, 'u8')}" * self.chance(0.7)
        else:
            flipped = self.chance(0.5)
            words = self.tile((columns, k // 8) if flipped else (k, columns // 8), 0)
            right = f"{converted(words, 'i32').code}.bitcast(wl.i4){'.T' * flipped}.to(wl.{dtype})"
        return Value(f"wl.mma({left}, {right}{scale})", "f32", shape)

    def batched_mma(self, shape: Shape, depth: int) -> Value | None:
        (rows, columns), batch, k = shape, self.pick(2, 2, 3, 4), self.pick(32, 48, 64)
        if batch == 3 and (rows * k).bit_count() > 1:
            return None
        dtype = self.pick("f16", "bf16", "f32")

        def stack(height: int, width: int) -> str:
            if height.bit_count() == 1 and self.chance(0.5):
                matrices = small(self.tile((batch * height, width), depth), dtype)
                return f"{matrices.code}.reshape({batch}, {height}, {width})"
            function, name = self.pick("load", "stage"), self.pick("a", "b", "c")
            return (
                f"wl.{function}({name}.tile(0, {self.scalar(0)}, 0, {(batch, height, width)})).to(wl.{dtype})"
            )

        right = stack(k, columns) if self.chance(0.8) else small(self.tile((k, columns), 0), dtype).code
        return Value(f"wl.mma({stack(rows, k)}, {right}){self.pick('[1]', '.sum(0)[0]')}", "f32", shape)

    def write(self, indent: str) -> None:
        if self.chance(0.6):
            super().write(indent)
            return
        shape = self.shape()
        place, dtype = self.window(shape, "q")
        expected, value = (small(self.operand(shape, 1), dtype).code for _ in range(2))
        mask = f", mask={self.mask(shape).code}" * self.chance(0.3)
        self.tiles.append(Value(self.name("x"), dtype, shape))
        self.lines.append(
            f"{indent}{self.tiles[-1].code} = wl.atomic_cas({place}, {expected}, {value}{mask})"
        )
