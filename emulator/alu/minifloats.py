"""The float formats of 8 bits and fewer, and float16 where it is rounded as they are."""

import math
from typing import Literal, NamedTuple

from wavec.emulator.alu.floats import exponent, power_of_two
from wavec.emulator.alu.lanes import Lanes, is_nan, maximum, minimum, where


class Minifloat(NamedTuple):
    size: int
    mantissa: int
    bias: int
    largest: int  # the code of the largest finite number
    specials: Literal["none", "nan", "ieee", "fnuz"]

    def decode(self, code: Lanes) -> Lanes:
        """The f32 value of the low bits of `code`."""
        magnitude, sign = code & ((1 << (self.size - 1)) - 1), code.field(self.size - 1, 1)
        normal = ((magnitude << (23 - self.mantissa)) + ((127 - self.bias) << 23)).view("f32")
        denormal = magnitude.to("i32").to("f32") * 2.0 ** (1 - self.bias - self.mantissa)
        value = where(magnitude < 1 << self.mantissa, denormal, normal)
        if self.specials == "fnuz":
            value = where((magnitude == 0) & (sign == 1), math.nan, value)
        elif self.specials != "none":
            value = where(magnitude > self.largest, math.nan, value)
        if self.specials == "ieee":
            value = where(magnitude == self.largest + 1, math.inf, value)
        return (value.bits | sign << 31).view("f32")

    def encode(self, value: Lanes, saturates: Lanes, random: Lanes | None = None) -> Lanes:
        """The code nearest to `value`, ties to even; or with `random` added as a fraction, and cut off."""
        wide = value.to("f64")
        magnitude = minimum(abs(wide), 2.0**20)
        binade = maximum(exponent(magnitude) - 1023, 1 - self.bias)
        exact = magnitude * power_of_two(self.mantissa - binade)
        steps = (exact.call("roundeven") if random is None else exact + random.to("f64") * 2.0**-32).to("i32")
        code = steps + ((binade + self.bias - 1) << self.mantissa)
        sign = wide.field(63, 1).to("i32") << (self.size - 1)
        if self.specials == "none":
            return minimum(code, self.largest) | sign
        code = minimum(code, where(saturates, self.largest, self.largest + 1))
        if self.specials == "fnuz":
            return where(is_nan(wide) | (code > self.largest), 0x80, where(code == 0, 0, code | sign))
        return where(is_nan(wide), (1 << self.size - 1) - 1, code) | sign


FP8 = Minifloat(8, 3, 7, 0x7E, "nan")
BF8 = Minifloat(8, 2, 15, 0x7B, "ieee")
HALF = Minifloat(16, 10, 15, 0x7BFF, "ieee")
FORMATS = {
    "fp8": FP8,
    "bf8": BF8,
    "fp6": Minifloat(6, 3, 1, 0x1F, "none"),
    "bf6": Minifloat(6, 2, 3, 0x1F, "none"),
    "fp4": Minifloat(4, 1, 1, 0x7, "none"),
    "fp8.fnuz": Minifloat(8, 3, 8, 0x7F, "fnuz"),
    "bf8.fnuz": Minifloat(8, 2, 16, 0x7F, "fnuz"),
}
