"""Library names. They resolve through the same plans and registries as `wavec.ops`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wavec.driver.library import source_program
from wavec.driver.sources import Source
from wavec.driver.specializing import KernelProgram
from wavec.driver.units import OPTION_NAMES
from wavec.errors import CompileError, Unsupported
from wavec.lazy import np, numpy_dtype
from wavec.plans.cases import Case
from wavec.plans.gpu.registries import REGISTRIES
from wavec.plans.library import LIBRARY, Defines
from wavec.plans.plan import Plan
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.runtime.arrays import Array
from wavec.runtime.launch import Launch, Report
from wavec.runtime.selection import current
from wavec.usage import CompileUsageError, LaunchUsageError
from wavec.workloads.compiling import checked_target
from wavec.workloads.workload import Outcome, Request, Workload


class LibraryWorkload(Workload):
    """`NAME:STAGE` narrows `launches` to one stage. A run always takes them all."""

    def __init__(self, request: Request) -> None:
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
        return _kernel_plan(self.case, self.target).launches(**self._inputs, **self._outputs)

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
            name: np.zeros(shape, numpy_dtype(dtype))
            for name, (shape, dtype) in self.case.problem.outputs.items()
        }


def library_case(source: Source, defines: Mapping[str, Any], large: bool) -> Case:
    if source.path not in LIBRARY:
        raise CompileUsageError(
            f"{source.path} is neither a .py, .mlir, .s, .hsaco or .co file nor one of {', '.join(LIBRARY)}"
        )
    given = Defines(defines, large)
    case = LIBRARY[source.path].describe(given)
    tunable = {column.name for registry in REGISTRIES for column in registry.tuning}
    if unknown := [name for name in defines if name.lower() in given.left.keys() - {*tunable, *OPTION_NAMES}]:
        raise CompileUsageError(
            f"{source.path} has no {unknown[0]}; it takes {', '.join(given.taken)}, "
            "a registry's tuning columns and the compiler's options"
        )
    return case


def kernel_stages(case: Case, target: str) -> list[KernelStage]:
    return [stage for stage in _kernel_plan(case, target).stages if isinstance(stage, KernelStage)]


def _kernel_plan(case: Case, target: str) -> Plan:
    """The emulator's plan is also the GPU's, and needs none to be present."""
    try:
        return case.plan("emulator", target)
    except Unsupported as refusal:
        raise CompileError(refusal.reasons.get("emulator", refusal.message)) from None


def main_program(source: Source, target: str, defines: Mapping[str, Any]) -> KernelProgram:
    return stage_program(
        named_stage(kernel_stages(library_case(source, defines, True), target), source), target
    )


def stage_program(stage: KernelStage, target: str) -> KernelProgram:
    """A program whose usual arguments are the stage's, in aligned buffers."""
    program = source_program(stage.kernel, target, stage.constants)
    program.usual_arguments = {
        name: Array(view.offset, view.dtype, view.shape, view.strides)
        for name, view in stage.arguments.items()
        if isinstance(view, View) and not view.by_value
    }
    return program


def named_stage(stages: list[KernelStage], source: Source) -> KernelStage:
    """By default, the one that does the bulk of the work."""
    for stage in stages:
        if stage.name == source.kernel if source.kernel else stage.main:
            return stage
    names = ", ".join(stage.name for stage in stages) or "none, since the problem is empty"
    raise CompileUsageError(f"{source.path} has no stage {source.kernel or 'to compile'}; it has {names}")
