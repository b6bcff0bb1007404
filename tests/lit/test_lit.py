"""Runs each folder of lit tests as one pytest test."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from wavec import pipeline

FOLDERS = sorted(path for path in Path(__file__).parent.glob("[a-z]*") if path.is_dir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_lit(folder):
    command = [Path(sysconfig.get_path("scripts"), "lit"), "--verbose", "--workers=1", folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_pass_has_a_lit_test():
    text = "".join(path.read_text() for folder in FOLDERS for path in folder.glob("*.m*ir"))
    tested = {name for names in re.findall(r"--passes (\S+)", text) for name in names.split(",")}
    assert tested >= {*pipeline.MLIR_PASSES, pipeline.SELECT, *pipeline.MACHINE_PASSES}
