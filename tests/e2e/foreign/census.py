"""Finds the opcodes in a set of binaries that the emulator cannot run."""

import copy
from collections import defaultdict

from wavec.emulator.decode import decode
from wavec.emulator.executable import Executable, Variant
from wavec.runtime.codeobject import CodeObject

_LONGEST = 4  # dwords of an instruction


def _add_specimens(kernel, lengths, specimens):
    """An instruction's first dword fixes its opcode and its length, so only new ones are decoded."""
    code, place = kernel.code, 0
    dwords = memoryview(code).cast("I").tolist()
    while place < len(dwords):
        if dwords[place] not in lengths:
            line = decode(code[4 * place : 4 * (place + _LONGEST)], 0, kernel.target)[0]
            lengths[dwords[place]] = line.size // 4
            specimens.setdefault((line.opcode, *line.modifiers), code[4 * place :][: line.size])
        place += lengths[dwords[place]]


def census(paths):
    """For each target, the opcodes that the binaries have, and why any of their instructions cannot run."""
    lengths, specimens, hosts = defaultdict(dict), defaultdict(dict), {}
    for path in paths:
        for kernel in CodeObject(path.read_bytes(), str(path)).kernels.values():
            _add_specimens(kernel, lengths[kernel.target], specimens[kernel.target])
            hosts[kernel.target] = kernel
    return {
        target: ({key[0] for key in found}, _refusals(hosts[target], found))
        for target, found in specimens.items()
    }


def _refusals(host, specimens):
    """Translates them as the code of a kernel that allocates every register."""
    kernel, descriptor = copy.copy(host), bytearray(host.descriptor)
    descriptor[44], descriptor[48:50] = 63, b"\xff\x03"
    kernel.code, kernel.descriptor = b"".join(specimens.values()), bytes(descriptor)
    refusals = Executable(kernel, Variant(False, False, False, None, frozenset())).refusals
    return sorted(f"{text}: {refusal}" for text, refusal in refusals.items() if refusal.kind != "jump")
