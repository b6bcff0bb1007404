"""wavec against LLVM on the MLIR of wave-lang's templates: `python -m benchmarks.wave_lang PYTHON`.

PYTHON has `wave-lang` installed. LLVM is reached as wave-lang reaches it, through the `iree-compile` there.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.cache import ROOT
from benchmarks.clock import cpu_seconds
from benchmarks.tables import markdown
from wavec import pipeline

_TEMPLATES = ROOT / "tests/e2e/mlir/wave_templates.py"


def _compile(path: Path, target: str) -> str:
    return pipeline.compile_module(pipeline.parse_mlir(path.read_text(), path.name), None, target).asm


def _seconds(work: Callable[[], object]) -> str:
    def once() -> float:
        start = cpu_seconds()
        work()
        return cpu_seconds() - start

    return f"{statistics.median(once() for _ in range(3)):.2f}"


def _run(command: Sequence[str | Path]) -> Callable[[], object]:
    return partial(subprocess.run, command, check=True)


def _cold_process(path: Path, target: str) -> None:
    command = [str(Path(sys.executable).with_name("wavec")), "compile", str(path), "--target", target]
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run(
            [*command, "-o", f"{cache}/out.hsaco"], env=os.environ | {"WAVEC_CACHE": cache}, check=True
        )


def _counts(asm: str) -> list[str]:
    """Vector registers, then the main loop's instructions for each MFMA: LLVM may unroll it."""
    lines = [line.partition(";")[0].strip() for line in asm.splitlines()]
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    loops = [
        lines[labels[line.split()[1]] : number + 1]
        for number, line in enumerate(lines)
        if line.startswith(("s_cbranch", "s_branch"))
    ]
    body = [line for line in max(loops, key=len) if re.match(r"[a-z]+_\w+( |$)", line)]
    products = sum(line.startswith("v_mfma") for line in body)
    (registers,) = re.findall(r"\.amdhsa_next_free_vgpr (\d+)", asm)
    return [registers, f"{len(body) / products:.1f}" if products else "unrolled"]


def _row(path: Path, iree_compile: Path) -> list[str]:
    target, dump = json.loads(path.with_suffix(".json").read_text())["target"], path.with_suffix("")
    flags = ["--iree-hal-target-device=hip", f"--iree-hip-target={target}", "-o", f"{dump}.vmfb"]
    command = [str(iree_compile), str(path), *flags]
    _run([*command, f"--iree-hal-dump-executable-intermediates-to={dump}"])()
    ours, theirs = _counts(_compile(path, target)), _counts(next(dump.glob("*.rocmasm")).read_text())
    times = [
        _seconds(partial(_compile, path, target)),
        _seconds(partial(_cold_process, path, target)),
        _seconds(_run(command)),
    ]
    return [path.stem, target, *(count for pair in zip(ours, theirs, strict=True) for count in pair), *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    python = parser.parse_args().python
    with tempfile.TemporaryDirectory() as folder:
        _run([python, _TEMPLATES, folder])()
        rows = [_row(path, python.with_name("iree-compile")) for path in sorted(Path(folder).glob("*.mlir"))]
    headings = [
        "template",
        "target",
        "VGPRs",
        "LLVM's",
        "loop",
        "LLVM's",
        "seconds",
        "as a process",
        "LLVM's",
    ]
    print("\n".join(markdown(headings, rows, labels=2)))


if __name__ == "__main__":
    main()
