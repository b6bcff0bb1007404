"""One launch of a kernel from a file, on given arguments or on those that it declares."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wavec.driver.declarations import declared_inputs, declared_results, problem_sizes
from wavec.driver.sources import Source, import_kernel
from wavec.driver.specializing import KernelProgram
from wavec.references.rounding import limits
from wavec.references.tolerances import compare
from wavec.runtime.arrays import as_numpy, is_array
from wavec.runtime.launch import Launch
from wavec.runtime.program import Program
from wavec.workloads.arguments import read_arguments
from wavec.workloads.base import Outcome, Workload
from wavec.workloads.compiling import checked_target, compile_program

if TYPE_CHECKING:
    from wavec.workloads.workload import Request

_FLOAT32_TOLERANCE = 2.0**-16


class KernelWorkload(Workload):
    def __init__(self, request: "Request") -> None:
        self._request = request
        self.program = _program(request)
        self.name, self.target = self.program.name, self.program.target
        self._kernel = self.program.kernel if isinstance(self.program, KernelProgram) else None
        self._expected: Mapping[str, Any] | None = None

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Those given by name replace declared ones. Any given by position replace them all."""
        program = self.program
        positional, named = read_arguments(program, self._request.arguments)
        if isinstance(program, KernelProgram) and program.kernel.inputs and not positional:
            program.sizes = problem_sizes(program.kernel, program.sizes, self._request.large)
            named = {**declared_inputs(program.kernel, program.sizes | program.constants), **named}
        return dict(zip(program.parameters, program.arrange(positional, named), strict=True))

    def launches(self) -> list[Launch]:
        request = self._request
        arguments = self.arguments.values()
        return [
            self.program.bind(*arguments, grid=request.grid, block=request.block, lds_bytes=request.lds_bytes)
        ]

    def run(self) -> Outcome:
        (launch,) = self.launches()
        if isinstance(self.program, KernelProgram) and self.program.kernel.reference:
            values = {**self.program.sizes, **self.program.constants, **self.arguments}
            results = declared_results(self.program.kernel, values)
            self._expected = {name: np.array(_host(result)) for name, result in results.items()}
        report = launch.run()
        return Outcome({name: as_numpy(v) for name, v in self.arguments.items() if is_array(v)}, [report])

    def mismatches(self, outcome: Outcome) -> list[str] | None:
        return None if self._expected is None else self.differences(outcome, self._expected)

    def differences(self, outcome: Outcome, expected: Mapping[str, NDArray[Any]]) -> list[str]:
        least = self.least_tolerance(outcome)
        found = (
            self._compare(name, outcome.arrays.get(name), right, least) for name, right in expected.items()
        )
        return [line for line in found if line]

    def _compare(
        self, name: str, actual: NDArray[Any] | None, expected: NDArray[Any], least: float
    ) -> str | None:
        if actual is None or actual.shape != expected.shape:
            found = "is no array" if actual is None else f"has the shape {actual.shape}"
            return f"{name} {found}, but the reference has the shape {expected.shape}"
        tolerance = self._kernel.tolerance if self._kernel else None
        tolerance = _usual_tolerance(actual) if tolerance is None else tolerance
        return compare(
            name, actual, expected, tolerance if actual.dtype.kind in "biu" else max(tolerance, least)
        )


def _program(request: "Request") -> Program:
    source = Source.parse(request.source)
    if source.kind != "python":
        block = {"block": request.block} if source.kind == "mlir" and request.block else {}
        return compile_program(request.source, request.target, {**request.defines, **block})
    return KernelProgram(
        import_kernel(source), checked_target(request.target), request.defines, request.large
    )


def _host(value: object) -> object:
    return as_numpy(value) if is_array(value) else value


def _usual_tolerance(array: NDArray[Any]) -> float:
    if array.dtype.kind in "biu":
        return 0
    return max(_FLOAT32_TOLERANCE, float(limits(array.dtype).eps) / 2)
