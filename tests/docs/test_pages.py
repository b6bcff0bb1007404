"""The examples in the README and the manual work, and their links lead somewhere.

A page's fenced blocks run in order, in an empty folder:

    python            runs as a notebook's cell would
    output            is what the cell before it printed
    console           has `$ wavec ...` commands, each followed by its output
    any title="NAME"  is saved as that file

In output, `...` matches anything. Blocks of other kinds, such as `py` and `sh`, do not run.
"""

import doctest
import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

import wavec.lang as wl
from wavec import pipeline
from wavec.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)


def assert_matches(expected, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected, printed, flags), f"{expected}\nis not\n{printed}"


def has_examples(page):
    return any(kind in ("python", "console") for kind, _, _ in BLOCK.findall(page.read_text()))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, capsys):
    text = page.read_text()
    if "\nimport torch\n" in text:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", notebook := ModuleType("page"))
    for block in BLOCK.finditer(text):
        kind, title, body = block.groups()
        if title:
            Path(title).write_text(body)
        elif kind == "python":
            cell = tmp_path / f"cell{block.start()}.py"
            cell.write_text("\n" * text.count("\n", 0, block.start(3)) + body)  # keeps the page's lines
            capsys.readouterr()
            exec(compile(cell.read_text(), cell, "exec"), vars(notebook))
        elif kind == "output":
            assert_matches(body, capsys.readouterr().out)
        elif kind == "console":
            for session in re.split(r"^\$ (?:uv run )?wavec ", body, flags=re.MULTILINE)[1:]:
                command, _, expected = session.partition("\n")
                capsys.readouterr()
                assert main(shlex.split(command)) == 0, capsys.readouterr().err
                assert_matches(expected, capsys.readouterr().out)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links():
    dead = []
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
        for path, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.name}: {path}#{anchor}")
    assert dead == []


def test_the_whole_language_is_named():
    manual = (ROOT / "docs/dsl.md").read_text()
    names = [name.removeprefix("atomic") for name in wl.__all__ if name.islower()]
    assert [name for name in names if not re.search(rf"(`|wl\.|atomic){name}\b", manual)] == []


def test_each_pass_has_its_paragraph():
    described = re.findall(r"^\*\*`(.+?)`\*\*", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert described == [*pipeline.MLIR_PASSES, pipeline.SELECT, *pipeline.MACHINE_PASSES]
