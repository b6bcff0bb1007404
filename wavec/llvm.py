"""LLVM's C API, for the assembler and the disassembler, loaded apart from the rest of the process."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_long, c_size_t, c_uint64, c_void_p
from functools import cache

from wavec.files import package_folder

TRIPLE = b"amdgcn-amd-amdhsa"
DIAGNOSTIC_HANDLER = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)

_NEW_NAMESPACE, _BIND_LAZILY, _GLOBAL_LOCALE = -1, 1, -1
_PARTS = ("TargetInfo", "Target", "TargetMC", "AsmParser", "AsmPrinter", "Disassembler")
_SIGNATURES = {  # the result, then the arguments
    "LLVMCreateDisasmCPU": (c_void_p, c_char_p, c_char_p, c_void_p, c_int, c_void_p, c_void_p),
    "LLVMDisasmInstruction": (c_size_t, c_void_p, c_char_p, c_size_t, c_size_t, c_char_p, c_size_t),
    "LLVMGetTargetFromName": (c_void_p, c_char_p),
    "LLVMCreateTargetMachine": (c_void_p, c_void_p, c_char_p, c_char_p, c_char_p, c_int, c_int, c_int),
    "LLVMTargetMachineEmitToMemoryBuffer": (c_int, c_void_p, c_void_p, c_int, c_void_p, POINTER(c_void_p)),
    "LLVMContextCreate": (c_void_p,),
    "LLVMContextDispose": (None, c_void_p),
    "LLVMContextSetDiagnosticHandler": (None, c_void_p, DIAGNOSTIC_HANDLER, c_void_p),
    "LLVMGetDiagInfoDescription": (c_char_p, c_void_p),
    "LLVMGetDiagInfoSeverity": (c_int, c_void_p),
    "LLVMModuleCreateWithNameInContext": (c_void_p, c_char_p, c_void_p),
    "LLVMSetTarget": (None, c_void_p, c_char_p),
    "LLVMSetModuleInlineAsm2": (None, c_void_p, c_char_p, c_size_t),
    "LLVMAddModuleFlag": (None, c_void_p, c_int, c_char_p, c_size_t, c_void_p),
    "LLVMInt32TypeInContext": (c_void_p, c_void_p),
    "LLVMConstInt": (c_void_p, c_void_p, c_uint64, c_int),
    "LLVMValueAsMetadata": (c_void_p, c_void_p),
    "LLVMGetBufferStart": (c_void_p, c_void_p),
    "LLVMGetBufferSize": (c_size_t, c_void_p),
    "LLVMDisposeMemoryBuffer": (None, c_void_p),
    "uselocale": (c_void_p, c_void_p),
}
_lock = threading.Lock()


@contextmanager
def library() -> Iterator[ctypes.CDLL]:
    """The library, for one thread at a time."""
    with _lock:
        llvm = _load()
        # Its namespace has a C library of its own, whose character tables no new thread sets up.
        llvm.uselocale(_GLOBAL_LOCALE)
        yield llvm


@cache
def _load() -> ctypes.CDLL:
    """In a linker namespace of its own: a HIP runtime's LLVM would bind to its unique symbols, and crash.

    The package's own bindings would load it plainly, and take longer to import than a small launch.
    """
    path, linker = f"{package_folder('rocm.llvm')}/librocmllvm.so", ctypes.CDLL("libdl.so.2")
    linker.dlmopen.restype, linker.dlmopen.argtypes = c_void_p, (c_long, c_char_p, c_int)
    linker.dlerror.restype = c_char_p
    if not (handle := linker.dlmopen(_NEW_NAMESPACE, path.encode(), _BIND_LAZILY)):
        raise OSError(linker.dlerror().decode())
    llvm = ctypes.CDLL(path, handle=handle)
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(llvm, name)
        function.restype, function.argtypes = result, arguments
    for part in _PARTS:
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    return llvm
