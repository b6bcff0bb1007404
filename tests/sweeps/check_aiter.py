"""Sorts what `wavec check` finds in AITER's binaries, and looks for opcodes that the emulator lacks.

`python -m tests.sweeps.check_aiter [--all] [--checkout FOLDER]`. It fails on an error that it cannot explain.
"""

import argparse
import random
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.peers.aiter_files import binaries
from tests.e2e.foreign.census import census
from wavec.emulator.static import review_kernel
from wavec.runtime.codeobject import CodeObject

MOE_SAMPLE = 6  # of each folder
UNEXPLAINED = "UNEXPLAINED"
# Patterns of the file and of the opcode that is not waited for. docs/emulator.md has the reasoning.
VERDICTS = (
    (r"gfx942/fmha_v3_fwd", "buffer_load_dword$", "path cannot be taken: parity of the iterations"),
    (r"layer_norm", "buffer_load", "path cannot be taken: the loop's exit in its first iteration"),
    (r"mla_a16w8", "s_load", "path cannot be taken: a wave numbered above 3"),
    (r"mla_a8w8.*_ps", "s_load", "bug: a scalar load is never waited for"),
    (r"mla_a8w8", "ds_read", "bug: a count is too high"),
    (r"pa_.*gqa16_2tg", "ds_read", "bug: a read of LDS is waited for on vmcnt"),
    (r"multix.*192", "buffer_load_dword$", "bug: a load's register is reused while it is in flight"),
    (r"pa_", "v_mov_b32", "bug: DPP follows the write of its source at once"),
)


def verdict(path, finding):
    if finding.pattern:
        return f"warning: {finding.pattern.name.lower()}"
    for file, opcode, text in VERDICTS:
        if re.search(file, path.as_posix()) and re.match(opcode, finding.cause.opcode):
            return text
    pair = f"{finding.cause.opcode} then {finding.instruction.opcode}"
    return f"{UNEXPLAINED}: {finding.kind}, {pair} in {path.name}"


def sampled(paths):
    folders, generator = defaultdict(list), random.Random(0)
    for path in paths:
        folders[path.parent].append(path)
    return [
        path
        for folder, own in folders.items()
        for path in (
            generator.sample(own, min(MOE_SAMPLE, len(own))) if "/fmoe" in folder.as_posix() else own
        )
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--all", action="store_true", help=f"check every MoE binary, not {MOE_SAMPLE} of a folder"
    )
    parser.add_argument("--checkout", type=Path, help="of AITER, in place of the pinned wheel")
    args = parser.parse_args()
    everything = sorted(binaries(args.checkout).glob("gfx9*/**/*.co"))
    failures = 0
    for target, (opcodes, refusals) in census(everything).items():
        print(
            f"{target}: {len(opcodes)} opcodes, {len(refusals)} cannot run", *refusals, sep="\n  ", flush=True
        )
        failures += len(refusals)
    paths, findings, files = everything if args.all else sampled(everything), Counter(), defaultdict(set)
    for path in paths:
        for kernel in CodeObject(path.read_bytes(), str(path)).kernels.values():
            for key in (verdict(path, finding) for finding in review_kernel(kernel)):
                findings[key] += 1
                files[key].add(path)
    with_errors = set().union(*(own for key, own in files.items() if not key.startswith("warning")))
    print(f"{len(paths)} of {len(everything)} files checked, {len(with_errors)} with errors")
    for key, count in sorted(findings.items()):
        print(f"{count:6} in {len(files[key]):3} files  {key}")
    return int(failures > 0 or any(key.startswith(UNEXPLAINED) for key in findings))


if __name__ == "__main__":
    sys.exit(main())
