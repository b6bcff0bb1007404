"""Linear attention and its helpers, from `fla-core`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.peers.triton_users import references
from benchmarks.peers.triton_users.workload import TOKENS, WIDTHS, Call, normal, workload

_HEAD = 128
_SHORT = {"batch": 1, "tokens": 150, "heads": 2}
_PREFILL = {"tokens": TOKENS, "heads": (16, 32)}


def _entry(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"fla.{module}"), name)


def _recurrence(
    name: str, shape: tuple[int, int, int], *, delta: bool = False, gates: tuple[int, ...] = ()
) -> Call:
    q, k = (F.normalize(normal(*shape, _HEAD), dim=-1) for _ in range(2))
    log_decay = F.logsigmoid(normal(*shape, *gates, dtype=torch.float32)) / 16
    inputs = [q, k, normal(*shape, _HEAD), log_decay, *[normal(*shape).sigmoid()] * delta]
    function = _entry(f"ops.{name}")

    def run(q: Any, k: Any, v: Any, g: Any, *beta: Any) -> Any:
        return function(q, k, v, g=g, scale=1.0, **({"beta": beta[0]} if delta else {}))[0]

    return Call(inputs, run, references.linear_recurrence)


def _work(mmas: int) -> Callable[..., tuple[int, int]]:
    """Of a recurrence that reads q, k and v, and takes so many MMAs with its state."""
    return lambda batch, tokens, heads: (
        2 * mmas * batch * tokens * heads * _HEAD**2,
        8 * batch * tokens * heads * _HEAD,
    )


@workload(_SHORT, _PREFILL, gradients=5, work=_work(3))
def gated_delta_rule(batch: int, tokens: int, heads: int) -> Call:
    return _recurrence("gated_delta_rule.chunk_gated_delta_rule", (batch, tokens, heads), delta=True)


@workload(
    {"batch": 2, "tokens": 9, "heads": 2},
    {"batch": (16, 32), "tokens": (16, 48), "heads": (16, 32)},
    work=_work(3),
)
def gated_delta_rule_recurrent(batch: int, tokens: int, heads: int) -> Call:
    return _recurrence(
        "gated_delta_rule.fused_recurrent_gated_delta_rule", (batch, tokens, heads), delta=True
    )


@workload(_SHORT)
def gated_linear_attention(batch: int, tokens: int, heads: int) -> Call:
    return _recurrence("gla.chunk_gla", (batch, tokens, heads), gates=(_HEAD,))


@workload(_SHORT, _PREFILL, gradients=4, work=_work(2))
def simple_gla(batch: int, tokens: int, heads: int) -> Call:
    return _recurrence("simple_gla.chunk_simple_gla", (batch, tokens, heads))


@workload(
    {"tokens": 150, "width": 96},
    {"tokens": TOKENS, "width": WIDTHS},
    gradients=2,
    work=lambda tokens, width: (0, 4 * tokens * width),
)
def causal_conv1d(tokens: int, width: int) -> Call:
    def reference(x: Any, weight: Any) -> Any:
        return F.silu(F.conv1d(F.pad(x.mT, (3, 0)), weight[:, None], groups=width)).mT

    convolve = _entry("modules.causal_conv1d.causal_conv1d")
    inputs = [normal(1, tokens, width), normal(width, 4)]
    return Call(inputs, lambda x, weight: convolve(x, weight, activation="silu")[0], reference)


@workload({"rows": 150}, {"rows": (65536, 131072)}, gradients=1, work=lambda rows: (0, 4 * rows * _HEAD))
def l2_norm(rows: int) -> Call:
    return Call([normal(rows, _HEAD)], _entry("modules.norm.l2norm.l2norm"), lambda x: F.normalize(x, dim=-1))


@workload({"rows": 150}, gradients=3)
def gated_rms_norm(rows: int) -> Call:
    normalize = _entry("modules.norm.fused_norm_gate.rms_norm_gated")
    return Call(
        [normal(rows, _HEAD), normal(rows, _HEAD), normal(_HEAD)],
        lambda x, gate, weight: normalize(x, gate, weight, None, eps=1e-6),
        lambda x, gate, weight: references.rms_norm(x, weight) * F.silu(gate),
    )


@workload(
    _SHORT, _PREFILL | {"batch": (4, 8)}, work=lambda batch, tokens, heads: (0, 256 * batch * tokens * heads)
)
def cumsum(batch: int, tokens: int, heads: int) -> Call:
    inputs = [normal(batch, tokens, heads, 32, dtype=torch.float32)]
    return Call(inputs, _entry("ops.utils.cumsum.chunk_global_cumsum"), lambda x: x.cumsum(1))
