"""Assembly text for an allocated function, in LLVM's syntax."""

import os
import re
from itertools import chain, repeat

from wavec.emitters.far_branches import relay_far_branches
from wavec.emitters.metadata import descriptor, metadata
from wavec.errors import CompileError, Location
from wavec.machine.ir import Bank, Block, Function, Instruction
from wavec.machine.printer import operand_texts
from wavec.machine.registers import register_name

_SPELLINGS = {
    "lds_barrier": "s_barrier",
    "barrier": "s_barrier",
    "fence": "",
    "async_mark": "",
    "async_wait": "",
}
_OPPOSITES = {
    "s_cbranch_scc0": "s_cbranch_scc1",
    "s_cbranch_scc1": "s_cbranch_scc0",
    "s_cbranch_execz": "s_cbranch_execnz",
    "s_cbranch_execnz": "s_cbranch_execz",
}
_END_PADDING = [".p2alignl 6, 0xbf800000", ".fill 256, 4, 0xbf800000"]  # s_nop, for the prefetcher to read


def _quoted(text: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], os.fsencode(text))
    return f'"{escaped.decode()}"'


def _statement(instruction: Instruction) -> str:
    opcode = instruction.opcode
    if opcode.name in _SPELLINGS:
        return _SPELLINGS[opcode.name]
    defs, uses = operand_texts(instruction, register_name)
    for index in sorted(instruction.tied_uses(), reverse=True) if opcode.ties else ():
        del uses[index]
    text = f"{opcode.mnemonic or opcode.name} {', '.join(defs + uses)} {instruction.modifiers}"
    return text.replace("  ", " ").rstrip()


def _branches(block: Block, following: Block | None, labels: dict[Block, str]) -> list[str]:
    name = block.instructions[-1].opcode.name
    if not block.edges:
        return [name]
    taken, otherwise = block.edges[0].target, block.edges[-1].target
    if taken is following and len(block.edges) == 2:
        name, taken, otherwise = _OPPOSITES[name], otherwise, taken
    statements = [f"{name} {labels[taken]}"] if len(block.edges) == 2 else []
    return statements if otherwise is following else [*statements, f"s_branch {labels[otherwise]}"]


def emit_assembly(function: Function, used: dict[Bank, int]) -> tuple[str, int]:
    """Returns the text, and how many instructions it has."""
    name = function.name
    if not re.fullmatch(r"[^\W\d][\w.$]*", name):
        raise CompileError(
            f"{name!r} cannot be a kernel's name: use letters, digits and _", function.location
        )
    symbol = name if name.isascii() else f'"{name}"'
    labels = {block: f".Lblock{index}" for index, block in enumerate(function.blocks)}
    files: dict[str, int] = {}
    code: list[str] = []
    location: Location | None = None
    for block, following in zip(function.blocks, [*function.blocks[1:], None], strict=True):
        code.append(f"{labels[block]}:")
        *body, last = block.instructions
        ending = zip(repeat(last), _branches(block, following, labels))
        for instruction, statement in chain(zip(body, map(_statement, body), strict=True), ending):
            if statement:
                if instruction.location and instruction.location != location:
                    location = instruction.location
                    number = files.setdefault(location.file, len(files) + 1)
                    code.append(f"  .loc {number} {location.line} {location.column}")
                code.append(f"  {statement}")
    code = relay_far_branches(code)
    count = sum(not line.startswith(("  .", ".")) for line in code)
    lines = [
        f'.amdgcn_target "amdgcn-amd-amdhsa--{function.target.name}"',
        ".amdhsa_code_object_version 5",
        *(f".file {number} {_quoted(file)}" for file, number in files.items()),
        ".text",
        f".globl {symbol}",
        f".protected {symbol}",
        f".type {symbol},@function",
        ".p2align 8",
        f"{symbol}:",
        *code,
        ".Lend:",
        f".size {symbol}, .Lend-{symbol}",
        *_END_PADDING,
        *descriptor(function, used, symbol),
        *metadata(function, used),
    ]
    return "\n".join(lines) + "\n", count
