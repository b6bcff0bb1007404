"""Turns machine code into instructions, through LLVM's disassembler."""

import ctypes
import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from wavec import llvm
from wavec.emulator import effects
from wavec.emulator import instruction as ids
from wavec.emulator.instruction import Instruction, Modifier, Operand

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

_PAIRS = {"vcc": ids.VCC, "exec": ids.EXEC, "flat_scratch": ids.FLAT_SCRATCH, "xnack_mask": 104}
_NAMED = {
    "off": Operand("off"),
    "m0": Operand("s", ids.M0),
    "src_scc": Operand("s", ids.SCC),
    "src_vccz": Operand("s", ids.VCCZ),
    "src_execz": Operand("s", ids.EXECZ),
    "src_shared_base": Operand("s", ids.SHARED_BASE),
    "src_shared_limit": Operand("s", ids.SHARED_LIMIT),
    "src_private_base": Operand("s", ids.PRIVATE_BASE),
    "src_private_limit": Operand("s", ids.PRIVATE_LIMIT),
    **{name: Operand("s", first, 2) for name, first in _PAIRS.items()},
    **{f"{name}_lo": Operand("s", first) for name, first in _PAIRS.items()},
    **{f"{name}_hi": Operand("s", first + 1) for name, first in _PAIRS.items()},
}
_FIRST_TRAP_REGISTER = 108
SDWA_SELECTS = ("BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1", "DWORD")
_SYMBOLS = {
    **{name: code for code, name in enumerate(SDWA_SELECTS)},
    **{name: code for code, name in enumerate(("UNUSED_PAD", "UNUSED_SEXT", "UNUSED_PRESERVE"))},
}
_REGISTER = re.compile(r"(s|v|a|ttmp)(?:(\d+)|\[(\d+):(\d+)\])")
_WRAPPED = re.compile(r"(neg|abs|sext|lit)\((.*)\)")
_WRAPPER_FIELD = {"neg": "negate", "abs": "absolute", "sext": "sign_extend", "lit": "literal"}
_SYMBOLIC_IMMEDIATE = re.compile(r"(hwreg|sendmsg|gpr_idx|swizzle)\(.*\)")
_MODIFIER = re.compile(r"([a-z_0-9]+)(?::(.+)|\((\d+)\))?")
_ENCODING = re.compile(r"_(e32|e64|dpp|sdwa)$")
_WINDOW = 24  # bytes: more than any instruction
_VOP3, _MUBUF, _MTBUF = 0x34, 0x38, 0x3A
_READ_LANE = 0x142, 0x289  # with the comparisons, the VOP3 opcodes whose result is scalar
_SDWA, _LITERAL = 0xF9, 0xFF


def decode_kernel(kernel: "Kernel") -> tuple[Instruction, ...]:
    return decode(kernel.code, kernel.entry, kernel.target)


@lru_cache(maxsize=64)
def decode(code: bytes, address: int, target: str) -> tuple[Instruction, ...]:
    """Decodes `code`, which is loaded at `address`. A word that is no instruction gets the opcode `.long`."""
    with llvm.library() as api:
        listing = _disassemble(api, code, target)
    index_at = {offset: index for index, (offset, _, _) in enumerate(listing)}
    program = []
    for index, (offset, size, text) in enumerate(listing):
        immediate = int.from_bytes(code[offset : offset + 2], "little", signed=True)
        form = _parse(text, immediate & 0xFFFF)
        branches = form.opcode.startswith(("s_branch", "s_cbranch", "s_call"))
        goal = index_at.get(offset + size + 4 * immediate) if branches else None
        program.append(Instruction(index, address + offset, size, *form[3:-1], goal))
    return tuple(program)


@cache
def _context(api: ctypes.CDLL, target: str) -> int:
    return int(api.LLVMCreateDisasmCPU(llvm.TRIPLE, target.encode(), None, 0, None, None))


def _crashes_llvm(window: bytes) -> bool:
    """Whether the bytes have a literal where none may stand, or a selector that SDWA reserves."""
    encoding, opcode = window[3] >> 2, (window[3] << 8 | window[2]) & 0x3FF
    if encoding in (_MUBUF, _MTBUF):
        return window[7] == _LITERAL
    if encoding == _VOP3:
        sources = int.from_bytes(window[4:8], "little")
        scalars = [window[0]] if opcode < 0x100 or opcode in _READ_LANE else []
        return _LITERAL in (*scalars, *(sources >> shift & 0x1FF for shift in (0, 9, 18)))
    if (window[1] & 1) << 8 | window[0] != _SDWA or window[3] >= 0x80:
        return False
    is_comparison = window[3] >> 1 == 0x3E
    bad_result = not is_comparison and (window[5] & 7 == 7 or window[5] >> 3 & 3 == 3)
    return bad_result or window[6] & 7 == 7 or window[7] & 7 == 7


def _disassemble(api: ctypes.CDLL, code: bytes, target: str) -> list[tuple[int, int, str]]:
    """The offset, size and text of each instruction."""
    disassemble_one, context = api.LLVMDisasmInstruction, _context(api, target)
    text, padded = ctypes.create_string_buffer(512), code + bytes(_WINDOW)  # a cut-off literal crashes it too
    listing, offset = [], 0
    while offset < len(code):
        window, size = padded[offset : offset + _WINDOW], 0
        if not _crashes_llvm(window):
            size = disassemble_one(context, window, _WINDOW, offset, text, len(text))
        line = text.value.decode().strip()
        # The comments are on operands that are not allowed.
        if not 0 < size <= len(code) - offset or "/*" in line or ";" in line:
            line = f".long {int.from_bytes(window[:4], 'little'):#x}"
        listing.append((offset, size or 4, line))
        offset += size or 4
    return listing


@lru_cache(maxsize=1 << 16)
def _parse(text: str, immediate: int) -> Instruction:
    """The parts of an instruction that do not depend on its place. `immediate` is its low 16 bits."""
    mnemonic, *words = _SYMBOLIC_IMMEDIATE.sub(str(immediate), text).replace(", ", " ").split()
    opcode = _ENCODING.sub("", mnemonic)
    operands: list[Operand] = []
    modifiers: dict[str, Modifier] = {}
    for word in words:
        if (operand := _operand(word)) is not None:
            operands.append(operand)
        elif match := _MODIFIER.fullmatch(word):
            modifiers[match[1]] = _modifier_value(match[2] or match[3] or "1")
        else:
            modifiers[word] = 1
    if mnemonic.endswith(("_dpp", "_sdwa")):
        modifiers[mnemonic.rpartition("_")[2]] = 1
    if "op_sel" in modifiers and not re.match(r"v_(pk_|dot|mfma|\w+_mix)", opcode):
        # The text leaves out the bits of absent sources. We keep all four: the last is the result's.
        modifiers["op_sel"] = tuple(immediate >> bit & 1 for bit in range(11, 15))
    if "_load_lds_" in opcode:
        modifiers["lds"] = 1
    results = min(effects.result_count(opcode, modifiers), len(operands))
    reads, writes = effects.registers(opcode, operands, modifiers, results)
    unit, size = effects.unit_of(opcode), effects.access_bytes(opcode)
    return Instruction(0, 0, 0, text, opcode, unit, tuple(operands), modifiers, results, reads, writes, size)


def _modifier_value(text: str) -> Modifier:
    if re.fullmatch(r"\[[\d,]+\]", text):
        return tuple(map(int, text[1:-1].split(",")))
    return int(text, 0) if re.fullmatch(r"-?\d\w*", text) else _SYMBOLS.get(text, -1)


@lru_cache(maxsize=1 << 14)
def _operand(word: str) -> Operand | None:
    if word in _NAMED:
        return _NAMED[word]
    if match := _REGISTER.fullmatch(word):
        first = int(match[2] or match[3])
        count = int(match[4]) - first + 1 if match[4] else 1
        if match[1] == "ttmp":
            return Operand("s", _FIRST_TRAP_REGISTER + first, count)
        return Operand("s" if match[1] == "s" else "v" if match[1] == "v" else "a", first, count)
    if re.fullmatch(r"-?(\d+|0x[0-9a-f]+)", word):
        return Operand("const", int(word, 0), literal="x" in word)
    if re.fullmatch(r"-?\d+\.\d+", word):
        return Operand("const", real=float(word))
    if match := _WRAPPED.fullmatch(word):
        inner, field = match[2], _WRAPPER_FIELD[match[1]]
    elif word.startswith("-"):
        inner, field = word[1:], "negate"
    elif word.startswith("|"):
        inner, field = word[1:-1], "absolute"
    else:
        return None
    operand = _operand(inner)
    return operand and operand._replace(**{field: True})  # type: ignore[arg-type]
