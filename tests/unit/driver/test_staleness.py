"""However a kernel comes by a number, the cache does not serve the code of another."""

import linecache
import math
import pkgutil
import sys
import types
from importlib import import_module

import pytest

from wavec import kernels
from wavec.driver import cache
from wavec.driver.specializing import KernelProgram
from wavec.driver.units import Unit
from wavec.lang import Kernel
from wavec.lang.parameters import REQUIRED

KERNEL = "import wavec.lang as wl\n{}\n@wl.kernel\ndef k(o: wl.Tensor[wl.f64, 1]):\n o[0] = {}"
# Each has the text of `settings.py`, the top of the kernel's file, and an expression. `@` is the number.
PROVEN = {
    "module's attribute": ("X = @", "import settings", "settings.X"),
    "module passed to a helper": ("X = @", "import settings\ndef f(m): return m.X", "f(settings)"),
    "getattr on a module": ("X = @", "import settings", "getattr(settings, 'x'.upper())"),
    "vars of a module": ("X = @", "import settings", "vars(settings)['X']"),
    "module in a list": ("X = @", "import settings\nALL = [settings]", "ALL[0].X"),
    "module in a format": ("X = @", "import settings", "int('{0.X}'.format(settings))"),
    "chosen module": ("X = @", "import settings, math", "(settings if math.pi else math.e).X"),
    "IntEnum's method": (
        "import enum\nclass E(enum.IntEnum):\n A = 0\n def w(s): return @\nv = E.A",
        "",
        "v.w()",
    ),
    "dict's subclass": ("class D(dict):\n def w(s): return @\nv = D()", "", "v.w()"),
    "attribute of a list": ("class L(list): pass\nv = L(); v.x = @", "", "v.x"),
    "attribute of a str": ("class S(str): pass\nv = S(); v.x = @", "", "v.x"),
    "value of a float": ("class F(float): pass\nv = F(@)", "", "int(v)"),
    "hidden from pickle": ("class C:\n def __getstate__(s): return 0\nv = C(); v.x = @", "", "v.x"),
    "private slot": ("class C:\n __slots__ = '__x',\nv = C(); v._C__x = @", "", "v._C__x"),
    "metaclass": ("class M(type): x = @\nclass v(metaclass=M): pass", "", "v.x"),
    "base class": ("class B: x = @\nclass v(B): pass", "", "v.x"),
    "docstring": ("def v(): pass\nv.__doc__ = '@'", "", "int(v.__doc__)"),
    "field's metadata": (
        "from dataclasses import *\n@@dataclass\nclass v:\n x: int = field(metadata={0: @})",
        "from dataclasses import fields",
        "fields(v)[0].metadata[0]",
    ),
    "named tuple's default": ("import typing\nclass v(typing.NamedTuple):\n x: int = @", "", "v().x"),
    "default factory": (
        "import collections\nv = collections.defaultdict(lambda: @)",
        "",
        "v.default_factory()",
    ),
    "deque's limit": ("import collections\nv = collections.deque([], @)", "", "v.maxlen"),
    "bound built-in": ("v = {0: @}.get", "", "v(0)"),
    "itemgetter": ("import operator\nv = operator.itemgetter(@)", "", "v(range(9))"),
    "partial": ("import functools\nv = functools.partial(max, @)", "", "v(0)"),
    "wrapper": ("import functools, math\n@@functools.wraps(math.exp)\ndef v(): return @", "", "v()"),
    "closure": ("v = (lambda x: lambda: x)(@)", "", "v()"),
    "keyword default": ("def v(*, x=@): return x", "", "v()"),
    "order of a set": ("v = {0, 8} if @ == 1 else set([8, 0])", "", "next(iter(v))"),
    "shared or equal": ("a = []; v = a, a if @ == 1 else []", "", "v[0] is v[1]"),
    "sign of a NaN": (
        "import math\nv = math.copysign(math.nan, @ - 1.5)",
        "import math",
        "math.copysign(1, v)",
    ),
    "middle of an array": ("import numpy as np\nv = np.zeros(9999); v[5000] = @", "", "v[5000]"),
    "shape of an empty array": ("import numpy as np\nv = np.zeros((0, @))", "", "v.shape[1]"),
    "fraction": ("import fractions\nv = fractions.Fraction(1, @)", "", "v.denominator"),
    "huge integer": ("v = 10**5000 + @", "", "v % 10"),
    "arguments": ("", "import sys", "int(sys.argv[1])"),
    "patched library": ("import math; math.patched = @", "import math", "math.patched"),
    "NumPy's functions": (
        "v = @",
        "import numpy as np",
        "np.log2(np.prod([np.float32(v), 2])) + np.finfo('f').bits",
    ),
}
TRACED = {
    "import inside a helper": ("X = @", "def f():\n import settings\n return settings.X", "f()"),
    "import by name": ("X = @", "import importlib", "importlib.import_module('settings').X"),
    "dunder import": ("X = @", "", "__import__('settings').X"),
    "table of modules": ("X = @", "import sys", "sys.modules['settings'].X"),
    "lazy attribute": (
        "def __getattr__(n):\n if n != 'X': raise AttributeError\n return @",
        "import settings",
        "settings.X",
    ),
    "globals": ("X = @", "from settings import X", "globals()['X']"),
    "a function's globals": ("X = @\ndef v(): pass", "", "v.__globals__['X']"),
    "annotation": ("def v(x: @): pass", "", "v.__annotations__['x']"),
    "eval": ("X = @\ndef v():\n try: return eval('X')\n finally: pass", "", "v()"),
    "environment": ("", "import os", "int(os.environ['NUMBER'])"),
    "expanded variable": ("", "from os.path import expandvars", "int(expandvars('$NUMBER'))"),
    "file": ("", "def f():\n with open('number') as file: return int(file.read())", "f()"),
    "path": ("import pathlib\nv = pathlib.Path('number')", "", "int(v.read_text())"),
    "NumPy's reader": ("", "import numpy as np", "np.loadtxt('number')"),
    "NumPy passed on": ("", "import numpy as np", "getattr(np, 'loadtxt')('number')"),
    "clock": ("", "import time", "time.perf_counter_ns()"),
    "random generator": ("import random\nv = random.Random(@)", "", "v.random()"),
    "NumPy's generator": ("import numpy as np\nv = np.random.default_rng(@)", "", "v.random()"),
    "C function": ("import ctypes\nv = ctypes.CDLL(None); v.srand(@)", "", "v.rand()"),
    "context variable": ("import contextvars\nv = contextvars.ContextVar('v'); v.set(@)", "", "v.get()"),
    "thread's own": ("import threading\nv = threading.local(); v.x = @", "", "v.x"),
    "weak reference": ("import weakref\nclass C: x = @\nv = weakref.ref(C)", "", "v().x"),
    "generator": ("v = (x for x in [@] * 9)", "", "next(v)"),
    "memory of a global": ("import functools\nv = functools.cache(lambda: X)\nX = @; v(); X = 0", "", "v()"),
}


@pytest.fixture
def unit_for(tmp_path, monkeypatch):
    """Gives a kernel's unit as a new process would, and caches its IR in place of compiled code."""
    entries = {}
    monkeypatch.setattr(cache, "read", entries.get)
    monkeypatch.setattr(cache, "write", entries.__setitem__)
    monkeypatch.setattr(Unit, "_compile", lambda unit, module, start: [str(module)])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(math, "patched", 0, raising=False)

    def run(name, text):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        if name == "user":  # the other has no source, which would give its change away
            monkeypatch.setitem(
                linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name)
            )
        exec(compile(text, name, "exec"), vars(module))
        return module

    def unit(case, number):
        settings, top, expression = case
        monkeypatch.setenv("NUMBER", str(number))
        monkeypatch.setattr(sys, "argv", ["", str(number)])
        (tmp_path / "number").write_text(str(number))
        run("settings", settings.replace("@@", "\0").replace("@", str(number)).replace("\0", "@"))
        top += "\nfrom settings import v" if "v" in vars(sys.modules["settings"]) else ""
        text = KERNEL.format(top, expression)
        return KernelProgram(run("user", text).k, "gfx942", {}).usual_unit()

    return unit


@pytest.mark.parametrize("name", PROVEN | TRACED)
def test_a_change_is_seen(unit_for, name):
    case = (PROVEN | TRACED)[name]
    first, second = (unit_for(case, number).binary() for number in (1, 2))
    assert first != second
    assert (unit_for(case, 1).description() is None) == (name in TRACED)
    assert name == "clock" or unit_for(case, 1).binary() is first


@pytest.mark.parametrize(
    ("settings", "expression"),
    [("v = [1, 2]", "v.pop()"), ("import itertools\nv = itertools.count()", "next(v)")],
)
def test_a_hit_does_not_skip_a_change_to_a_global(unit_for, settings, expression):
    for _ in range(2):
        unit = unit_for((settings, "", expression), 0)
        assert unit.binary() != unit.binary()


def test_a_function_whose_code_is_swapped_is_read_again(unit_for, monkeypatch):
    unit = unit_for(("", "def f(): return 1", "f()"), 0)
    first, text = unit.binary(), "def f(): return 2"
    monkeypatch.setitem(linecache.cache, "cell", (len(text), None, [text], "cell"))
    sys.modules["user"].f.__code__ = compile(text, "cell", "exec").co_consts[0]
    assert unit.binary() != first


def test_the_library_and_the_examples_need_no_tracing():
    names = [found.name for found in pkgutil.walk_packages(kernels.__path__, "wavec.kernels.")]
    names += [f"examples.{name}" for name in ("gemm", "paged_decode", "softmax", "swiglu", "vector_add")]
    found = {
        each for name in names for each in vars(import_module(name)).values() if isinstance(each, Kernel)
    }
    assert len(found) > 15
    for kernel in found:
        assert kernel.fingerprint({each.name: 1 for each in kernel.constants if each.default is REQUIRED}), (
            kernel.name
        )
