"""Plans, and the rules that choose their back end."""

import logging
from collections.abc import Mapping
from typing import Any

from wavec.driver.units import OPTION_NAMES
from wavec.errors import Unsupported
from wavec.plans.binding import Binding, bind_stage, check_buffers, view_of
from wavec.plans.buffers import Tensor
from wavec.plans.launches import Request
from wavec.plans.nodes import Dataflow
from wavec.plans.op import HOST_PACKAGES
from wavec.plans.stages import KernelStage, Stage
from wavec.plans.views import WORKSPACE, View, Workspace
from wavec.runtime.arrays import Array, describe, needs_derivative
from wavec.runtime.hip import devices
from wavec.runtime.launch import Launch
from wavec.runtime.repeats import Repeats
from wavec.runtime.selection import Selection, default_target
from wavec.targets import DEFAULT_TARGET, TARGET_NAMES, Topology

DEFAULT_ORDER = ("hip", "cpu")

_log = logging.getLogger("wavec")


class Plan:
    """The stages that compute a graph on one back end. Kernels are compiled when they first run."""

    def __init__(
        self, dataflow: Dataflow, selection: Selection, overrides: Mapping[str, Any], topology: Topology
    ) -> None:
        assert selection.backend and selection.target
        self.dataflow, self.selection, self.overrides = dataflow, selection, overrides
        self.backend, self.target = selection.backend, selection.target
        self.topology = topology
        self.skipped: Mapping[str, str] = {}  # why each back end that was tried first did not apply
        self.outputs = {name: value.spec for name, value in dataflow.outputs.items()}
        self._compiled, self.workspace_bytes = self._lay_out()
        # A stage with an empty grid is only compiled, for a later problem that will need it.
        self.stages = [each for each in self._compiled if not isinstance(each, KernelStage) or all(each.grid)]
        self._repeats: Repeats[Binding] = Repeats(limit=64)

    def __str__(self) -> str:
        place = f"{self.backend} ({self.target})" if self.backend not in HOST_PACKAGES else self.backend
        skipped = [f"not {name}: {reason}" for name, reason in self.skipped.items()]
        lines = [*map(str, self.stages), *skipped]
        return "\n  ".join([f"plan on {place}, with a workspace of {self.workspace_bytes:,} bytes", *lines])

    def run(self, /, **buffers: Tensor) -> dict[str, Tensor]:
        """Compute the outputs from the inputs, all by name. Outputs and `workspace` may be given too."""
        names, given = tuple(buffers), list(buffers.values())
        if followed := [name for name in names if needs_derivative(buffers[name])]:
            raise Unsupported(
                f"{followed[0]} needs a gradient, but autograd does not see a plan: "
                "use wavec.ops, or detach it, or run under torch.no_grad()"
            )
        binding, addresses = self._repeats.find(names, given)
        if binding is None:
            binding = self.bind(buffers)
            addresses = self._repeats.remember(names, given, binding, binding.written)
        binding.mark_written(given)
        new = iter(binding.run(addresses))
        return {name: buffers[name] if name in buffers else next(new) for name in self.outputs}

    def bind(self, buffers: Mapping[str, Tensor]) -> Binding:
        """Check buffers and compile for them. The result runs on any others of the same layouts."""
        plan = self._for_buffers(buffers)
        return Binding(plan.dataflow, plan._compiled, plan.workspace_bytes, self.selection, buffers)

    def launches(self, /, **buffers: Tensor) -> list[tuple[KernelStage, Launch]]:
        """Each kernel, compiled and ready to run on these buffers. With none, the addresses are made up."""
        plan, arrays = self, {}
        if buffers:
            plan = self._for_buffers(buffers)
            everything = self.bind(buffers).complete(list(buffers.values()))
            arrays = {
                name: each if type(each) is int else describe(each) for name, each in everything.items()
            }
        else:
            for index, name in enumerate([*self.dataflow.inputs, *self.outputs, WORKSPACE], 1):
                by_value = name in self.dataflow.inputs and self.dataflow.inputs[name].by_value
                arrays[name] = 0 if by_value else Array(index << 44, "uint8", (), ())
        kernels = [stage for stage in plan.stages if isinstance(stage, KernelStage)]
        return [(stage, bind_stage(stage, self.target, arrays)) for stage in kernels]

    def _for_buffers(self, buffers: Mapping[str, Tensor]) -> "Plan":
        """This plan, or the same one laid out for these buffers' strides."""
        check_buffers(self.dataflow, self.backend, buffers)
        inputs = {name: view_of(name, buffers[name]) for name in self.dataflow.inputs}
        if inputs == self.dataflow.inputs:
            return self
        return Plan(self.dataflow._replace(inputs=inputs), self.selection, self.overrides, self.topology)

    def _lay_out(self) -> tuple[list[Stage], int]:
        workspace, buffers, stages = Workspace(), dict(self.dataflow.inputs), list[Stage]()
        returned = {value.buffer: name for name, value in self.dataflow.outputs.items()}
        for op, values in self.dataflow.applications:
            for name, spec in op.outputs.items():
                buffer = values[name].buffer
                output = returned.get(buffer)
                buffers[buffer] = View.contiguous(output, spec) if output else workspace.allocate(*spec)
            tensors = op.arrange({name: value.view(buffers) for name, value in values.items()})
            stages += op.stages(
                self.backend, Request(tensors, workspace, self.target, self.overrides, self.topology)
            )
        tunable = [name for stage in stages if isinstance(stage, KernelStage) for name in stage.candidates]
        unknown = self.overrides.keys() - {*tunable, *OPTION_NAMES}
        if unknown and self.backend not in HOST_PACKAGES:
            raise Unsupported(f"{min(unknown)} is no compiler option, nor one of {', '.join(tunable)}")
        return stages, workspace.bytes


def choose_plan(
    dataflow: Dataflow, selection: Selection, device: int | None = None, overrides: Mapping[str, Any] = {}
) -> Plan:
    """A plan on the back end that was named, or else on the first that applies.

    `device` is the GPU that the tensors are on, if they are on one. Nothing falls back after this point.
    """
    reasons: dict[str, str] = {}
    for backend in [selection.backend] if selection.backend else DEFAULT_ORDER:
        try:
            target, topology = _target(backend, selection.target, device)
            plan = Plan(dataflow, selection._replace(backend=backend, target=target), overrides, topology)
        except Unsupported as refusal:
            reasons[backend] = str(refusal)
        else:
            plan.skipped = reasons
            _log.debug("%s", plan)
            return plan
    ops = ", ".join(dict.fromkeys(op.name for op, _ in dataflow.applications))
    raise Unsupported(f"no back end can compute {ops}", reasons)


def _target(backend: str, wanted: str | None, device: int | None) -> tuple[str, Topology]:
    if backend != "hip":
        if device is not None:
            raise Unsupported(f"the tensors are on GPU {device}, and this back end works in host memory")
        target = wanted or (default_target() if backend == "emulator" else DEFAULT_TARGET)
        return target, Topology.of(target)
    if reason := devices.missing():
        raise Unsupported(reason)
    gpu = devices.device(devices.matching(wanted) if wanted and device is None else device)
    if (found := gpu.target) not in TARGET_NAMES or wanted not in (None, found):
        raise Unsupported(f"the GPU is a {found}, not a {wanted or ' or '.join(TARGET_NAMES)}")
    return found, Topology.of(found, gpu.compute_units)
