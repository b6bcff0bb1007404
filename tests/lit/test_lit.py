"""Runs each folder of lit tests as one pytest test."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

FOLDERS = sorted(path for path in Path(__file__).parent.glob("[a-z]*") if path.is_dir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_lit(folder):
    command = [Path(sysconfig.get_path("scripts"), "lit"), "--verbose", "--workers=1", folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
