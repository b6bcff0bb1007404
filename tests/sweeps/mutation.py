"""Takes each wait, s_nop and barrier out of working kernels in turn: `python -m tests.sweeps.mutation`.

A removal that the default checks miss counts as harmful unless something other than those checks clears it.
The order is shuffled, so Ctrl-C gives the result of a fair sample.
"""

import copy
import random
import struct
import sys
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import wavec
from benchmarks.library_cases import Wavec
from benchmarks.peers.aiter_cases import Aiter
from benchmarks.peers.aiter_files import binaries
from benchmarks.peers.triton_cases import Triton
from benchmarks.problems import Attention, Gemm, RmsNorm
from tests.sweeps.replay import conflicts
from wavec.emulator.decode import decode_kernel
from wavec.emulator.launch import launch
from wavec.emulator.settings import KernelWarning, Settings
from wavec.emulator.static import check_kernel, review_kernel

FIRST = (0, 0, 0)
FORWARD = replace(Attention().small(), heads=1)
BACKWARD = replace(FORWARD, backward=True, tokens=256)
GEMM = Gemm(256, 256, 2048)
CAUGHT = "caught by a run"
CAUGHT_STATICALLY = "caught only by wavec check"
WARNED = "caught as a warning: AITER's kernels do the same"
STRICT = "harmless: only LLVM waits there, and so only strict mode asks for it"
MISSED = "MISSED"


def subjects():
    for peer in Wavec, Triton:
        for target, problems in {
            "gfx90a": (FORWARD, RmsNorm().small()),
            "gfx942": (FORWARD, RmsNorm(backward=True).small()),
            "gfx950": (FORWARD, BACKWARD, GEMM),
        }.items():
            yield from ((peer(target), problem) for problem in problems)
    yield from ((Aiter(target, binaries()), FORWARD) for target in ("gfx942", "gfx950"))
    yield Aiter("gfx950", binaries()), replace(GEMM, preshuffled=True)


def without(kernel, removed):
    """The kernel less one instruction of 4 bytes, with its branches adjusted."""
    code, program = bytearray(kernel.code), decode_kernel(kernel)
    for line in program:
        if line.target is not None:
            start, goal = (
                each.address - 4 * (each.index > removed.index) for each in (line, program[line.target])
            )
            struct.pack_into("<h", code, line.address - kernel.entry, (goal - start - 4) // 4)
    offset = removed.address - kernel.entry
    del code[offset : offset + 4]
    mutant = copy.copy(kernel)
    mutant.code = bytes(code)
    return mutant


def needless_nop(code, nop):
    """Where LLVM puts an s_nop that is no wait state of the manuals."""
    before, after = code[nop.index - 1], code[nop.index + 1]
    if before.unit in ("vmem", "smem") and (before.unit == after.unit or after.opcode == "s_branch"):
        return "harmless: the s_nop splits a clause, which matters only when page faults are replayed"
    if before.opcode.startswith("v_pk_") and before.writes & (after.reads | after.writes):
        return "harmless: the s_nop follows a packed op, which LLVM mistakes for a partial write"
    if "dpp" in after.modifiers:
        written = before.writes | code[nop.index - 2].writes
        if written & (after.reads | after.writes) and written.isdisjoint(after.operands[after.results].ids):
            return "harmless: the s_nop precedes a DPP op, all of whose operands LLVM counts as moved"
        if before.opcode == "s_waitcnt" and code[nop.index - 2].unit == "lds":
            return "harmless: the s_nop precedes a DPP op whose source comes from LDS, not from the VALU"
    return None


class Study:
    def __init__(self, bound):
        self.bound, self.kernel, self.code = bound, bound.kernel, decode_kernel(bound.kernel)
        report = self.run(self.kernel, trace=True)
        traces, self.run_warnings = report.traces[FIRST], len(report.warnings)
        self.executed = sorted({int(index) for trace in traces for index in trace.instructions})
        self.conflicts = conflicts(self.code, traces)
        findings = review_kernel(self.kernel)
        self.findings, self.errors = len(findings), sum(not finding.pattern for finding in findings)
        self.is_strict = not self.faults(self.kernel, strict=True)

    def run(self, kernel, **settings):
        bound, settings = self.bound, Settings(workgroups=(FIRST,), **settings)
        return launch(
            kernel, bound.kernarg(), bound.regions(), bound.grid, bound.block, bound.lds_bytes, settings
        )

    def faults(self, kernel, **settings):
        try:
            self.run(kernel, **settings)
        except wavec.KernelFault:
            return True
        return False

    def verdict(self, line):
        mutant = without(self.kernel, line)
        try:
            run_warnings = len(self.run(mutant).warnings)
        except wavec.KernelFault:
            return CAUGHT
        findings = review_kernel(mutant)
        if sum(not finding.pattern for finding in findings) > self.errors:
            return CAUGHT_STATICALLY
        if run_warnings > self.run_warnings or len(findings) > self.findings:
            return WARNED
        if self.is_strict and (self.faults(mutant, strict=True) or check_kernel(mutant, strict=True)):
            return STRICT
        if line.opcode == "s_nop":
            return needless_nop(self.code, line) or MISSED
        traces = self.run(mutant, trace=True, checks=False).traces[FIRST]
        if conflicts(decode_kernel(mutant), traces) <= self.conflicts:
            return "harmless: a replay of the trace finds no new conflict"
        return MISSED


def removals():
    for peer, case in [(peer, peer(problem, problem.example()[0])) for peer, problem in subjects()]:
        # AITER's s_nops are placed by hand, so nothing says which of them are needed.
        opcodes = {"s_waitcnt", "s_barrier"} | (set() if isinstance(peer, Aiter) else {"s_nop"})
        case.prepare()
        for bound in case.launches:
            study = Study(bound)
            print(type(peer).__name__, peer.target, bound.kernel.name, file=sys.stderr, flush=True)
            yield from (
                (study, study.code[index]) for index in study.executed if study.code[index].opcode in opcodes
            )
            bound.run()  # the next stage needs this one's results


def main():
    warnings.simplefilter("ignore", KernelWarning)
    verdicts, waiting = Counter(), list(removals())
    random.Random(0).shuffle(waiting)
    with suppress(KeyboardInterrupt):
        for study, line in waiting:
            verdict = study.verdict(line)
            verdicts[verdict, line.opcode] += 1
            if verdict == MISSED:
                context = study.code[line.index - 2 : line.index + 3]
                print(study.kernel.name, *(each.text for each in context), sep=" | ", flush=True)
    print(f"{verdicts.total()} of {len(waiting)} removals tried")
    for (verdict, opcode), count in sorted(verdicts.items()):
        print(f"{count:5} {opcode:10} {verdict}")
    caught, missed = (
        sum(count for (verdict, _), count in verdicts.items() if verdict in kinds)
        for kinds in ((CAUGHT, CAUGHT_STATICALLY, WARNED), (MISSED,))
    )
    print(f"{caught} of {caught + missed} harmful removals caught ({caught / (caught + missed):.1%})")
    return int(caught < 0.99 * (caught + missed))


if __name__ == "__main__":
    sys.exit(main())
