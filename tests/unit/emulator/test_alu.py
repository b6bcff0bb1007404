"""Arithmetic opcodes, against values worked from the manuals."""

import operator
import re
import struct
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

from tests.unit.emulator.machine import build, opcodes_in, run

VALUE = re.compile(r"(neg\(|\||sext\()?(-?(?:0x[0-9a-f]+|[\d.]+(?:e-?\d+)?|inf|nan))([hdLm]?)([)|]?)")
FLAG_REGISTERS = {"scc": 14, "vcc": 15}


class Value(NamedTuple):
    bits: int
    dwords: int
    is_mask: bool
    nan_form: str  # of a NaN, whose other bits do not matter


def parse_value(text, suffix):
    if suffix == "m":
        return Value(-int(text) % 2**64, 2, True, "")
    if re.fullmatch(r"-?(0x\w+|\d+)", text):
        dwords = 2 if suffix == "L" else 1
        return Value(int(text, 0) % 2 ** (32 * dwords), dwords, False, "")
    form = {"": "<f", "h": "<e", "d": "<d"}[suffix]
    bits = int.from_bytes(struct.pack(form, float(text)), "little")
    return Value(bits, 2 if suffix == "d" else 1, False, form if text == "nan" else "")


class Worked:
    """A line of worked.txt."""

    def __init__(self, target, line):
        self.target, self.line = target, line
        self.before, self.after, self._next = [], [], 0
        (self.opcode, *sources), results = (side.split() for side in line.split("->"))
        operands = [text for word in results for text in self._operand(word, self.after)]
        operands += [text for word in sources if ":" not in word for text in self._operand(word, self.before)]
        modifiers = [word for word in sources if ":" in word] + ["clamp"] * ("clamp" in sources)
        self.body = f"{self.opcode} {', '.join(operands)} {' '.join(modifiers)}"

    def _operand(self, word, places):
        name, _, text = word.rpartition("=")
        if word == "clamp" or word.startswith("#"):
            return [word[1:]] * (word != "clamp")
        prefix, number, suffix, end = VALUE.fullmatch(text).groups("")
        value = parse_value(number, suffix)
        bank = "s" if value.is_mask or self.opcode.startswith("s_") else "v"
        if name:
            flag = Value(-value.bits % 2**32 if name == "vcc" else value.bits, 1, False, "")
            places.append((bank, 0, value) if name == "old" else ("s", FLAG_REGISTERS[name], flag))
            return []
        first, self._next = self._next, self._next + 2
        places.append((bank, first, value))
        return [f"{prefix}{bank}[{first}:{first + value.dwords - 1}]{end}"]


def read_worked():
    for line in Path(__file__).with_name("worked.txt").read_text().splitlines():
        if line.startswith("["):
            target = line[1:-1]
        elif line and not line.startswith("#"):
            yield Worked(target, line)


WORKED = list(read_worked())


@cache
def worked_kernels(target):
    cases = [case for case in WORKED if case.target == target]
    return dict(zip(cases, build([case.body for case in cases], target), strict=True))


@pytest.mark.parametrize("case", WORKED, ids=lambda case: f"{case.target} {case.line}")
def test_worked_value(case):
    given = {"v": {}, "s": {}}
    for bank, first, value in case.before:
        given[bank] |= {first + n: value.bits >> 32 * n & 0xFFFFFFFF for n in range(value.dwords)}
    outcome = run(worked_kernels(case.target)[case], **given)
    for bank, first, value in case.after:
        registers = getattr(outcome, bank)[first : first + value.dwords].reshape(value.dwords, -1)
        (found,) = {lane.tobytes() for lane in registers.T}
        if value.nan_form:
            assert np.isnan(struct.unpack_from(value.nan_form, found)[0])
        else:
            assert hex(int.from_bytes(found, "little")) == hex(value.bits)


ORDERS = {name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ne", "ge")}
FLOAT_ORDERS = {name: test for name, test in ORDERS.items() if name != "ne"}
FLOAT_ORDERS["lg"] = lambda a, b: (a < b) | (a > b)
FLOAT_ORDERS |= {f"n{name}": lambda a, b, test=test: ~test(a, b) for name, test in FLOAT_ORDERS.items()}
FLOAT_ORDERS |= {"u": lambda a, b: np.isnan(a) | np.isnan(b), "o": lambda a, b: ~np.isnan(a) & ~np.isnan(b)}
COMPARISONS = {
    **{f"v_cmp_{n}_{s}{w}": t for (n, t), s, w in product(ORDERS.items(), "iu", (16, 32, 64))},
    **{f"v_cmp_{n}_f{w}": t for (n, t), w in product(FLOAT_ORDERS.items(), (16, 32, 64))},
    **{f"s_cmp_{n.replace('ne', 'lg')}_{s}32": t for (n, t), s in product(ORDERS.items(), "iu")},
    "s_cmp_eq_u64": operator.eq,
    "s_cmp_lg_u64": operator.ne,
}


@cache
def comparison_kernels():
    def body(opcode):
        operands = "R[2:3], R[4:5]" if opcode.endswith("64") else "R2, R4"
        return f"{opcode} {'s[0:1], ' * (opcode[0] == 'v')}{operands.replace('R', opcode[0])}"

    return dict(zip(COMPARISONS, build(map(body, COMPARISONS)), strict=True))


@pytest.mark.parametrize("opcode", COMPARISONS)
def test_comparison_of_edge_values(opcode):
    size = int(opcode[-2:])
    dtype, top = np.dtype(f"{opcode[-3]}{size // 8}"), 1 << (size - 1)
    edges = np.array([0, 1, 2, top - 1, top, top + 1, 2 * top - 1, top >> 15 << 1], f"u{size // 8}").view(
        dtype
    )
    if dtype.kind == "f":
        edges = np.array(
            [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal], dtype
        )
    a, b = np.repeat(edges, 8), np.tile(edges, 8)
    words = [x.view(f"u{size // 8}").astype(np.uint64) for x in (a, b)]
    registers = {2: words[0], 3: words[0] >> 32, 4: words[1], 5: words[1] >> 32}
    kernel, expected = comparison_kernels()[opcode], COMPARISONS[opcode](a, b)
    if opcode[0] == "v":
        found = np.unpackbits(run(kernel, v=registers).s[:2].view(np.uint8), bitorder="little")
    else:
        found = [run(kernel, s={n: x[lane] for n, x in registers.items()}).s[14] for lane in range(64)]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("target", "name", "dtype"),
    [
        ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
        ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
        ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
        ("gfx950", "bf8", ml_dtypes.float8_e5m2),
    ],
)
def test_every_byte_float_and_every_tie_between_two(target, name, dtype):
    (kernel,) = build(
        [f"v_cvt_f32_{name}_sdwa v0, v1 src0_sel:BYTE_0; v_cvt_pk_{name}_f32 v2, v3, v3"], target
    )
    codes = np.arange(256, dtype=np.uint8)
    values = codes.view(dtype).astype(np.float32)
    ties = (values + np.roll(values, 1)) / 2
    inputs = np.concatenate([values, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, 2 * ties)])
    outcome = run(kernel, v={1: np.tile(codes, 4), 3: inputs.view(np.uint32)}, block=(1024, 1, 1))
    np.testing.assert_array_equal(outcome.v[0, :256].view(np.float32), values)
    found = outcome.v[2].astype(np.uint8).view(dtype)
    np.testing.assert_array_equal(found.astype(np.float32), inputs.astype(dtype).astype(np.float32))


def test_exp_is_within_one_ulp():
    x = np.linspace(-126, 127.9, 1024, dtype=np.float32)
    found = run(*build(["v_exp_f32 v0, v0"]), v={0: x.view(np.uint32)}, block=(1024, 1, 1)).v[0]
    np.testing.assert_array_max_ulp(
        found.view(np.float32), np.exp2(x.astype(np.float64)).astype(np.float32), 1
    )


@pytest.mark.parametrize(
    ("mode", "from_denormal", "to_denormal"), [(0, 0, 0), (1, 1, 0), (2, 0, 1), (3, 1, 1)]
)
def test_the_descriptor_sets_the_denormal_mode(mode, from_denormal, to_denormal):
    (kernel,) = build(["v_mul_f32 v0, 4.0, v0; v_mul_f32 v1, 0.5, v1"], float_denorm_mode_32=mode)
    outcome = run(kernel, v={0: 0x400000, 1: 0x800000})
    assert (outcome.v[0, 0], outcome.v[1, 0]) == (0x1000000 * from_denormal, 0x400000 * to_denormal)


@pytest.mark.parametrize(("mode", "steps"), [(0, (1, 1)), (1, (1, 0)), (2, (0, 1)), (3, (0, 0))])
def test_setreg_changes_the_rounding(mode, steps):
    body = (
        f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), {mode}; v_add_f32 v0, 1.0, v2; v_sub_f32 v1, -1.0, v2"
    )
    outcome = run(*build([body]), v={2: np.float32(0.75 * 2**-23).view(np.uint32)})
    assert (outcome.v[0, 0] - 0x3F800000, outcome.v[1, 0] - 0xBF800000) == steps


def test_the_overflow_bit_makes_conversions_saturate():
    (kernel,) = build(["v_cvt_f16_f32 v0, v2; v_cvt_pk_fp8_f32 v1, v2, v2"], fp16_overflow=1)
    outcome = run(kernel, v={2: np.float32(1e9).view(np.uint32)})
    assert (outcome.v[0, 0], outcome.v[1, 0]) == (0x7BFF, 0x7E7E)


def test_output_modifiers_need_the_old_float_mode():
    body = "v_add_f32_e64 v0, 1.0, 0.5 mul:4"
    kernels = [*build([body]), *build([body], ieee_mode=0, float_denorm_mode_32=0)]
    assert [run(kernel).v[0].view(np.float32)[0] for kernel in kernels] == [1.5, 6]


def worked_opcodes():
    return opcodes_in(case.body for case in WORKED) | set(COMPARISONS)
