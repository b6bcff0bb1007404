"""Parses MLIR and runs passes under its pass manager, with every failure a `CompileError`."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from wavec.dialect.build import attribute, gpu_functions, is_kernel
from wavec.dialect.mlir import ir, new_context, passmanager, source_location
from wavec.dialect.verify import verify as verify_tile_ops
from wavec.errors import CompileError, Location
from wavec.machine.targets import Target

Pass = Callable[[ir.Operation, Target], None] | str  # a string is an upstream pipeline
_UNNAMED = "-"  # what the parser calls its input
_MAX_BRACKETS = 512  # open at once; the parser recurses, and would overflow its stack
_BRACKETS = re.compile(r'"(?:\\.|[^"\\\n])*"|//.*|->|[<>]=|([({\[<])|([)}\]>])')


@contextmanager
def _diagnostics(filename: str | None = None) -> Iterator[None]:
    """With a `filename`, the diagnostics are the parser's, which knows its input by no name."""
    try:
        yield
    except ir.MLIRError as error:
        if not error.error_diagnostics:
            raise CompileError(error.message) from None
        first = error.error_diagnostics[0]
        location = source_location(ir.Location.from_attr(first.location.attr))
        if filename and (location is None or location.file == _UNNAMED):
            location = location._replace(file=filename) if location else Location(filename, 1)
        raise CompileError(first.message, location) from None


def _check_nesting(text: str, filename: str) -> None:
    depth = 0
    for match in _BRACKETS.finditer(text):
        if match.lastindex:
            depth += 1 if match.lastindex == 1 else -1
            if depth > _MAX_BRACKETS:
                location = Location(filename, text.count("\n", 0, match.start()) + 1)
                raise CompileError(f"brackets are nested more than {_MAX_BRACKETS} deep", location)


def parse(text: str, filename: str) -> ir.Module:
    _check_nesting(text, filename)
    # The parser takes no name for a text, so the locations are renamed in print and read again.
    with new_context(), _diagnostics(filename):
        printed = ir.Module.parse(text).operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
        name = ir.StringAttr.get(os.fsencode(filename).decode(errors="replace"))
        return ir.Module.parse(printed.replace(f'"{_UNNAMED}":', f"{name}:"))


def print_module(module: ir.Module, locations: bool) -> str:
    return str(module.operation.get_asm(enable_debug_info=locations, use_local_scope=locations))


def run(module: ir.Module, passes: Sequence[tuple[str, Pass]], target: Target, verify: bool = False) -> None:
    """MLIR's verifier runs at the end, and with `verify` after every pass, as does that of tile ops."""
    raised: list[BaseException] = []

    def guarded(function: Callable[[ir.Operation, Target], None]) -> Callable[[ir.Operation, Any], None]:
        def run_pass(operation: ir.Operation, this_pass: Any) -> None:
            try:
                function(operation, target)
                if verify:
                    verify_tile_ops(operation)
            except BaseException as error:  # it cannot unwind through the pass manager
                raised.append(error)
                this_pass.signal_pass_failure()

        return run_pass

    with module.context, module.operation.location:
        manager = passmanager.PassManager("builtin.module")
        manager.enable_verifier(verify)
        for name, body in passes:
            if isinstance(body, str):
                manager.add(body)
            else:
                manager.add(guarded(body), name)
        try:
            with _diagnostics():
                manager.run(module.operation)
                module.operation.verify()
        except CompileError:
            if not raised:
                raise
    if raised:
        raise raised[0]


def find_kernel(module: ir.Module, name: str | None) -> ir.Operation:
    kernels = {attribute(op, "sym_name"): op for op in gpu_functions(module.operation) if is_kernel(op)}
    if name in kernels:
        return kernels[name]
    if name is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if not kernels:
        problem = "there is no `gpu.func` marked `kernel`"
    elif name is None:
        problem = f"name one of its kernels, as FILE:KERNEL: {', '.join(kernels)}"
    else:
        problem = f"there is no kernel {name!r}, only {', '.join(kernels)}"
    location = source_location(module.operation.location)
    raise CompileError(problem, location and location._replace(line=max(location.line, 1), column=1))
