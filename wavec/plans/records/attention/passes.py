"""The records of attention's forward and backward."""

import math
from collections.abc import Collection
from typing import ClassVar, Self

from wavec.plans.launches import GPU_FLOATS
from wavec.plans.op import FLOATS, FP8, Call, Choices, Tensors
from wavec.plans.records.attention import gpu_backward, gpu_forward, host, samples
from wavec.plans.records.attention.registries import (
    ATTENTION_DECODE,
    ATTENTION_FORWARD,
    ATTENTION_LARGE,
    DQ,
    DQ_CONVERT,
    DQDKDV,
    ODO,
)
from wavec.plans.records.attention.shapes import DESCALES, SHARED_INPUTS, AttentionOp, AttentionOptions
from wavec.plans.views import TensorSpec
from wavec.references.traces import CAPTURED

_MOST_CHECKED_SCORES = 2**26  # a larger sample is only timed


def differentiated(options: AttentionOptions, inputs: Collection[str]) -> list[str]:
    """The inputs whose gradients the backward gives, in order."""
    captured = [name for slot, name in enumerate(CAPTURED) if options.captured_gradients >> slot & 1]
    return [*"qkv", *["sinks"] * ("sinks" in inputs), *["mask"] * options.mask_gradient, *captured]


class AttentionBackward(AttentionOp):
    """`dq, dk, dv`, then `dsinks` if there are sinks, and `dmask` with `mask_gradient`."""

    name, input_names = "attention_bwd", (*SHARED_INPUTS, "do", "out", "lse", "dlse")
    method, positional = "attention_backward", ("do", "q", "k", "v", "out", "lse", "causal")
    gpu_dtypes, registries = GPU_FLOATS, (ODO, DQDKDV, DQ_CONVERT, DQ)
    tolerance = 2.0**-6
    gpu_stages = gpu_backward.backward
    run_on_host = host.backward
    sample_input = samples.make_input

    def check(self) -> dict[str, TensorSpec]:
        self.check_shared()
        self.require(self.inputs["q"].dtype not in FP8, "the gradients of FP8 inputs are not computed")
        for name, (shape, dtype) in (("do", self.out), ("out", self.out), ("lse", self.lse)):
            self.expect(name, shape, (dtype,))
        if "dlse" in self.inputs:
            self.expect("dlse", self.lse.shape, (self.lse.dtype,))
        if self.options.mask_gradient:
            self.given("mask", FLOATS)
        specs = {name: self.given(name) for name in differentiated(self.options, self.inputs)}
        for name in specs.keys() & CAPTURED:  # the GPU adds to these atomically
            specs[name], self.leaves_gaps = specs[name]._replace(dtype=self.lse.dtype), True
        return {f"d{name}": spec for name, spec in specs.items()}

    @classmethod
    def sample(cls, chosen: Choices) -> Self:
        forward = AttentionForward.sample(chosen)
        specs = {name: spec for name, spec in forward.inputs.items() if name not in DESCALES}
        return cls(forward.options, {**specs, **forward.outputs, "do": forward.out})

    def sample_forward(self) -> "AttentionForward | None":
        specs = {name: spec for name, spec in self.inputs.items() if name in SHARED_INPUTS}
        return (
            AttentionForward(self.options, specs) if math.prod(self.scores) <= _MOST_CHECKED_SCORES else None
        )


class AttentionForward(AttentionOp):
    """`out, lse`."""

    name, input_names = "attention_fwd", (*SHARED_INPUTS, *DESCALES)
    method, positional = "attention", ("q", "k", "v", "causal")
    gpu_dtypes, registries = (*GPU_FLOATS, *FP8), (ATTENTION_FORWARD, ATTENTION_LARGE, ATTENTION_DECODE)
    autocast_inputs, unsaved = ("q", "k", "v"), ("probs",)
    gpu_stages = gpu_forward.forward
    run_on_host = host.forward
    backward: ClassVar[type[AttentionBackward]] = AttentionBackward
    sample_input = samples.make_input

    def check(self) -> dict[str, TensorSpec]:
        self.check_shared()
        for name in DESCALES:
            self.require(name not in self.inputs or self.inputs["q"].dtype in FP8, f"{name} needs FP8 inputs")
            self.expect_broadcast(name, (self.shape.batch, self.shape.kv_heads), ("float32",))
        self.tolerance = 2.0**-4 if self.inputs["q"].dtype in FP8 else 2.0**-7
        outputs = {"out": self.out, "lse": self.lse}
        if self.options.probabilities:
            outputs["probs"] = TensorSpec(self.scores, "float32")
        return outputs

    def gradients(self, saved: Tensors, upstream: Tensors, wanted: Collection[str], call: Call) -> Tensors:
        self.require(upstream.get("probs") is None, "no gradient is computed through the probabilities")
        do = saved["out"].new_zeros(self.out.shape) if upstream["out"] is None else upstream["out"]
        inputs = {**saved, "do": do, "dlse": upstream["lse"]}
        captured = sum(1 << slot for slot, name in enumerate(CAPTURED) if name in wanted)
        options = self.options._replace(mask_gradient="mask" in wanted, captured_gradients=captured)
        names = differentiated(options, self.inputs)
        return dict(zip(names, call(self.backward, options, inputs), strict=True))

    @classmethod
    def sample(cls, chosen: Choices) -> Self:
        return cls(*samples.forward_problem(chosen))
