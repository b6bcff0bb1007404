"""One launch of a kernel from a file, on given arguments or on those that it declares."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wavec.driver.lists import flattened, kernel_program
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
            program.sizes = program.kernel.problem_sizes(program.sizes, self._request.large)
            named = {**program.kernel.declared_arrays("inputs", program.sizes | program.constants), **named}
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
            results = flattened(self.program.kernel.declared_arrays("reference", values), self._kernel)
            self._expected = {
                name: np.array(as_numpy(v) if is_array(v) else v) for name, v in results.items()
            }
        report, arguments = launch.run(), flattened(self.arguments, self._kernel)
        return Outcome({name: as_numpy(v) for name, v in arguments.items() if is_array(v)}, [report])

    def mismatches(self, outcome: Outcome) -> list[str] | None:
        return None if self._expected is None else self.differences(outcome, self._expected)

    def differences(self, outcome: Outcome, expected: Mapping[str, NDArray[Any]]) -> list[str]:
        least, lines = self.least_tolerance(outcome), []
        for name, right in expected.items():
            actual = outcome.arrays.get(name)
            if actual is None or actual.shape != right.shape:
                found = "is no array" if actual is None else f"has the shape {actual.shape}"
                lines.append(f"{name} {found}, but the reference has the shape {right.shape}")
            elif line := compare(name, actual, right, self._tolerance(actual, least)):
                lines.append(line)
        return lines

    def _tolerance(self, array: NDArray[Any], least: float) -> float:
        declared = self._kernel.tolerance if self._kernel else None
        if array.dtype.kind in "biu":
            return declared or 0
        usual = max(_FLOAT32_TOLERANCE, float(limits(array.dtype).eps) / 2)
        return max(usual if declared is None else declared, least)


def _program(request: "Request") -> Program:
    source = Source.parse(request.source)
    if source.kind != "python":
        block = {"block": request.block} if source.kind == "mlir" and request.block else {}
        return compile_program(request.source, request.target, {**request.defines, **block})
    return kernel_program(
        import_kernel(source), checked_target(request.target), request.defines, request.large
    )
