"""Turns assembly into a code object, with the LLVM assembler and linker that the `ziglang` wheel holds."""

import re
import subprocess
from pathlib import Path

import ziglang

from wavec.errors import CompileError, Location

_ZIG = Path(ziglang.__file__).with_name("zig")


def assemble(text: str, target_name: str, filename: str = "<assembly>") -> bytes:
    """The same text gives the same bytes anywhere. `filename` is for errors only."""
    assembler = [
        "clang",
        "-target",
        "amdgcn-amd-amdhsa",
        f"-mcpu={target_name}",
        "-x",
        "assembler",
        "-fdebug-compilation-dir=.",
        "-c",
        "-",
    ]
    relocatable = _run(assembler, text.encode(), filename)
    return _run(["ld.lld", "-shared", "--no-undefined", "--threads=1", "/dev/stdin"], relocatable, filename)


def _run(command: list[str], data: bytes, filename: str) -> bytes:
    result = subprocess.run([_ZIG, *command, "-o", "-"], input=data, capture_output=True)
    if result.returncode == 0:
        return result.stdout
    messages = result.stderr.decode(errors="replace").strip()
    if first := re.search(r"<stdin>:(\d+):(\d+): error: (.*)\n(.*)", messages):
        line, column, message, statement = first.groups()
        raise CompileError(f"{message}: {statement.strip()}", Location(filename, int(line), int(column)))
    raise CompileError(f"{command[0]} failed on {filename}: {messages}")
