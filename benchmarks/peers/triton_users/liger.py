"""Training kernels of `liger-kernel`."""

from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.peers.triton_users import references
from benchmarks.peers.triton_users.workload import (
    TOKENS,
    VOCABULARIES,
    WIDTHS,
    Call,
    integers,
    normal,
    workload,
)

_SMALL, _ROWS = {"rows": 37, "width": 1000}, {"rows": TOKENS, "width": WIDTHS}


def _entry(name: str, *rest: Any, **options: Any) -> Any:
    function = getattr(import_module("liger_kernel.transformers.functional"), f"liger_{name}")
    return lambda *inputs: function(*inputs, *rest, **options)


@workload(_SMALL, _ROWS, gradients=2, work=lambda rows, width: (0, 4 * rows * width))
def rms_norm(rows: int, width: int) -> Call:
    return Call([normal(rows, width), normal(width)], _entry("rms_norm", 1e-6), references.rms_norm)


@workload(_SMALL, _ROWS, gradients=3, work=lambda rows, width: (0, 8 * rows * width))
def add_rms_norm(rows: int, width: int) -> Call:
    inputs = [normal(rows, width), normal(rows, width), normal(width)]
    return Call(
        inputs, _entry("fused_add_rms_norm", 1e-6), lambda x, r, w: (references.rms_norm(x + r, w), x + r)
    )


@workload(_SMALL, _ROWS, gradients=3, work=lambda rows, width: (0, 4 * rows * width))
def layer_norm(rows: int, width: int) -> Call:
    inputs = [normal(rows, width), normal(width), normal(width)]
    return Call(inputs, _entry("layer_norm", 1e-6), references.layer_norm)


@workload(
    {"batch": 3, "channels": 16, "width": 200},
    {"batch": (32, 64, 128), "channels": (128, 256), "width": (784, 1024)},
    gradients=3,
    work=lambda batch, channels, width: (0, 8 * batch * channels * width),
)
def group_norm(batch: int, channels: int, width: int) -> Call:
    inputs = [
        normal(*shape, dtype=torch.float32) for shape in ((batch, channels, width), [channels], [channels])
    ]
    return Call(
        inputs, _entry("group_norm", channels, 4, 1e-6), lambda x, w, b: F.group_norm(x, 4, w, b, 1e-6)
    )


@workload(
    _SMALL,
    {"rows": TOKENS, "width": (11008, 14336, 18944)},
    gradients=2,
    work=lambda rows, width: (0, 6 * rows * width),
)
def swiglu(rows: int, width: int) -> Call:
    return Call([normal(rows, width), normal(rows, width)], _entry("swiglu"), lambda a, b: F.silu(a) * b)


@workload(_SMALL, gradients=2)
def geglu(rows: int, width: int) -> Call:
    inputs = [normal(rows, width), normal(rows, width)]
    return Call(inputs, _entry("geglu"), lambda a, b: F.gelu(a, approximate="tanh") * b)


@workload(_SMALL, _ROWS, gradients=1, work=lambda rows, width: (0, 4 * rows * width))
def softmax(rows: int, width: int) -> Call:
    return Call([normal(rows, width)], _entry("softmax"), lambda x: x.softmax(-1))


@workload(_SMALL, gradients=4)
def dynamic_tanh(rows: int, width: int) -> Call:
    inputs = [normal(*shape, dtype=torch.float32) for shape in ((rows, width), [1], [width], [width])]
    return Call(inputs, _entry("dyt"), lambda x, alpha, gamma, beta: gamma * (alpha * x).tanh() + beta)


@workload(
    {"tokens": 21, "heads": 8},
    {"tokens": TOKENS, "heads": (32, 64)},
    gradients=2,
    work=lambda tokens, heads: (0, 128 * tokens * (4 * (heads + 8) + 2)),
)
def rope(tokens: int, heads: int) -> Call:
    def reference(q: Any, k: Any, cos: Any, sin: Any) -> Any:
        return [references.rotate(x, cos[..., :64], sin[..., :64]) for x in (q, k)]

    q, k = (normal(1, tokens, count, 128).transpose(1, 2) for count in (heads, 8))
    angles = normal(1, tokens, 64).repeat(1, 1, 2)
    return Call([q, k, angles.cos(), angles.sin()], _entry("rope"), reference)


@workload(
    {"rows": 9, "classes": 5000},
    {"rows": (512, 1024), "classes": VOCABULARIES},
    gradients=1,
    work=lambda rows, classes: (0, 2 * rows * classes),
)
def cross_entropy(rows: int, classes: int) -> Call:
    inputs = [normal(rows, classes), integers(classes, rows, dtype=torch.int64)]
    return Call(inputs, _entry("cross_entropy"), F.cross_entropy)


@workload(
    _SMALL,
    {"rows": (256, 512), "width": VOCABULARIES},
    gradients=1,
    work=lambda rows, width: (0, 8 * rows * width),
)
def kl_divergence(rows: int, width: int) -> Call:
    logs, target = (normal(rows, width, dtype=torch.float32).log_softmax(-1) for _ in range(2))
    run = _entry("kl_div", reduction="batchmean")
    return Call([logs, target.exp()], run, lambda x, y: F.kl_div(x, y, reduction="batchmean"))


@workload(_SMALL, gradients=1)
def total_variation(rows: int, width: int) -> Call:
    inputs = [normal(rows, width, dtype=torch.float32).softmax(-1) for _ in range(2)]
    return Call(inputs, _entry("tvd", reduction="sum"), lambda p, q: (p - q).abs().sum() / 2)
