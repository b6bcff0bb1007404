"""`flex_attention`: attention's two passes, with traced mods and a block mask among their inputs."""

from collections.abc import Mapping

from wavec.plans.launches import GPU_FLOATS
from wavec.plans.records.attention.passes import AttentionBackward, AttentionForward
from wavec.plans.records.attention.shapes import FLEX_INPUTS


class FlexBackward(AttentionBackward):
    """`dq, dk, dv`, then `dsinks` if there are sinks, and the gradients of the `captured_gradients`."""

    name, input_names = "flex_attention_bwd", (*FLEX_INPUTS, "do", "out", "lse", "dlse")
    method, registries = "flex_attention_backward", ()

    def axes(self) -> Mapping[str, str]:
        return {}


class FlexForward(AttentionForward):
    """`out, lse`."""

    name, input_names = "flex_attention_fwd", FLEX_INPUTS
    method, registries, gpu_dtypes = "flex_attention", (), GPU_FLOATS
    backward = FlexBackward

    def axes(self) -> Mapping[str, str]:
        """The mods see the numbers of the batch and the head, so no part of the problem stands alone."""
        return {}
