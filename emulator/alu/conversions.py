"""The vector ALU's conversions."""

import math
from collections.abc import Iterator

from wavec.emulator.alu.bits import next_random
from wavec.emulator.alu.floats import power_of_two
from wavec.emulator.alu.lanes import Lanes, clip, insert, is_nan, pack, where
from wavec.emulator.alu.minifloats import FORMATS, HALF, Minifloat
from wavec.emulator.alu.op import Op

FP16_OVERFLOW_BIT = 23  # of MODE: conversions saturate

_PLAIN = (
    "f32_i32 f32_u32 i32_f32 u32_f32 f64_i32 f64_u32 i32_f64 u32_f64 f32_f64 f64_f32 "
    "f16_f32 f32_f16 f16_i16 f16_u16 i16_f16 u16_f16 f32_bf16"
)


def _plain(result: str, source: str) -> Op:
    return Op(f"{result} <- {source}", lambda a: a.to("f32" if result == "f16" else result))


def _half_toward_zero(a: Lanes) -> Lanes:
    nearest = a.to("f16")
    return nearest.bits - (abs(nearest.to("f32")) > abs(a))


def _normalised(kind: str, low: int, scale: int) -> Op:
    def convert(*values: Lanes) -> Lanes:
        scaled = (clip(where(is_nan(x), 0, x), low, 1).to("f64") * scale for x in values)
        return pack([x.call("roundeven").to("i32") for x in scaled], 16)

    return Op(f"u32 <- {kind} {kind}", convert)


def _saturates(mode: Lanes) -> Lanes:
    return mode.field(FP16_OVERFLOW_BIT, 1) == 1


def scale_of(code: Lanes) -> Lanes:
    """The value of an E8M0 code, as an f64."""
    return where(code == 255, math.nan, power_of_two(code.to("i32") - 127))


def _factor(scale: Lanes) -> Lanes:
    """Of a float that is a scale, only the exponent counts."""
    return scale_of(scale.field(23, 8))


def _byte_floats(name: str, family: str) -> Iterator[tuple[str, Op]]:
    form = FORMATS[name + family]

    def narrow(a: Lanes, b: Lanes, old: Lanes, select: Lanes, mode: Lanes) -> Lanes:
        return insert(old, pack([form.encode(x, _saturates(mode)) for x in (a, b)], 8), (select & 8) * 2, 16)

    def narrow_at_random(a: Lanes, random: Lanes, old: Lanes, select: Lanes, mode: Lanes) -> Lanes:
        return insert(old, form.encode(a, _saturates(mode), random), (select & 12) * 2, 8)

    yield f"v_cvt_sr_{name}_f32{family}", Op("u32 <- f32 u32 u32@dst u32@op_sel u32@mode", narrow_at_random)
    yield f"v_cvt_f32_{name}{family}", Op("f32 <- u32", form.decode)
    yield f"v_cvt_pk_f32_{name}{family}", Op("f32*2 <- u32", lambda a: [form.decode(a), form.decode(a >> 8)])
    yield f"v_cvt_pk_{name}_f32{family}", Op("u32 <- f32 f32 u32@dst u32@op_sel u32@mode", narrow)


def _scaled(name: str, form: Minifloat) -> Iterator[tuple[str, Op]]:
    pair = 2 * form.size

    def widen(a: Lanes, scale: Lanes) -> Lanes:
        return form.decode(a).to("f64") * _factor(scale)

    def widen_pair(a: Lanes, scale: Lanes, select: Lanes) -> list[Lanes]:
        codes = a >> select * pair
        return [widen(codes, scale), widen(codes >> form.size, scale)]

    def narrow_pair(values: list[Lanes], scale: Lanes, old: Lanes, select: Lanes, mode: Lanes) -> Lanes:
        codes = [form.encode(x.to("f64") / _factor(scale), _saturates(mode)) for x in values]
        return insert(old, pack(codes, form.size), (select & (8 if pair == 16 else 12)) * 2, pair)

    def narrow_at_random(
        values: Lanes | list[Lanes], random: Lanes, scale: Lanes, old: Lanes, select: Lanes, mode: Lanes
    ) -> Lanes:
        """Fills a byte."""
        pairs = zip(
            values if isinstance(values, list) else [values], (random, next_random(random)), strict=False
        )
        codes = [form.encode(x.to("f64") / _factor(scale), _saturates(mode), each) for x, each in pairs]
        return insert(old, pack(codes, form.size), (select & 12) * 2, 8)

    controls = "u32 u32@dst u32@op_sel u32@mode"
    for wide, kind in ("f32", "f32*2"), ("f16", "f16x2"), ("bf16", "bf16x2"):
        yield f"v_cvt_scalef32_pk_{wide}_{name}", Op(f"{kind} <- u32 u32 u32@op_sel", widen_pair)
        stochastic, source = (f"sr_{name}", wide) if form.size == 8 else (f"sr_pk_{name}", kind)
        yield f"v_cvt_scalef32_{stochastic}_{wide}", Op(f"u32 <- {source} u32 {controls}", narrow_at_random)
        if wide != "f32":
            yield f"v_cvt_scalef32_pk_{name}_{wide}", Op(f"u32 <- {kind} {controls}", narrow_pair)
    yield (
        f"v_cvt_scalef32_pk_{name}_f32",
        Op(f"u32 <- f32 f32 {controls}", lambda a, b, *rest: narrow_pair([a, b], *rest)),
    )
    if form.size == 8:
        for wide in "f32", "f16":
            op = Op(f"{wide} <- u32 u32 u32@op_sel", lambda a, scale, select: widen(a >> select * 8, scale))
            yield f"v_cvt_scalef32_{wide}_{name}", op


def _six_bit_steps(name: str) -> Iterator[tuple[str, Op]]:
    def narrow(a: Lanes, scale: Lanes, random: Lanes | None = None) -> Lanes:
        return FORMATS[name].encode(a.to("f64") / _factor(scale), a == a, random)

    yield f"narrow_to_{name}", Op("u32 <- f32 u32", narrow)
    yield f"narrow_to_{name}.sr", Op("u32 <- f32 u32 u32", lambda a, random, scale: narrow(a, scale, random))


def _pack_sixes(codes: list[Lanes]) -> list[Lanes]:
    words = [codes[0].like(0)] * 3
    for number, code in enumerate(codes):
        word, bit = divmod(6 * number, 32)
        words[word] |= code << bit
        if bit > 26:
            words[word + 1] |= code >> (32 - bit)
    return words


def _scale_pair(values: list[Lanes], scale: Lanes) -> list[Lanes]:
    return [value.to("f64") * _factor(scale) for value in values]


def _bfloat_at_random(a: Lanes, random: Lanes) -> Lanes:
    return where(is_nan(a), a.bits >> 16 | 0x40, (a.bits + (random >> 16)) >> 16)


CONVERSION_OPS: dict[str, Op] = {
    **{key: op for name in ("fp6", "bf6") for key, op in _six_bit_steps(name)},
    **{f"scale_to_{kind}": Op(f"{kind}x2 <- f32*2 u32", _scale_pair) for kind in ("f16", "bf16")},
    "scale_to_f32": Op("f32 <- f32 u32", lambda a, scale: a.to("f64") * _factor(scale)),
    "pack_sixes": Op("u32*3 <- u32*16", _pack_sixes),
    "v_cvt_sr_f16_f32": Op(
        "u16 <- f32 u32 u32@mode", lambda a, random, mode: HALF.encode(a, _saturates(mode), random)
    ),
    "v_cvt_sr_bf16_f32": Op("u16 <- f32 u32", _bfloat_at_random),
    "v_cvt_pk_u8_f32": Op(
        "u32 <- f32 u32 u32",
        lambda a, byte, old: insert(old, clip(a, 0, 255).call("roundeven"), (byte & 3) * 8, 8),
    ),
    **{f"v_cvt_{kinds}": _plain(*kinds.split("_")) for kinds in _PLAIN.split()},
    **{f"v_cvt_f32_ubyte{n}": Op("f32 <- u32", lambda a, n=n: a.field(8 * n, 8).to("f32")) for n in range(4)},
    **{f"v_cvt_pknorm_i16_{kind}": _normalised(kind, -1, 32767) for kind in ("f16", "f32")},
    **{f"v_cvt_pknorm_u16_{kind}": _normalised(kind, 0, 65535) for kind in ("f16", "f32")},
    **{
        key: op
        for name in ("fp8", "bf8")
        for family in ("", ".fnuz")
        for key, op in _byte_floats(name, family)
    },
    **{key: op for name in ("fp8", "bf8", "fp4") for key, op in _scaled(name, FORMATS[name])},
    "v_cvt_flr_i32_f32": Op("i32 <- f32", lambda a: a.call("floor").to("i32")),
    "v_cvt_rpi_i32_f32": Op("i32 <- f32", lambda a: (a + 0.5).call("floor").to("i32")),
    "v_cvt_off_f32_i4": Op("f32 <- u32", lambda a: a.field(0, 4, signed=True).to("f32") / 16),
    "v_cvt_pk_f16_f32": Op("f16x2 <- f32 f32", lambda a, b: [a, b]),
    "v_cvt_pk_bf16_f32": Op("bf16x2 <- f32 f32", lambda a, b: [a, b]),
    "v_cvt_pkrtz_f16_f32": Op(
        "u32 <- f32 f32", lambda a, b: pack([_half_toward_zero(x) for x in (a, b)], 16)
    ),
    "v_pack_b32_f16": Op("u32 <- u16 u16", lambda a, b: pack([a, b], 16)),
}
