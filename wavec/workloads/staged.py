"""The launches of a library op, on sample inputs."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from wavec.driver.sources import Source
from wavec.lazy import np, numpy_dtype
from wavec.plans.stages import KernelStage
from wavec.runtime.launch import Launch, Report
from wavec.runtime.selection import current
from wavec.usage import LaunchUsageError
from wavec.workloads.base import Outcome, Workload
from wavec.workloads.compiling import checked_target
from wavec.workloads.library import kernel_plan, kernel_stages, library_case, named_stage

if TYPE_CHECKING:
    from wavec.workloads.workload import Request


class LibraryWorkload(Workload):
    """`NAME:STAGE` narrows `launches` to one stage. A run always takes them all."""

    def __init__(self, request: "Request") -> None:
        source = Source.parse(request.source)
        self.name, self.target = source.path, checked_target(request.target)
        self.case = library_case(source, request.defines, request.large)
        self._stage = source.kernel and named_stage(kernel_stages(self.case, self.target), source).name
        if request.arguments or request.grid or request.block or request.lds_bytes:
            raise LaunchUsageError(f"{self.name} makes its own arguments and grid: set its sizes with -D")

    def launches(self) -> list[Launch]:
        return [launch for stage, launch in self.stages if self._stage in (None, stage.name)]

    @cached_property
    def stages(self) -> list[tuple[KernelStage, Launch]]:
        return kernel_plan(self.case, self.target).launches(**self._inputs, **self._outputs)

    def run(self) -> Outcome:
        backend = current().backend
        if backend in ("cpu", "reference"):
            self.case.plan(backend, self.target).run(**self._inputs, **self._outputs)
            reports = [Report(backend)]
        else:
            reports = [launch.run() for _, launch in self.stages]
        arrays = {name: value for name, value in self._inputs.items() if isinstance(value, np.ndarray)}
        return Outcome(arrays | self._outputs, reports)

    def mismatches(self, outcome: Outcome) -> list[str]:
        return self.case.mismatches(self._inputs, outcome.arrays, self.least_tolerance(outcome))

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        return self.case.inputs()

    @cached_property
    def _outputs(self) -> dict[str, Any]:
        return {
            name: np.zeros(shape, numpy_dtype(dtype)) for name, (shape, dtype) in self.case.op.outputs.items()
        }
