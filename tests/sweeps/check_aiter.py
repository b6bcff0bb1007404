"""Checks all of AITER's attention and FP4 binaries, and explains each finding.

`python -m tests.sweeps.check_aiter [--strict]`. Without `--strict`, it fails on a finding it cannot explain.
"""

import sys
from collections import Counter

from benchmarks.peers.aiter_files import binaries
from wavec.driver.loading import read_code_object
from wavec.emulator.static import check_kernel

UNEXPLAINED = "UNEXPLAINED"


def explain(path, finding):
    is_forward = "gfx942/fmha_v3_fwd" in path.as_posix()
    if is_forward and finding.kind == "wait" and finding.cause.opcode == "buffer_load_dword":
        return "on a path that cannot be taken: the loop's exit and the epilogue's buffer go by one parity"
    return UNEXPLAINED


def main():
    strict, paths = "--strict" in sys.argv, sorted(binaries().glob("*/f[m4][hg]*/**/*.co"))
    findings, files = Counter(), {}
    for path in paths:
        for kernel in read_code_object(path).kernels.values():
            for finding in check_kernel(kernel, strict=strict):
                pair = f"{finding.kind}: {finding.cause.opcode}, then {finding.instruction.opcode}"
                key = pair if strict else f"{pair}: {explain(path, finding)}"
                findings[key] += 1
                files.setdefault(key, set()).add(path)
    print(f"{len(paths)} files, {len(set().union(*files.values()))} with findings")
    for key, count in sorted(findings.items()):
        print(f"{count:6} in {len(files[key]):3} files  {key}")
    return int(any(key.endswith(UNEXPLAINED) for key in findings))


if __name__ == "__main__":
    sys.exit(main())
