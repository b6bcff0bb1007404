"""Code objects and assembly from any compiler."""

import os
import re

from wavec.driver.sources import Source, read_bytes, read_text
from wavec.errors import LaunchError, Location
from wavec.runtime.binary import Binary
from wavec.runtime.codeobject import CodeObject
from wavec.runtime.program import FixedProgram, Program
from wavec.runtime.selection import default_target, plain_name
from wavec.targets import TARGET_NAMES
from wavec.usage import LaunchUsageError

_TARGET_DIRECTIVE = re.compile(r'^[ \t]*\.amdgcn_target\s+"[^"]*?(gfx[^"]*)"', re.MULTILINE)


def load(
    source: str | os.PathLike[str] | bytes, kernel: str | None = None, target: str | None = None
) -> Program:
    """Loads a `.hsaco`, `.co` or `.s` file, or the bytes of a code object.

    `kernel` picks one of several, as `FILE:KERNEL` does. `target` is for assembly that names none.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        code_object, text = CodeObject(bytes(source)), None
    else:
        parsed = Source.parse(source)
        code_object, text = read_code_object(parsed, target)
        kernel = kernel or parsed.kernel
    if target and plain_name(target) != code_object.target:
        raise LaunchError(f"compiled for {code_object.target}, not {target}", Location(code_object.name, 1))
    return FixedProgram(Binary(code_object.kernel(kernel), text))


def read_code_object(source: Source, target: str | None) -> tuple[CodeObject, str | None]:
    """Also gives the text of an assembly file."""
    if source.kind != "assembly":
        return CodeObject(read_bytes(source.path, LaunchUsageError), source.path), None
    text = read_text(source.path, LaunchUsageError)
    return assembled(text, source.path, target), text


def assembled(text: str, path: str, target: str | None) -> CodeObject:
    from wavec.emitters.link import assemble_file

    named = _TARGET_DIRECTIVE.search(text)
    if named and plain_name(named[1]) not in TARGET_NAMES:
        location = Location(path, text.count("\n", 0, named.start()) + 1)
        raise LaunchError(f"written for {named[1]}, not {', '.join(TARGET_NAMES)}", location)
    return CodeObject(assemble_file(text, named[1] if named else target or default_target(), path), path)
