"""`wavec.compile`."""

import os
from collections.abc import Mapping
from typing import Any

from wavec.driver.lists import kernel_program
from wavec.driver.loading import load
from wavec.driver.mlir_files import MlirUnit
from wavec.driver.sources import Source, import_kernel, read_text
from wavec.driver.specializing import KernelProgram
from wavec.driver.units import OPTION_NAMES, Unit, split_options
from wavec.errors import Location
from wavec.lang.kernel import Kernel
from wavec.runtime.program import Program
from wavec.runtime.selection import default_target, plain_name
from wavec.targets import TARGET_NAMES
from wavec.usage import CompileUsageError

Compilable = Kernel | str | os.PathLike[str]


def compile(source: Compilable, /, target: str | None = None, **constants: Any) -> Program:
    """Compiles a DSL kernel, `file.py[:kernel]`, `file.mlir[:kernel]` or a library kernel's name.

    The keywords are the kernel's constants, its problem sizes and the compiler's options. A DSL kernel
    compiles again for each new class of tensors; one that leaves their types open waits for a launch.
    """
    return compile_program(source, target, constants)


def compile_program(source: Compilable, target: str | None, defines: Mapping[str, Any]) -> Program:
    if not isinstance(source, Kernel) and (parsed := Source.parse(source)).is_compiled:
        _refuse_constants(parsed, defines, "compiled code takes no constants or options")
        return load(source, target=target)
    found = _open(source, checked_target(target), defines)
    if isinstance(found, MlirUnit):
        return found.program()
    if found.usual_classes is not None:
        found.compile_usual()
    return found


def open_unit(source: Compilable, target: str | None, defines: Mapping[str, Any]) -> Unit:
    """What `compile` would compile."""
    found = _open(source, checked_target(target), defines)
    return found if isinstance(found, MlirUnit) else found.usual_unit()


def checked_target(target: str | None) -> str:
    if target is not None and plain_name(target) not in TARGET_NAMES:
        raise CompileUsageError(f"the target is {target!r}, but must be one of {', '.join(TARGET_NAMES)}")
    return plain_name(target) if target else default_target()


def _open(source: Compilable, target: str, defines: Mapping[str, Any]) -> KernelProgram | MlirUnit:
    if isinstance(source, Kernel):
        return kernel_program(source, target, defines)
    parsed = Source.parse(source)
    if parsed.kind == "python":
        return kernel_program(import_kernel(parsed), target, defines)
    if parsed.kind == "library":
        from wavec.workloads.library import main_program

        return main_program(parsed, target, defines)
    if parsed.is_compiled:
        raise CompileUsageError("this file is compiled already", Location(parsed.path, 1))
    options, constants = split_options(defines)
    block = constants.pop("block", None)
    _refuse_constants(
        parsed, constants, f"MLIR has no constants, and the options are block, {', '.join(OPTION_NAMES)}"
    )
    return MlirUnit(parsed.kernel, target, options, read_text(parsed.path), parsed.path).with_block(block)


def _refuse_constants(source: Source, constants: Mapping[str, Any], reason: str) -> None:
    if constants:
        raise CompileUsageError(f"cannot set {', '.join(constants)}: {reason}", Location(source.path, 1))
