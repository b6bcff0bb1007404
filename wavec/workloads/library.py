"""Library names. They resolve through the same plans and registries as `wavec.ops`."""

from collections.abc import Mapping
from typing import Any

from wavec.driver.library import source_program
from wavec.driver.sources import Source
from wavec.driver.specializing import KernelProgram
from wavec.driver.units import OPTION_NAMES
from wavec.errors import CompileError, Unsupported
from wavec.plans.library import LIBRARY, REGISTRIES
from wavec.plans.plan import Plan
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.runtime.arrays import Array
from wavec.usage import CompileUsageError
from wavec.workloads.cases import Case


def library_case(source: Source, defines: Mapping[str, Any], large: bool) -> Case:
    if source.path not in LIBRARY:
        raise CompileUsageError(
            f"{source.path} is neither a .py, .mlir, .s, .hsaco or .co file nor one of {', '.join(LIBRARY)}"
        )
    case = Case(source.path, defines, large)
    tunable = {column.name for registry in REGISTRIES for column in registry.tuning}
    if unknown := [
        name for name in defines if name.lower() in case.overrides.keys() - {*tunable, *OPTION_NAMES}
    ]:
        raise CompileUsageError(
            f"{source.path} has no {unknown[0]}; it takes {', '.join(case.defines.taken)}, "
            "a registry's tuning columns and the compiler's options"
        )
    return case


def kernel_stages(case: Case, target: str) -> list[KernelStage]:
    return [stage for stage in kernel_plan(case, target).stages if isinstance(stage, KernelStage)]


def kernel_plan(case: Case, target: str) -> Plan:
    """The emulator's plan is also the GPU's, and needs none to be present."""
    try:
        return case.plan("emulator", target)
    except Unsupported as refusal:
        raise CompileError(refusal.reasons.get("emulator", refusal.message)) from None


def main_program(source: Source, target: str, defines: Mapping[str, Any]) -> KernelProgram:
    stages = kernel_stages(library_case(source, defines, large=True), target)
    return stage_program(named_stage(stages, source), target)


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
