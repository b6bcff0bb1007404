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
        """Plain data that changes whenever `module` would."""

    def key(self) -> str:
        return cache.key_for((self.kernel_name, self.target, self.options, self.description()))

    def binary(self) -> Binary:
        key = self.key()
        binary = None if self.options.print_after_all else cache.read(key)
        if binary is None:
            binary = self._compile()
            cache.write(key, binary)
        return binary

    def text(self, form: str) -> str:
        """The unit at one stage of the pipeline: "tile", "layouts", "mlir" or "machine"."""
        from wavec import pipeline

        return pipeline.emit_text(self.module(), form, self.kernel_name, self.target, self.options)

    def _compile(self) -> Binary:
        from wavec import pipeline

        start = time.perf_counter()
        with pipeline.compiling():
            compiled = pipeline.compile_module(self.module(), self.kernel_name, self.target, self.options)
        stats = {**compiled.stats, "seconds": time.perf_counter() - start}
        return Binary(CodeObject(compiled.hsaco, f"<{compiled.name}>").kernel(), compiled.asm, stats)


@dataclass(frozen=True)
class MlirUnit(Unit):
    source: str
    filename: str

    def module(self) -> Any:
        from wavec import pipeline

        return pipeline.parse_mlir(self.source, self.filename)

    def description(self) -> object:
        return self.source, self.filename


@dataclass(frozen=True)
class KernelUnit(Unit):
    kernel: "Kernel"
    constants: Mapping[str, Any]
    classes: Classes
    overlap: bool = False

    def module(self) -> Any:
        return self.kernel.build(self.constants, self.classes, self.overlap, self.target, self.options)

    def description(self) -> object:
        return self.kernel.fingerprint(self.constants), dict(self.classes), self.overlap
