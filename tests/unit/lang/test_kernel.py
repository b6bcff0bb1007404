"""Defining kernels: declarations, fingerprints and source."""

import linecache
import subprocess
import sys

import pytest

import wavec
import wavec.lang as wl
from wavec.lang.module import build_module
from wavec.options import Options
from wavec.signature import TensorClass

CELL = """\
import dataclasses, types
import numpy as np
import wavec.lang as wl
@dataclasses.dataclass
class Settings:
    names: frozenset = frozenset("abcdef")
    def gain(self):
        return GAIN
GAIN, TABLE, UNUSED, SETTINGS = 2, np.arange(3), 0, Settings()
helpers = types.ModuleType("helpers")
helpers.offset = 1
def helper(x):
    return x * SETTINGS.gain() + TABLE[1] + helpers.offset
@wl.kernel
def kernel(t: "wl.Tensor[wl.f32, 1] | None", n: int, DTYPE: wl.Const = wl.f16):
    for i in range(n):
        t[i] = helper(t[i]).to(DTYPE)
"""


def run_cell(text=CELL, name="<cell 1>"):
    """Runs code as a notebook does: its source is only in `linecache`."""
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), namespace := {"__name__": "__main__"})
    return namespace


def build(kernel):
    module = build_module(
        kernel, kernel.bind({}), {"t": TensorClass.common("float32", 1)}, False, "gfx950", Options()
    )
    return module.operation.get_asm(enable_debug_info=True)


def test_a_kernel_in_a_notebook_has_its_cell_as_its_file():
    text = build(run_cell()["kernel"])
    assert 'loc("<cell 1>":13:12)' in text and "callsite" in text and "scf.for" in text


def test_a_kernel_without_source_is_refused():
    exec(compile(CELL, "<nowhere>", "exec"), namespace := {"__name__": "__main__"})
    with pytest.raises(wavec.CompileError, match="cannot find the kernel's source"):
        build(namespace["kernel"])


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        ("GAIN = 3", True),
        ("GAIN = 2.0", True),
        ("TABLE[1] = 5", True),
        ("helpers.offset = 2", True),
        ("SETTINGS.names = frozenset('ab')", True),
        ("helper = lambda x: x", True),
        ("UNUSED = 1", False),
        ("helpers.unused = 1", False),
    ],
)
def test_the_fingerprint_follows_what_the_kernel_uses(change, matters):
    namespace = run_cell()
    before = namespace["kernel"].fingerprint({})
    exec(change, namespace)
    assert (namespace["kernel"].fingerprint({}) != before) == matters


def test_the_fingerprint_covers_constants():
    kernel = run_cell()["kernel"]
    assert (
        kernel.fingerprint({"DTYPE": "bf16"})
        == kernel.fingerprint({"DTYPE": wl.bf16})
        != kernel.fingerprint({})
    )


def test_the_fingerprint_is_the_same_in_every_process_and_needs_no_mlir(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(CELL + "import sys\nprint(kernel.fingerprint({}), 'iree' in sys.modules)")
    first, second = (subprocess.check_output([sys.executable, script], text=True) for _ in range(2))
    assert first == second and first.endswith("False\n")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("n: int", "n", "annotate 'n'"),
        ("n: int", "*n: int", "cannot be variadic"),
        ("wl.f32, 1", "'f32'", "annotation cannot hold 'f32'"),
        ("wl.f32, 1", "wl.f16, 1", r"declared as Tensor\[f16, 1\], but is Tensor\[f32, 1\]"),
        ("@wl.kernel", "@wl.kernel(wave=2)", "no keyword 'wave'"),
        ("@wl.kernel", "@wl.kernel(waves=3)", "waves must be one of"),
        ("@wl.kernel", "@wl.kernel(waves=4.0)", "`waves` must be an integer, not 4.0"),
        ("@wl.kernel", "@wl.kernel(waves_per_simd=9)", "1 to 8 waves"),
        ("@wl.kernel", "@wl.kernel(sizes={'N': 5})", "a small and a large value"),
        ("@wl.kernel", "@wl.kernel(waves=lambda W: W)", "takes 'W'"),
        ("n: int", "n: Settings", "annotate 'names'"),
        (
            "n: int",
            "n: int, group: dataclasses.make_dataclass('G', [('n', int)])",
            "two parameters named 'n'",
        ),
        (" = wl.f16", "", "needs a value for DTYPE"),
    ],
)
def test_bad_declaration(old, new, cause):
    with pytest.raises(wavec.CompileError, match=cause):
        build(run_cell(CELL.replace(old, new))["kernel"])


def test_the_language_cannot_be_used_outside_a_kernel():
    with pytest.raises(wavec.CompileError, match="inside a kernel"):
        wl.zeros(4)


def test_the_code_does_not_depend_on_the_order_of_sets(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import wavec.lang as wl
from wavec.lang.module import build_module
from wavec.options import Options
@wl.kernel
def kernel(n: int):
    for i in range(n):
        a, b, c, d, e = n + 1, n + 2, n + 3, n + 4, n + 5
        for j in range(i):
            a, b, c, d, e = b, c, d, e, a + j
print(build_module(kernel, kernel.bind({}), {}, False, "gfx950", Options()))
""")
    runs = [subprocess.check_output([sys.executable, script], env={"PYTHONHASHSEED": seed}) for seed in "12"]
    assert runs[0] == runs[1]
