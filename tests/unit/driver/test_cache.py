import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import wavec
from wavec.driver import cache, identity

KERNEL = """\
import wavec.lang as wl
from helper import shift

FACTOR = 2

@wl.kernel(waves=1)
def kernel(x: wl.Tensor[wl.i32, 1], EXTRA: wl.Const = 0):
    wl.store(x.tile(0, (64,)), shift(wl.load(x.tile(0, (64,))) * FACTOR) + EXTRA)
"""
HELPER = "def shift(x):\n    return x + 10\n"
COMPILE = "import sys, wavec; print(wavec.compile(sys.argv[1], target='gfx942').hsaco.hex())"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "helper.py").write_text(HELPER)
    (tmp_path / "kernel.py").write_text(KERNEL)
    return tmp_path / "kernel.py"


def result(source, **keywords):
    x = np.ones(64, np.int32)
    wavec.compile(source, **{"target": "gfx942"} | keywords).launch(x, grid=1)
    return x[63]


def start(code, source):
    return subprocess.Popen([sys.executable, "-c", code, source], stdout=subprocess.PIPE, text=True)


def test_a_hit_gives_the_same_program(source, compiles):
    first, second = wavec.compile(source), wavec.compile(source)
    assert (first.asm, first.hsaco, first.stats) == (second.asm, second.hsaco, second.stats)
    assert len(compiles) == 1


def test_no_change_is_ever_served_stale(source, compiles, monkeypatch):
    assert result(source) == 12
    assert result(source, EXTRA=1) == 13
    source.write_text(KERNEL.replace("FACTOR = 2", "FACTOR = 3"))
    assert result(source) == 13
    source.with_name("helper.py").write_text(HELPER.replace("10", "20"))
    assert result(source) == result(source, target="gfx90a") == result(source, force_waits=True) == 23
    newer = identity.identity()._replace(digest="newer")
    monkeypatch.setattr(identity, "identity", lambda: newer)
    assert result(source) == 23
    assert len(compiles) == len(cache.entries()) == 7


@pytest.mark.parametrize(
    "helper",
    [
        "import os\ndef shift(x):\n    return x + int(os.environ['SHIFT'])",
        "from os import getenv\ndef shift(x):\n    return x + int(getenv('SHIFT'))",
        "import os\ndef shift(x):\n    return x + shift.by\nshift.by = int(os.environ['SHIFT'])",
    ],
)
def test_the_key_covers_the_environment_and_a_functions_attributes(source, monkeypatch, helper):
    source.with_name("helper.py").write_text(helper)
    for shift in (10, 20):
        monkeypatch.setenv("SHIFT", str(shift))
        assert result(source) == 2 + shift


def test_a_compiler_that_changed_while_it_ran_caches_nothing(source, monkeypatch):
    monkeypatch.setattr(identity, "is_current", lambda: False)
    assert result(source) == 12
    assert not cache.entries()


def test_the_compilers_identity_covers_every_part():
    sources = identity.identity().sources
    assert {"pipeline.py", "lang/tile.py", "regalloc/allocate.py", "machine/opcodes.py"} <= set(sources)
    assert "not installed" not in identity.identity().tools.values()


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[: len(own) // 2],
        lambda own, other: own[:900] + bytes([own[900] ^ 1]) + own[901:],
        lambda own, other: other,
    ],
)
def test_a_damaged_entry_is_compiled_again_and_mended(source, compiles, damage):
    wavec.compile(source, target="gfx942", EXTRA=1)
    (other,) = cache.entries()
    assert result(source) == 12
    (own,) = set(cache.entries()) - {other}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    assert result(source) == result(source) == 12
    assert len(compiles) == 3


def test_a_folder_that_cannot_be_written_only_costs_compiles(source, monkeypatch):
    monkeypatch.setenv("WAVEC_CACHE", "/proc/version/cache")  # which not even root can make
    assert result(source) == 12


def test_a_kill_during_a_write_leaves_no_entry(source):
    kill = "import os, pathlib; pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9); "
    with start(kill + COMPILE, source) as process:
        assert process.wait() == -signal.SIGKILL
    assert not cache.entries()
    assert result(source) == 12


def test_processes_share_the_cache_and_a_hit_imports_no_compiler(source, cache_folder):
    processes = [start(COMPILE, source) for _ in range(3)]
    (code,) = {process.communicate()[0] for process in processes}
    assert len([name for _, _, names in os.walk(cache_folder) for name in names]) == 1
    again, modules = start(COMPILE + "; print(*sys.modules)", source).communicate()[0].splitlines()
    assert again == code.strip() != ""
    assert not {"iree", "numba", "numpy", "ml_dtypes", "elftools", "wavec.pipeline"} & set(modules.split())


def test_a_miss_imports_nothing_that_a_compile_can_do_without(source):
    modules = start(COMPILE + "; print(*sys.modules)", source).communicate()[0].split()
    assert "wavec.pipeline" in modules
    assert not {"numba", "ml_dtypes", "lark", "elftools", "iree.compiler.dialects.arith"} & set(modules)
