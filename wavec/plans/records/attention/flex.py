"""`flex_attention`: attention's two passes, with traced mods and a block mask among their inputs."""

from collections.abc import Mapping
from typing import Any, ClassVar

from wavec.plans.launches import GPU_FLOATS
from wavec.plans.records.attention.passes import AttentionBackward, AttentionForward
from wavec.plans.records.attention.shapes import FLEX_INPUTS, KEY_LISTS, QUERY_LISTS, AttentionOp
from wavec.references.traces import CAPTURED


class FlexBackward(AttentionBackward):
    """`dq, dk, dv`, then `dsinks` if there are sinks, and the gradients of the `captured_gradients`."""

    name, input_names = "flex_attention_bwd", (*FLEX_INPUTS, "do", "out", "lse", "dlse")
    method = "flex_attention_backward"
    registries: ClassVar[Any] = ()

    def axes(self) -> Mapping[str, str]:
        return _axes(self, super().axes())


class FlexForward(AttentionForward):
    """`out, lse`."""

    name, input_names = "flex_attention_fwd", FLEX_INPUTS
    method, backward = "flex_attention", FlexBackward
    registries: ClassVar[Any] = ()
    gpu_dtypes: ClassVar[Any] = GPU_FLOATS

    def axes(self) -> Mapping[str, str]:
        return _axes(self, super().axes())


def _axes(op: AttentionOp, plain: Mapping[str, str]) -> Mapping[str, str]:
    """A part numbers its batches and heads from 0, so an axis stays whole if a mod reads that number."""
    named = {**plain, **{f"{prefix}{name}": "" for name in CAPTURED for prefix in ("", "d")}}
    named |= {name: "bh.." if name.endswith("indices") else "bh." for name in (*KEY_LISTS, *QUERY_LISTS)}
    words = f"{op.options.score_mod} {op.options.mask_mod}".split()
    whole = {ord(position[0]): "." for position in ("batch", "head") if position in words}
    return {name: letters.translate(whole) for name, letters in named.items()}
