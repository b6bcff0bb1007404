"""A unit is one thing to compile: a kernel with all that its code depends on."""

import dataclasses
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

from wavec.driver import cache
from wavec.errors import CompileError
from wavec.literals import parse_assignments
from wavec.options import Options
from wavec.runtime.binary import Binary
from wavec.runtime.codeobject import CodeObject
from wavec.signature import TensorClass

if TYPE_CHECKING:
    from wavec.lang.kernel import Kernel

OPTION_NAMES = tuple(field.name for field in dataclasses.fields(Options))

Classes = Mapping[str, TensorClass | None]


def split_options(defines: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The compiler's options among `defines`, on top of those in `$WAVEC_OPTIONS`, and the rest."""
    chosen: dict[str, Any] = parse_assignments(os.environ.get("WAVEC_OPTIONS", ""))
    chosen |= {name: value for name, value in defines.items() if name in OPTION_NAMES}
    for name, value in chosen.items():
        if name not in OPTION_NAMES:
            raise CompileError(f"WAVEC_OPTIONS sets {name}, but the options are {', '.join(OPTION_NAMES)}")
        if isinstance(getattr(Options, name), bool):
            if value not in (False, True):
                raise CompileError(f"the option {name} must be true or false, not {value!r}")
            chosen[name] = bool(value)
        elif value is not None:
            if isinstance(value, Integral) and abs(int(value)) >> 31:
                raise CompileError(f"the option {name} is far out of range")
            if not (isinstance(value, Integral) and int(value) > 0):
                raise CompileError(f"the option {name} must be a positive whole number, not {value!r}")
            chosen[name] = int(value)
    return Options(**chosen), {name: value for name, value in defines.items() if name not in OPTION_NAMES}


@dataclass(frozen=True)
class Unit(ABC):
    kernel_name: str | None
    target: str
    options: Options

    @abstractmethod
    def module(self) -> Any:
        """A new MLIR module."""

    @abstractmethod
    def description(self) -> object:
        """Plain data that changes whenever `module` would. Without any, the module itself is the key."""

    def binary(self) -> Binary:
        description = self.description()
        if description is not None and (binary := self._cached(description)):
            return binary
        from wavec import pipeline

        start = time.perf_counter()
        with pipeline.compiling():
            module = self.module()
            # A hit would skip whatever changes the kernel's Python makes to what it reads.
            if description is None or description != self.description():
                description = module.operation.get_asm(enable_debug_info=True)
                if binary := self._cached(description):
                    return binary
            binary = self._compile(module, start)
        cache.write(self._key(description), binary)
        return binary

    def text(self, form: str) -> str:
        """The unit at one stage of the pipeline: "tile", "layouts", "mlir" or "machine"."""
        from wavec import pipeline

        return pipeline.emit_text(self.module(), form, self.kernel_name, self.target, self.options)

    def _compile(self, module: Any, start: float) -> Binary:
        from wavec import pipeline

        compiled = pipeline.compile_module(module, self.kernel_name, self.target, self.options)
        stats = {**compiled.stats, "seconds": time.perf_counter() - start}
        return Binary(CodeObject(compiled.hsaco, f"<{compiled.name}>").kernel(), compiled.asm, stats)

    def _key(self, description: object) -> str:
        return cache.key_for((self.kernel_name, self.target, self.options, description))

    def _cached(self, description: object) -> Binary | None:
        return None if self.options.print_after_all else cache.read(self._key(description))


@dataclass(frozen=True)
class KernelUnit(Unit):
    kernel: "Kernel"
    constants: Mapping[str, Any]
    classes: Classes
    overlap: bool = False

    def module(self) -> Any:
        from wavec.lang.module import build_module

        return build_module(
            self.kernel, self.constants, self.classes, self.overlap, self.target, self.options
        )

    def description(self) -> object:
        fingerprint = self.kernel.fingerprint(self.constants)
        return fingerprint and (fingerprint, dict(self.classes), self.overlap)
