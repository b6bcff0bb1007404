"""`wavec selftest`, on a stand-in GPU that is made to misbehave."""

import json
import os
import platform
import re
import subprocess
import sys

import numpy as np
import pytest

import wavec
from wavec.cli import main
from wavec.selftest.checks import compared
from wavec.selftest.isolation import Lost
from wavec.selftest.probes import PROBES
from wavec.selftest.report import anonymous
from wavec.selftest.session import Session, chosen_checks

# What is injected into a check, and the status that it must then have.
CHECKS = {
    "probe/each word out of range reads 0": ("wrong", "wrong"),
    "probe/a d16 load clears the other half": ("wrong", "differs"),
    "probe/a wait may be clamped to its counter": ("abort", "fault"),
    "probe/a wave that has ended holds up no barrier": ("hang", "hang"),
    "probe/an MFMA ignores EXEC": ("error", "error"),
    "probe/the order of an MFMA's sum": (None, "as assumed"),
    "cycles/FP4 MFMA 16x16x128 (gfx950)": (None, "skipped"),
    "library/rmsnorm_fwd": ("wrong", "wrong"),
    "library/layernorm_fwd": (None, "passed"),
    "library/quantize_mx fp4": ("fault", "fault"),
    "random/3": (None, "passed"),
    "random/4": ("wrong", "wrong"),
    "cycles/L1 latency (gfx942)": (None, "measured"),
    "timing/launch": (None, "measured"),
}


def selftest(report, injected, *arguments):
    command = [sys.executable, "-m", "tests.standin.selftest", "-o", report, *arguments]
    environment = os.environ | {"STAND_IN": json.dumps({"target": "gfx942"} | injected), "ROCM_PATH": ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)


def test_it_reports_what_goes_wrong_and_carries_on(hip, tmp_path):
    with wavec.use("emulator"):  # builds it, which in the stand-in would look like a hang
        PROBES[1].bind("gfx942")[0].run()
    only = [word for name in CHECKS for word in ("--only", name)]
    injected = {name: kind for name, (kind, _) in CHECKS.items() if kind}
    ended = selftest(tmp_path / "report.json", injected, "--jobs", "2", "--timeout", "10", *only)
    text = (tmp_path / "report.json").read_text()
    report = json.loads(text)
    checks = report["checks"]
    assert {name: each["status"] for name, each in checks.items()} == {n: s for n, (_, s) in CHECKS.items()}
    assert ended.returncode == 1 and "hang: probe/a wave that has ended" in ended.stdout
    assert "not ended after 1 seconds" in checks["probe/a wave that has ended holds up no barrier"]["detail"]
    assert "the emulator has" in checks["library/rmsnorm_fwd"]["detail"]
    assert "seed 4" in checks["random/4"]["kernel"]
    assert checks["timing/launch"]["measured"] == 10 and checks["timing/launch"]["modelled"] > 0
    assert report["gpu"]["architecture"] == "gfx942" and report["summary"]["timing"] == {"measured": 1}
    assert "cannot open" in text
    assert not any(private in text for private in (os.getcwd(), "secret", "file.txt", str(tmp_path)))
    assert not re.search(rf"\b{re.escape(platform.node())}\b", text)


def test_a_difference_that_does_no_harm_is_no_failure(hip, tmp_path):
    name = "probe/a d16 load clears the other half"
    ended = selftest(tmp_path / "report.json", {name: "wrong"}, "--only", name)
    assert ended.returncode == 0 and "probe: 1 differs" in ended.stdout


def test_it_gives_up_on_a_gpu_that_stays_hung(hip, monkeypatch):
    def hang(*_):
        raise Lost("no answer", has_hung=True, was_alone=True)

    monkeypatch.setattr("wavec.selftest.isolation.Worker.call", hang)
    statuses = []
    session = Session(
        wavec.runtime.hip.devices.device(), 1, lambda _, result: statuses.append(result["status"])
    )
    session.run(chosen_checks("gfx942", 20, ["random"]), jobs=1)
    assert statuses == ["hang"] * 5


def test_each_probe_computes_something_and_keeps_the_rules_that_it_should(target):
    for probe in (each for each in PROBES if target in each.targets):
        launch, words = probe.bind(target)
        # On gfx90a, wavec waits in some places where the emulator asks for nothing.
        breaks_a_rule = "no wait states" in probe.fact and target != "gfx90a"
        if breaks_a_rule or not probe.is_observation:
            before = words.copy()
            with wavec.use("emulator", strict=True):
                if probe.is_observation:
                    with pytest.raises(wavec.KernelFault, match="wait state"):
                        launch.run()
                else:
                    launch.run()
                    assert (words != before).any() or probe.waves > 1, probe.fact


def test_every_check_has_a_name_of_its_own(target):
    names = [check.name for check in chosen_checks(target, 300, [])]
    assert len(set(names)) == len(names) > 500


def test_messages_lose_their_paths():
    assert anonymous("at /home/a b/x/kernel.py:3: 1/2 of ~/y/z.so") == "at kernel.py:3: 1/2 of z.so"
    assert anonymous("full: '/scratch/project', at /home/o'neil/a/b.py") == "full: '...', at b.py"
    assert anonymous("../project/b.py") == "b.py"


def test_a_nan_equals_any_other():
    nan = {"x": np.float32([np.nan, 1])}
    assert compared(nan, {"x": np.float32([-np.nan, 1])}, None) == {"status": "passed", "identical": False}
    assert compared(nan, {"x": np.float32([0, 1])}, None)["status"] == "wrong"


def test_wrong_calls_are_refused_at_once(install, tmp_path, capsys):
    install("gfx942", "gfx1100")
    assert main(["selftest", "--only", "probes"]) == 2
    assert main(["selftest", "--gpu", "1"]) == main(["selftest", "--gpu", "2"]) == 1
    assert main(["selftest", "-o", str(tmp_path / "absent" / "report.json")]) == 1
    install()
    assert main(["selftest"]) == 1
    reasons = "the sections are probe, library", "is a gfx1100", "no GPU 2", "cannot write", "no GPU to test"
    lines = capsys.readouterr().err.splitlines()
    assert all(reason in line for reason, line in zip(reasons, lines, strict=True))
