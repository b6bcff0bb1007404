"""Stochastic conversions, and those of the 6-bit formats, against the values that `ml_dtypes` lists."""

import ml_dtypes
import numpy as np
import pytest

from tests.unit.emulator.machine import build, run
from tests.unit.emulator.test_matrix import DTYPES, FNUZ, SMALL_FORMATS, registers_of, span

FORMATS = DTYPES | dict(zip(("fp6", "bf6", "fp4"), SMALL_FORMATS[2:], strict=True))
SIX_BIT_PAIRS = [(narrow, wide) for narrow in ("fp6", "bf6") for wide in ("f32", "f16", "bf16")]
RESULT, SOURCE, RANDOM, SCALE = 0, 8, 40, 41  # registers


def rounded_at_random(values, dtype, randoms):
    """Away from zero where the part cut off and the random fraction add up to a whole step."""
    bits = ml_dtypes.finfo(dtype).bits
    numbers = np.arange(1 << bits - 1, dtype=f"u{-(-bits // 8)}").view(dtype).astype(np.float32)
    numbers = numbers[np.isfinite(numbers)].astype(np.float64)
    below = np.searchsorted(numbers, abs(values), "right") - 1
    fraction = (abs(values) - numbers[below]) / (numbers[below + 1] - numbers[below])
    return np.copysign(numbers[below + (fraction + randoms / 2**32 >= 1)], values)


def random_sequence(first, count):
    """What `v_prng_b32` makes of each lane's number, again and again."""
    columns = [first]
    while len(columns) < count:
        columns.append(columns[-1] << 1 ^ (columns[-1] >> 31) * np.uint32(197))
    return np.stack(columns, 1)


def elements(rows, dtype):
    """Of each lane."""
    size = ml_dtypes.finfo(dtype).bits
    bits = np.unpackbits(rows.T.copy().view(np.uint8), axis=1, bitorder="little").reshape(64, -1, size)
    return np.packbits(bits, axis=2, bitorder="little").view(dtype)[..., 0].astype(np.float64)


def inputs(count, dtype):
    random = np.random.default_rng(count)
    values = (random.uniform(-5.9, 5.9, (64, count)) * random.choice([1, 2**-8], (64, count))).astype(dtype)
    padded = np.pad(values, ((0, 0), (0, -count % (4 // values.itemsize))))
    return values.astype(np.float64), registers_of(SOURCE, padded), random.integers(0, 2**32, 64, np.uint32)


@pytest.mark.parametrize(
    ("target", "name", "count"),
    [
        *((target, f"sr_{form}_f32", 1) for form in FNUZ for target in ("gfx942", "gfx950")),
        *(("gfx950", f"sr_{form}_f32", 1) for form in ("f16", "bf16")),
        *(("gfx950", f"scalef32_sr_{forms}", 1) for forms in ("fp8_f32", "bf8_f16", "fp8_bf16")),
        *(("gfx950", f"scalef32_sr_pk_fp4_{wide}", 2) for wide in ("f32", "f16", "bf16")),
        *(("gfx950", f"scalef32_sr_pk32_{forms}", 32) for forms in ("fp6_f32", "bf6_f16", "fp6_bf16")),
    ],
)
def test_stochastic(target, name, count):
    narrow, wide = ((FORMATS | (FNUZ if target == "gfx942" else {}))[form] for form in name.split("_")[-2:])
    values, source, randoms = inputs(count, wide)
    scale, size = (2.0 if "scale" in name else 1.0), count * ml_dtypes.finfo(narrow).bits
    result, place = ("v[0:5]", "") if count == 32 else ("v0", " op_sel:[0,0,0,1]")
    if "scale" not in name and size == 16:
        place = " op_sel:[0,0,1]"
    body = f"v_cvt_{name} {result}, {span(source)}, v{RANDOM}{f', v{SCALE}' * ('scale' in name)}{place}"
    given = {RESULT: 0x55555555, RANDOM: randoms, SCALE: np.float32(scale).view(np.uint32)}
    rows = run(*build([body], target), v=source | given).v[: 6 if count == 32 else 1]
    if count < 32:
        assert (rows & ~np.uint32((1 << size) - 1 << 16) == 0x55555555 & ~((1 << size) - 1 << 16)).all()
        rows = rows >> 16
    expected = rounded_at_random(values / scale, narrow, random_sequence(randoms, count))
    np.testing.assert_array_equal(elements(rows, narrow)[:, :count], expected)


@pytest.mark.parametrize(("narrow", "wide"), SIX_BIT_PAIRS)
def test_to_six_bits_and_back(narrow, wide):
    values, source, _ = inputs(32, FORMATS[wide])
    there = f"pk32_{narrow}_{wide} v[0:5], {span(source)}"
    if wide == "f32":
        there = f"2xpk16_{narrow}_f32 v[0:5], v[8:23], v[24:39]"
        values = values.reshape(64, 2, 16).swapaxes(1, 2).reshape(64, 32)
    back = f"pk32_{wide}_{narrow} {span(source)}, v[0:5]"
    body = f"v_cvt_scalef32_{there}, v{SCALE}; v_cvt_scalef32_{back}, v{SCALE}"
    rows = run(*build([body]), v=source | {SCALE: np.float32(2).view(np.uint32)}).v
    expected = (values / 2).astype(FORMATS[narrow]).astype(np.float64)
    np.testing.assert_array_equal(elements(rows[:6], FORMATS[narrow]), expected)
    np.testing.assert_array_equal(elements(rows[list(source)], FORMATS[wide]), 2 * expected)


def worked_opcodes():
    there = (f"{'2xpk16' if wide == 'f32' else 'pk32'}_{narrow}_{wide}" for narrow, wide in SIX_BIT_PAIRS)
    back = (f"pk32_{wide}_{narrow}" for narrow, wide in SIX_BIT_PAIRS)
    return {f"v_cvt_scalef32_{name}" for name in (*there, *back)}
