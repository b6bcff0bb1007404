"""Turns assembly into a code object. The same text gives the same bytes anywhere."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import msgpack

from wavec.emitters.assembler import relocatable
from wavec.errors import CompileError, Location
from wavec.files import package_folder

TIME_LIMIT = 30  # seconds
MEMORY_LIMIT = 1 << 30

_SET_PARENT_DEATH_SIGNAL = 1


def assemble(text: str, target_id: str, filename: str = "<assembly>") -> bytes:
    """For text that is known to end, such as the compiler's. `filename` is for errors only."""
    return _link(relocatable(text.encode(), target_id, filename), filename)


def assemble_file(text: str, target_id: str, filename: str) -> bytes:
    """For anyone's text, whose macros may never end or may crash LLVM: a process with limits assembles it."""
    command = [sys.executable, "-P", "-m", __name__, target_id, str(os.getpid())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])}
    result = msgpack.unpackb(_run("assembler", command, text.encode(), filename, environment))
    if isinstance(result, bytes):
        return _link(result, filename)
    message, (_, *place) = result
    raise CompileError(message, Location(filename, *place))


def _link(elf: bytes, filename: str) -> bytes:
    lld = f"{package_folder('iree.compiler')}/_mlir_libs/iree-lld"
    options = ["-flavor", "gnu", "-shared", "--no-undefined", "--threads=1", "/dev/stdin", "-o", "-"]
    return _run("linker", [lld, *options], elf, filename)


def _run(
    tool: str, command: list[str], data: bytes, filename: str, environment: dict[str, str] | None = None
) -> bytes:
    try:
        result = subprocess.run(command, input=data, capture_output=True, timeout=TIME_LIMIT, env=environment)
    except subprocess.TimeoutExpired:
        raise CompileError(f"the {tool} did not end within {TIME_LIMIT} s", Location(filename, 1)) from None
    if result.returncode:
        complaint = result.stderr.decode(errors="replace").strip().partition("\n")[0] or "it crashed"
        if "bad_alloc" in complaint or "out of memory" in complaint:
            complaint = f"the text needs over {MEMORY_LIMIT >> 20} MiB"
        raise CompileError(f"the {tool} failed: {complaint.rpartition('error: ')[2]}", Location(filename, 1))
    return result.stdout


def _serve(target_id: str, parent: str) -> None:
    """The child of `assemble_file`, which dies with its parent."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != int(parent):
        return
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # where `.print` writes
    try:
        result = msgpack.packb(relocatable(sys.stdin.buffer.read(), target_id, ""))
    except CompileError as error:
        result = msgpack.packb([error.message, error.location])
    with answer:
        answer.write(result)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
