import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import wavec
from tests.unit.runtime.handwritten import ADD, add_arguments, assembly
from wavec.emitters import link
from wavec.runtime import codeobject

ENDLESS = ".rept 9999\n.rept 9999\n.rept 9999\n.set x, 1\n.endr\n.endr\n.endr\n"


def test_a_code_object_has_one_metadata_note_whichever_way_it_is_assembled():
    text = assembly(add_arguments(), ADD)
    with ThreadPoolExecutor(1) as other_thread:
        hsaco = other_thread.submit(link.assemble, text, "gfx942").result()
    assert hsaco == link.assemble_file(f'.print "hello"\n{text}', "gfx942", "add.s")
    assert len(list(codeobject._notes(hsaco))) == 1


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("s_nop 0\n nonsense v1", "k.s:2:2: error: invalid instruction: nonsense v1"),
        ("PK\3\4\x14\0\0\0", "k.s:1:1: error: invalid instruction"),
        (".macro m\nnonsense\n.endm\nm", "invalid instruction, in a macro: nonsense"),
        (".long nowhere", "the linker failed: undefined symbol: nowhere"),
    ],
)
def test_bad_assembly_is_an_error(text, error, tmp_path):
    (tmp_path / "k.s").write_text(text)
    with pytest.raises(wavec.CompileError, match=error):
        wavec.load(tmp_path / "k.s", target="gfx942")


def test_the_assembler_has_a_time_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "TIME_LIMIT", 1)
    (tmp_path / "k.s").write_text(ENDLESS)
    with pytest.raises(wavec.CompileError, match="did not end within 1 s"):
        wavec.load(tmp_path / "k.s", target="gfx942")


def test_the_assembler_dies_with_wavec():
    code = f"from wavec.emitters import link; link.assemble_file({ENDLESS!r}, 'gfx942', 'k.s')"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:

        def assemblers():
            found = subprocess.run(
                ["pgrep", "-f", f"emitters.link gfx942 {parent.pid}$"], capture_output=True
            )
            return found.stdout.split()

        def at_work():
            return any("librocmllvm" in Path(f"/proc/{int(pid)}/maps").read_text() for pid in assemblers())

        assert eventually(at_work)
        parent.kill()
    assert eventually(lambda: not assemblers())


def eventually(condition):
    return any(condition() or time.sleep(0.05) for _ in range(400))
