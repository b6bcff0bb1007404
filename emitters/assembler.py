"""LLVM's assembler. Its C API has none, so the text goes in as the inline assembly of an empty module."""

import ctypes
import re
import struct
from functools import cache

from wavec import llvm
from wavec.errors import CompileError, Location

_VERSION = re.compile(rb"^[ \t]*\.amdhsa_code_object_version\s+([456])\b", re.MULTILINE)
_VERSION_FLAG, _DEFAULT_VERSION = b"amdhsa_code_object_version", 6
# This LLVM takes an argument named `n` or `y` for a Boolean, quoted or not, and then rejects the metadata.
_BOOLEAN_NAME = re.compile(
    rb"""\.name["']?:[ \t]+(?=["']?(?i:y|n|yes|no|on|off|true|false)["']?[ \t]*[,}\n])"""
)
_DIAGNOSTIC = re.compile(r"<inline asm>:(\d+):(\d+): (.*)\n(.*)")
_ERROR, _OBJECT_FILE, _NO_OPTIMIZATION, _POSITION_INDEPENDENT, _DEFAULT_CODE_MODEL = 0, 1, 0, 2, 0

_SECTION_TABLE = struct.Struct("<40xQ10xHH")  # in the ELF header: offset, entry size, entries
_SECTION = struct.Struct("<4xIQ8xQQ")  # type, flags, offset, size
_NOTE = struct.Struct("<III")  # sizes of the owner and the contents, type
_NOTE_SECTION, _EXECUTABLE, _METADATA_NOTE = 7, 4, 32
_END_OF_CODE = "the text ends here.."


def relocatable(text: bytes, target_id: str, filename: str) -> bytes:
    """An ELF object file. `target_id` may have features, as `gfx942:xnack-` does."""
    errors: list[str] = []
    with llvm.library() as api:

        def note_diagnostic(diagnostic: int, _: int) -> None:
            if api.LLVMGetDiagInfoSeverity(diagnostic) == _ERROR:
                errors.append(api.LLVMGetDiagInfoDescription(diagnostic).decode(errors="replace"))

        context, handler = api.LLVMContextCreate(), llvm.DIAGNOSTIC_HANDLER(note_diagnostic)
        api.LLVMContextSetDiagnosticHandler(context, handler, None)
        buffer = ctypes.c_void_p()
        api.LLVMTargetMachineEmitToMemoryBuffer(
            _target_machine(api, target_id), _module(api, context, text), _OBJECT_FILE, None, buffer
        )
        elf = ctypes.string_at(api.LLVMGetBufferStart(buffer), api.LLVMGetBufferSize(buffer))
        api.LLVMDisposeMemoryBuffer(buffer)
        api.LLVMContextDispose(context)
    if not errors:
        return _without_modules_additions(bytearray(elf))
    if placed := _DIAGNOSTIC.search(errors[0]):
        line, column, message, statement = placed.groups()
        raise CompileError(f"{message}: {statement.strip()}", Location(filename, int(line), int(column)))
    message = re.sub(r"^<instantiation>:\d+:\d+: (.*)\n(.*)", r"\1, in a macro: \2", errors[0])
    raise CompileError(message.partition("\n")[0].removeprefix("<unknown>:0: "), Location(filename, 1))


@cache
def _target_machine(api: ctypes.CDLL, target_id: str) -> int:
    processor, *features = target_id.split(":")
    switches = ",".join(feature[-1:] + feature[:-1] for feature in features)
    machine: int = api.LLVMCreateTargetMachine(
        api.LLVMGetTargetFromName(b"amdgcn"),
        llvm.TRIPLE,
        processor.encode(),
        switches.encode(),
        _NO_OPTIMIZATION,
        _POSITION_INDEPENDENT,
        _DEFAULT_CODE_MODEL,
    )
    return machine


def _module(api: ctypes.CDLL, context: int, text: bytes) -> int:
    module: int = api.LLVMModuleCreateWithNameInContext(b"", context)
    api.LLVMSetTarget(module, llvm.TRIPLE)
    text = _BOOLEAN_NAME.sub(rb"\g<0>!str ", text) + f'\n.text\n.ascii "{_END_OF_CODE}"\n'.encode()
    api.LLVMSetModuleInlineAsm2(module, text, len(text))
    # The module's version overrides the directive's in the ELF header.
    version = int(stated[1]) if (stated := _VERSION.search(text)) else _DEFAULT_VERSION
    flag = api.LLVMValueAsMetadata(api.LLVMConstInt(api.LLVMInt32TypeInContext(context), 100 * version, 0))
    api.LLVMAddModuleFlag(module, _ERROR, _VERSION_FLAG, len(_VERSION_FLAG), flag)
    return module


def _without_modules_additions(elf: bytearray) -> bytes:
    """The empty module pads the code, and adds a metadata note with no kernels that would mislead HIP."""
    table, entry_size, entries = _SECTION_TABLE.unpack_from(elf)
    for header in range(table, table + entries * entry_size, entry_size):
        kind, flags, start, size = _SECTION.unpack_from(elf, header)
        end = -1
        if kind == _NOTE_SECTION:
            end = _last_metadata_note(elf, start, start + size)
        elif flags & _EXECUTABLE:
            end = elf.rfind(_END_OF_CODE.encode(), start, start + size)
        if end >= 0:
            struct.pack_into("<Q", elf, header + _SECTION.size - 8, end - start)
    return bytes(elf)


def _last_metadata_note(elf: bytearray, position: int, end: int) -> int:
    last = -1
    while position + _NOTE.size <= end:
        owner_size, contents_size, kind = _NOTE.unpack_from(elf, position)
        last = position if kind == _METADATA_NOTE else -1
        position += _NOTE.size + (owner_size + 3 & -4) + (contents_size + 3 & -4)
    return last
