import json

import numpy as np
import pytest

from tests.standin.runtime import INSTRUCTIONS_PER_MICROSECOND
from tests.unit.runtime.handwritten import ADD, add_arguments, assembly
from wavec.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "add.s").write_text(assembly(add_arguments(), ADD))
    np.save("x.npy", np.arange(128, dtype=np.int32))
    return ["bench", "add.s", "x.npy", "x.npy", "3", "--grid", "2", "--repeats", "5"]


def test_bench_times_with_events(hip, command, capsys):
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    two_waves = 2 * 10 / INSTRUCTIONS_PER_MICROSECOND
    assert report["microseconds"] == pytest.approx(dict.fromkeys(("median", "min", "max"), two_waves))
    assert "gfx942:sramecc+:xnack-" in report["gpu"]
    assert hip.calls.count("hipMemcpyWithStream") == 2
    assert not hip.allocations and not hip.events
    assert main(command) == 0
    assert "total: median 2.0 us, from 2.0 to 2.0, over 5 runs" in capsys.readouterr().out


def test_bench_says_so_when_there_is_no_gpu(install, command, capsys):
    install()
    assert main(command) == 1
    assert "there is no GPU to time on" in capsys.readouterr().err
