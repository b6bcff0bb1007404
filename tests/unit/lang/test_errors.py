"""Each mistake is refused with its cause, at the line marked `# here`."""

import importlib.util
import textwrap

import pytest

import wavec
from wavec.lang.module import build_module
from wavec.options import Options
from wavec.signature import TensorClass

HEADER = """\
import math
import wavec.lang as wl
ESCAPED = []
def fails(tile):
    return tile + wl.zeros((3, 5))
def forever(n):
    return forever(n)
@wl.kernel
def kernel(t: wl.Tensor, n: wl.i32):
    x, h = wl.zeros((16, 32)), wl.zeros((16, 32), wl.f16)
"""

MISTAKES = {
    "x + wl.zeros((16, 8))": r"shapes of f32\[16, 32\] and f32\[16, 8\] do not match",
    "wl.frobnicate(x)": "no attribute 'frobnicate'",
    "y + 1": "'y' is not defined",
    "x & 1": "`&` takes integers, not f32",
    "n // 0": "division by zero",
    "n << 32": "cannot shift i32 by 32",
    "n.to(wl.u64) < n": "no type holds both",
    "n + 2**64": "does not fit in 64 bits",
    "wl.full(4, 300, wl.u8)": "300 does not fit in u8",
    "x.to(float)": "expected an element type",
    "x.to(wl.bf16, rounding='up')": "rounding is one of",
    "x.bitcast(wl.fp6_e2m3)": "widths differ",
    "x.sum(2)": "no axis 2",
    "x[16]": "index 16 is outside",
    "x[:, n:]": "known at compile time",
    "x[0, 0, 0]": "too many",
    "x[0] = 1": "cannot be changed in place",
    "x[:, 3:3]": "positive sizes",
    "x[x]": "must be an integer",
    "x.sum((0, -2))": "names an axis twice",
    "wl.top_k(x, 1000)": "cannot take the top",
    "wl.stack([x, x[0]])": "cannot stack",
    "wl.take_along_axis(x, wl.arange(4), 0)": "same number of axes",
    "wl.reduce(lambda a, b: a + x, x, 0)": "only compute on scalars",
    "wl.reduce(lambda a, b: a + wl.workgroup(0), x, 0)": "only compute on scalars",
    "wl.reduce(lambda a, b: (a, b), x, 0)": "must give 1 value",
    "wl.associative_scan(lambda a, b: a / b, wl.arange(8), 0)": "gives f32 for a tile of i32",
    "wl.histogram(x, 4)": "must be an integer",
    "wl.lds_array(8, wl.fp4)": "whole bytes",
    "wl.load(wl.lds_array(8, wl.f32).at(0), cache='streaming')": "neither `cache`",
    "a = wl.lds_array(8, wl.f32)\nif n:\n    a = wl.lds_array(8, wl.f32)\na[0]  # here": "differs between",
    "x.reshape(5, -1)": "cannot reshape",
    "wl.zeros((0, 4))": "positive sizes",
    "wl.zeros((4096, 4096))": "over the limit",
    "math.exp(n)": "use those of wavec.lang",
    "f'{n}'": "cannot format a run-time value",
    "wl.mma(x, x)": r"expected tiles of \[M, K\] and \[K, N\]",
    "wl.mma(x, h.T)": "convert one",
    "wl.mma(h, h.T, wl.zeros((16, 16), wl.f16))": "accumulator must be f32",
    "wl.load(t)": r"expected tensor.tile\(...\)",
    "t.tile(0, (4,))": "takes 2 coordinates",
    "t.tile(0, 0, (4, 4)) + 1": "load it first",
    "wl.exp(t.tile(0, 0, (4, 4)))": "load it first",
    "t.at(0, 0) == 0": "load it first",
    "t[0] != 0": "load it first",
    "1 if t.at(0, 0) else 0": "load it first",
    "wl.load(t.tile(0, 0, (4, 4)), cache='fast')": "cache hint",
    "wl.store(t.tile(0, 0, (4, 4)), x)": "cannot broadcast",
    "wl.load(t.at(0, 0), masks=1)": r"load\(source, .*\) cannot take \(a window of f32\[\], masks=1\)",
    "wl.cdiv(t, 'a')": r"cannot take \(a Tensor\[f32, 2\], 'a'\)",
    "len(x)": r"len cannot take \(f32\[16, 32\]\)",
    "x + None": "expected a tile, a scalar or a number, not None",
    "fails()": r"cannot call fails\(tile\): missing",
    "{}['a']": "there is no key 'a'",
    "wl.zeros((16.0, 4))": "a size must be an integer, not 16.0",
    "wl.mma(h, h.T, waves=(-2, -2))": "a count for M and one for N",
    "x[True]": "would take a bool for a mask",
    "x + wl.zeros((16, 1, 1))[:, 0].T": "do not match",
    "wl.zeros((4, 1, 1)).broadcast_to(4, 4)": "cannot broadcast",
    "n.to(wl.i64).to(wl.f64, rounding='toward_zero')": "only by nearest_even",
    "x * 10**5000": "an integer of 16610 bits does not fit",
    "x.sum(10**5000)": "an axis cannot be an integer of 16610 bits",
    "10**10**10": "limited to 1048576 bits",
    "t[0.5, 0]": "index must be an integer",
    "t[-1]": "do not count from the end",
    "for last in (0, -1): t[:last]": "do not count from the end",
    "t[0] = 1": "assign to single elements",
    "t.packed(wl.fp4)": "only bytes",
    "wl.atomic_or(t.at(0, 0), 1)": "no atomic or of f32",
    "wl.workgroup(3)": "axes are 0, 1 and 2",
    "assert x.ndim == 1, 'one axis'": "assertion failed: one axis",
    "raise ValueError('no')": "ValueError: no",
    "with open('f'): pass": "`with` is not supported",
    "if x > 0: pass": "condition must be a scalar",
    "sorted([n, n + 1])": "cannot test a run-time",
    "[i for i in range(n)]": "only a `for` statement",
    "for i in range(n * 0.5): pass": "integer scalars",
    "for i in range(0, n, 0): pass": "step cannot be zero",
    "for i in wl.unroll(range(n)): pass": "can be unrolled",
    "for i in wl.unroll(10**9): x += 1": "limited to 4096 iterations",
    "for i in wl.pipeline(n): break": "cannot `break`",
    "for i in wl.pipeline(n, stages=0): pass": "1 to 8 stages",
    "while (n := n - 1) > 0: pass": "condition cannot assign",
    "while True: pass": "steps of Python",
    "tiles = [x, x]\nfor i in range(2):\n    tiles[i] + 1  # here": "wl.unroll",
    "tiles = []\nfor i in range(n):\n    tiles.append(x)  # here": "cannot grow or shrink",
    "if n:\n    y = x\ny + 1  # here": "not defined on every path",
    "for i in range(n):\n    y = x\ny + 1  # here": "not defined on every path",
    "if n:\n    x = h.T\nx + 1  # here": r"f16\[32, 16\] on one run-time path and f32\[16, 32\] on another",
    "for i in range(n):\n    x = x.sum(1)  # here": "on one run-time path",
    "s = wl.share(x)\nif n:\n    s = wl.share(x + 1)\ns + 1  # here": "read it into registers",
    "a, b = [0], [1]\nc = a if n else b\nc[0] = 2\nt[0, 0] = a[0]  # here": "by a run-time choice",
    "data = bytearray(1)\nif n:\n    data[0] += 1\ndata[0]  # here": "a bytearray that has been",
    "def f():  # here\n    if n:\n        return x\nf()": "the result of f is",
}


def build(tmp_path, body):
    path = tmp_path / "user.py"
    path.write_text(HEADER + textwrap.indent(body, "    "))
    specification = importlib.util.spec_from_file_location("user", path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    classes = {"t": TensorClass.common("float32", 2)}
    return build_module(module.kernel, module.kernel.bind({}), classes, False, "gfx950", Options())


@pytest.mark.parametrize("body", MISTAKES)
def test_mistake(tmp_path, body):
    with pytest.raises(wavec.CompileError, match=MISTAKES[body]) as caught:
        build(tmp_path, body)
    line = HEADER.count("\n") + 1 + (body.partition("# here")[0].count("\n"))
    assert caught.value.location[:2] == (str(tmp_path / "user.py"), line)


def test_an_error_in_a_helper_names_its_caller(tmp_path):
    with pytest.raises(wavec.CompileError, match=r"user.py:5:12: error: .*\n  called from .*user.py:11:5$"):
        build(tmp_path, "fails(x)")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("forever(n)", "nested more than 32 deep"),
        (
            "".join(f"{' ' * depth}if n > {depth}:\n" for depth in range(30)) + " " * 30 + "pass",
            "more than 24",
        ),
        ("return n", "cannot return a value"),
        ("if n:\n    ESCAPED.append(t[0, 0])\nt[0, 0] = ESCAPED[0]", "global"),
        ("for i in range(n):\n    ESCAPED.append(1)", "global"),
    ],
)
def test_limit(tmp_path, body, cause):
    with pytest.raises(wavec.CompileError, match=cause) as caught:
        build(tmp_path, body)
    assert caught.value.location.file == str(tmp_path / "user.py")


def test_a_thousand_elifs_and_views(tmp_path):
    arms = "".join(f"elif n == {k}: r = {k * k}\n" for k in range(1, 1000))
    body = f"for _ in wl.unroll(1000): t = t.T\nif n == 0: r = 5\n{arms}else: r = 0\nt[0, 0] = r"
    assert str(999 * 999) in str(build(tmp_path, body))


def test_variables_that_are_never_read_again_may_differ(tmp_path):
    module = build(tmp_path, "y = x\nfor i in range(n):\n    y = h.T\n    t[0, 0] = y.sum()")
    assert "iter_args" not in str(module)
