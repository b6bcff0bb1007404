"""Times on the GPU, beside the model's predictions."""

import statistics
from collections.abc import Iterator
from typing import Any

import wavec
from wavec.profiler.launches import model
from wavec.runtime.timing import time_launches
from wavec.selftest.checks import Check, Gpu, Result
from wavec.selftest.kernels import describe, opened
from wavec.selftest.microkernels import FACTS, Fact
from wavec.workloads.workload import Request

CDNA3_AND_4 = ("gfx942", "gfx950")
GEMM = {"M": 4096, "N": 4096, "K": 4096}
_MX_GEMM = GEMM | {"out_dtype": "bf16"}
_ATTENTION = {"B": 4, "H": 64, "S": 2048}
_REPEATS = 30

# The library's part of the benchmarks' ledger: a name, the targets that it follows, and `-D` values.
BENCHMARKS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "mxfp4-gemm": ("scaled_gemm", ["gfx950"], _MX_GEMM),
    "mxfp4-gemm-skinny": ("scaled_gemm", ["gfx950"], _MX_GEMM | {"M": 32, "N": 7168}),
    "mxfp8-gemm-ragged": ("scaled_gemm", ["gfx950"], _MX_GEMM | {"M": 4000, "N": 4104, "format": "fp8_e4m3"}),
    "forward": ("attention_fwd", ["gfx90a", *CDNA3_AND_4], _ATTENTION),
    "forward-causal": ("attention_fwd", CDNA3_AND_4, _ATTENTION | {"causal": True}),
    "forward-d64": ("attention_fwd", ["gfx950"], _ATTENTION | {"D": 64}),
    "forward-d96-alibi": ("attention_fwd", ["gfx942"], _ATTENTION | {"D": 96, "S": 1500, "alibi": True}),
    "decode": ("attention_fwd", ["gfx942"], {"B": 32, "H": 64, "SQ": 1, "SK": 4096}),
    "backward": ("attention_bwd", CDNA3_AND_4, _ATTENTION),
    "backward-d96": ("attention_bwd", ["gfx942"], _ATTENTION | {"D": 96, "S": 1024}),
    "rmsnorm": ("rmsnorm_fwd", ["gfx950"], {"ROWS": 4096, "COLUMNS": 5120, "residual": True}),
    "rmsnorm-backward": ("rmsnorm_bwd", ["gfx942"], {"ROWS": 4096}),
    "layernorm": ("layernorm_fwd", ["gfx942"], {"ROWS": 4096, "COLUMNS": 5120}),
}
_OTHERS = {
    "mx-linear-decode": ("mx_linear", {"M": 8, "N": 8192, "K": 8192}),
    "mx-linear-experts": ("mx_linear", {"M": 2048, "N": 5760, "K": 2880, "EXPERTS": 32}),
    "launch": ("rmsnorm_fwd", {"ROWS": 1, "COLUMNS": 64}),
}


def timing_checks(target: str) -> Iterator[Check]:
    problems = {name: (source, defines) for name, (source, _, defines) in BENCHMARKS.items()} | _OTHERS
    for name, (source, defines) in problems.items():
        yield Check(f"timing/{name}", _timed, (Request(source, target, defines, large=True),))


def cycle_checks(target: str) -> Iterator[Check]:
    """Those of other targets too, since the model takes one target's figure where another has none."""
    facts = {fact[2:3] + fact[5:]: fact for fact in sorted(FACTS, key=lambda fact: fact.target == target)}
    return (Check(f"cycles/{fact.name} ({fact.target})", _counted, (fact,)) for fact in facts.values())


def _timed(gpu: Gpu, request: Request) -> Result:
    if isinstance(workload := opened(request), str):
        return {"status": "skipped", "detail": workload}
    launches = [launch for launch in workload.launches() if 0 not in launch.grid]
    with gpu.emulated():
        modelled = [model(launch).microseconds for launch in launches]
    with gpu.in_use():
        timing = time_launches(launches, repeats=_REPEATS)
    each = zip(launches, zip(*timing.microseconds, strict=True), modelled, strict=True)
    return {
        "status": "measured",
        "command": f"wavec bench {describe(request.source, request.defines)}",
        **_beside(statistics.median(timing.totals), sum(modelled), "us"),
        "range": [round(min(timing.totals), 2), round(max(timing.totals), 2)],
        "launches": [
            {"kernel": launch.kernel.name, **_beside(statistics.median(times), predicted, "us")}
            for launch, times, predicted in each
        ],
    }


def _counted(gpu: Gpu, fact: Fact) -> Result:
    fact = fact._replace(target=gpu.device.target)
    try:
        launch, cycles = fact.clocked()
    except wavec.CompileError:
        return {"status": "skipped", "detail": f"{fact.target} lacks an instruction"}
    with gpu.emulated():
        modelled = fact.modelled()
    with gpu.in_use():
        launch.run()
    return {"status": "measured", **_beside(cycles(), modelled, "cycles")}


def _beside(measured: float, modelled: float, unit: str) -> dict[str, Any]:
    return {"measured": round(measured, 2), "modelled": round(modelled, 2), "unit": unit}
