"""`wavec triton`."""

import subprocess
import sys

import pytest

from wavec.cli import main

SCRIPT = """\
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 64), 3)


x = torch.zeros(int(sys.argv[1]), device="cuda")
fill[(1,)](x)
print(__name__, triton.runtime.driver.active.get_current_target().arch, x.sum().item(), sys.argv[2:])
sys.exit(0 if x.all() else 7)
"""


@pytest.fixture
def wavec(tmp_path, monkeypatch, capsys):
    (tmp_path / "filling.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", [*sys.argv])
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    return lambda command: (main(["triton", *command.split()]), "".join(capsys.readouterr()))


@pytest.mark.parametrize("script", ["filling.py", "-m filling", "-- filling.py"])
def test_all_that_follows_the_script_is_its_own(wavec, script):
    expected = "__main__ gfx942 192.0 ['--target', 'x', '-m', '--', '-h']\n"
    assert wavec(f"--target gfx942 {script} 64 --target x -m -- -h") == (0, expected)


def test_a_fault_shows_the_launch_and_the_kernels_line(wavec):
    status, output = wavec("filling.py 10")
    assert status == 1
    assert "fill[(1,)](x)" in output and "filling.py:10:" in output
    assert "site-packages" not in output


def test_a_profile_follows_the_scripts_output(wavec, tmp_path):
    status, output = wavec("--profile --html page.html filling.py 64")
    assert status == 0
    assert output.index("192.0") < output.index("fill on gfx950") < output.index("in all")
    assert "tl.store" in (tmp_path / "page.html").read_text()


def test_without_running_nothing_is_written_and_the_exit_status_is_the_scripts(wavec):
    status, output = wavec("--no-run filling.py 64")
    assert (status, " 0.0 []" in output, "fill on gfx950" in output) == (7, True, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "name a script"),
        ("-m", "name a script"),
        ("no.py", "no file no.py"),
        ("--no-run -E seed=1 filling.py", "--no-run runs none"),
        ("-m no_such", "no module no_such"),
    ],
)
def test_wrong_calls(wavec, command, message):
    status, output = wavec(command)
    assert status == 2 and message in output


def test_importing_the_integration_imports_neither_triton_nor_torch():
    code = (
        "import sys, wavec; wavec.integrations.triton.use; assert not {'torch', 'triton'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
