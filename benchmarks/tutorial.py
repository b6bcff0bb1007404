"""Sets the attention kernels of docs/tutorial.md beside the library's: `python -m benchmarks.tutorial`."""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.cache import ROOT
from benchmarks.tables import markdown
from wavec.profiler import launches
from wavec.targets import TARGET_NAMES
from wavec.workloads import Request

KERNELS = ("attention.py", "short_attention.py")
_TITLED_BLOCK = re.compile(r'^```python title="(.+?)"\n(.*?)^```$', re.DOTALL | re.MULTILINE)


def save_tutorial_files(folder: Path) -> None:
    for name, text in _TITLED_BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text("utf-8")):
        (folder / name).write_text(text, "utf-8")


def microseconds(source: str, target: str, **defines: object) -> float:
    estimates = launches.estimate(Request(source, target, defines, large=True).open().launches())
    return sum(estimate.microseconds for estimate in estimates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGET_NAMES, help="may be repeated")
    parser.add_argument("--heads", type=int, default=512)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--dim", type=int, default=128, help="of a head")
    arguments = parser.parse_args()
    heads, tokens, dim = arguments.heads, arguments.tokens, arguments.dim
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        save_tutorial_files(Path(folder))
        for target in arguments.target or ("gfx942", "gfx950"):
            sizes = {"B": 1, "H": heads, "HKV": heads, "S": tokens, "D": dim}
            library = microseconds("attention_fwd", target, layout="bhsd", **sizes)
            own = [
                microseconds(f"{folder}/{name}", target, HEADS=heads, TOKENS=tokens, D=dim)
                for name in KERNELS
            ]
            lines.append(
                [target, f"{library:,.0f}", *(f"{time:,.0f} ({time / library:.2f})" for time in own)]
            )
    print("Modelled microseconds, and in brackets their ratio to the library's. Nothing ran on a GPU.\n")
    print("\n".join(markdown(["target", "library", *KERNELS], lines, labels=1)))


if __name__ == "__main__":
    main()
