"""Programs of the library's kernels: from a bundle if it has them, else from the compiler."""

from collections.abc import Mapping
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from wavec.driver import bundle
from wavec.driver.units import split_options
from wavec.runtime.binary import Binary
from wavec.runtime.parameters import accepts, forbidden_overlaps
from wavec.runtime.program import Program

if TYPE_CHECKING:
    from wavec.driver.specializing import KernelProgram

_programs: dict[object, Program] = {}


def library_program(kernel: str, target: str, constants: Mapping[str, Any]) -> Program:
    """`kernel` is "module:function". `constants` may hold compiler options too."""
    options, rest = split_options(constants)
    chosen, name = bundle.chosen(), bundle.entry_key(kernel, target, rest, options)
    key = chosen, name, options
    if key not in _programs:
        if chosen and name in chosen.entries:
            _programs[key] = _BundledProgram(chosen, chosen.entries[name], kernel, target, constants)
        else:
            _programs[key] = source_program(kernel, target, constants)
    return _programs[key]


def source_program(kernel: str, target: str, constants: Mapping[str, Any]) -> "KernelProgram":
    from wavec.driver.specializing import KernelProgram

    module, _, function = kernel.partition(":")
    return KernelProgram(getattr(import_module(module), function), target, constants)


class _BundledProgram(Program):
    """Arguments of a class that the bundle lacks go to the compiler."""

    def __init__(
        self, home: bundle.Bundle, entry: bundle.Entry, kernel: str, target: str, constants: Mapping[str, Any]
    ) -> None:
        super().__init__(kernel.partition(":")[2], target)
        self.parameters = tuple(entry.parameters)
        self.defaults = entry.defaults
        self._binaries = [home.binary(name) for name in entry.files]
        self._from_source = cache(partial(source_program, kernel, target, constants))

    @property
    def binary(self) -> Binary:
        return self._binaries[0]

    def binary_for(self, arguments: Mapping[str, object]) -> Binary:
        for binary in self._binaries:
            if accepts(binary.parameters, arguments) and not any(
                forbidden_overlaps(binary.parameters, arguments)
            ):
                return binary
        return self._from_source().binary_for(arguments)
