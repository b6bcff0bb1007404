"""The manual's examples run, one after another as in a notebook, and it names the whole language."""

import re
import runpy
from pathlib import Path

import wavec.lang as wl

MANUAL = (Path(__file__).parents[3] / "docs" / "dsl.md").read_text()


def test_examples(tmp_path, capsys):
    script = tmp_path / "manual.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)))
    runpy.run_path(str(script))
    assert "sums\n[[ 6.]\n [22.]]" in capsys.readouterr().out


def test_every_function_and_type_is_named():
    names = [name.removeprefix("atomic") for name in wl.__all__ if name.islower()]
    assert [name for name in names if not re.search(rf"(`|wl\.|atomic){name}\b", MANUAL)] == []
