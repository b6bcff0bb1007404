"""Kernels in `.mlir` files. One that states no block size is compiled for each that its caller gives."""

from dataclasses import dataclass, replace
from typing import Any

from wavec.driver.units import Unit
from wavec.errors import LaunchError, Location
from wavec.runtime.binary import Binary
from wavec.runtime.codeobject import Triple
from wavec.runtime.geometry import Dimensions, as_triple
from wavec.runtime.launch import Launch, Report
from wavec.runtime.program import FixedProgram, Program
from wavec.usage import CompileUsageError, UnknownBlockSize


@dataclass(frozen=True)
class MlirUnit(Unit):
    source: str
    filename: str
    block: Triple | None = None

    def module(self) -> Any:
        from wavec import pipeline

        return pipeline.parse_mlir(self.source, self.filename, self.block)

    def description(self) -> object:
        return self.source, self.filename, self.block

    def with_block(self, block: Dimensions | None) -> "MlirUnit":
        try:
            return self if block is None else replace(self, block=as_triple(block, "block"))
        except LaunchError as error:
            raise CompileUsageError(error.message, Location(self.filename, 1)) from None

    def program(self) -> Program:
        try:
            return FixedProgram(self.binary())
        except UnknownBlockSize:
            return _AnyBlockProgram(self)


class _AnyBlockProgram(Program):
    def __init__(self, unit: MlirUnit) -> None:
        super().__init__(unit.kernel_name or unit.filename, unit.target)
        self._unit = unit
        self._programs: dict[Triple | None, Program] = {}

    @property
    def binary(self) -> Binary:
        """That of the first launch's block size."""
        return (next(iter(self._programs.values()), None) or self._for_block(None)).binary

    def launch(self, /, *args: Any, block: Dimensions | None = None, **named: Any) -> Report:
        return self._for_block(block).launch(*args, **named)

    def bind(self, /, *args: Any, block: Dimensions | None = None, **named: Any) -> Launch:
        return self._for_block(block).bind(*args, **named)

    def _for_block(self, block: Dimensions | None) -> Program:
        unit = self._unit.with_block(block)
        if unit.block not in self._programs:
            self._programs[unit.block] = FixedProgram(unit.binary())
        return self._programs[unit.block]
