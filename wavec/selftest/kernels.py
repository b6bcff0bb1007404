"""The library's kernels and random ones, each run on the GPU and on the emulator."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import wavec
from wavec import ops, samples
from wavec.lazy import np, numpy_dtype
from wavec.plans.library import LIBRARY
from wavec.references.mx import FORMATS
from wavec.selftest.checks import Check, Gpu, Result, compared
from wavec.selftest.fuzzing.trials import Refused, Trial
from wavec.workloads.cases import row_cases
from wavec.workloads.staged import LibraryWorkload
from wavec.workloads.workload import Request

_ATTENTION_TOLERANCE = 2.0**-7
# What no row of a registry is chosen by.
_FEATURES: tuple[tuple[str, dict[str, Any]], ...] = (
    *(
        (name, defines)
        for name in ("attention_fwd", "attention_bwd")
        for defines in (
            {"varlen": True, "B": 3, "causal": True},
            {"window_left": 70, "window_right": 0, "sinks": True},
            {"softcap": 30.0, "alibi": True},
            {"mask": "additive", "dropout_p": 0.2},
            {"mask": "bool", "H": 8, "HKV": 2, "D": 72},
        )
    ),
    ("rmsnorm_fwd", {"residual": True, "bias": True, "COLUMNS": 1001}),
    ("attention_kvcache", {"latent": False, "HKV": 2, "PAGE": 16, "SQ": 3}),
    ("mx_linear", {"EXPERTS": 4, "M": 70, "gather": True, "bias": True}),
    ("mx_linear", {"dtype": "fp16"}),
)


def describe(name: str, defines: Mapping[str, Any]) -> str:
    """As `wavec run` takes it."""
    return " -D ".join([name, *(f"{key}={value}" for key, value in defines.items())])


def library_checks(target: str) -> Iterator[Check]:
    rows = [(case.op.name, case.given) for _, case in row_cases(target)]
    problems = {describe(*each): each for each in [*((name, {}) for name in LIBRARY), *_FEATURES, *rows]}
    for text, (name, defines) in problems.items():
        yield Check(f"library/{text}", _library, (Request(name, target, defines),))
    for format in FORMATS:
        yield Check(f"library/quantize_mx {format}", _called, (_round_trip, 0, format))
    yield Check("library/flash_attn_with_kvcache, appending", _called, (_appended, _ATTENTION_TOLERANCE))
    yield Check("library/flex_attention", _called, (_flexed, _ATTENTION_TOLERANCE))


def random_checks(count: int) -> Iterator[Check]:
    return (Check(f"random/{seed}", _random, (seed,)) for seed in range(count))


def opened(request: Request) -> LibraryWorkload | str:
    """The workload, compiled, or why the target has no kernel for it."""
    workload = LibraryWorkload(request)
    try:
        workload.case.plan("emulator", request.target)
    except wavec.Unsupported as refusal:
        return refusal.reasons.get("emulator", refusal.message)
    workload.launches()
    return workload


def _library(gpu: Gpu, request: Request) -> Result:
    if isinstance(workload := opened(request), str):
        return {"status": "skipped", "detail": workload}
    with gpu.emulated():
        emulated = LibraryWorkload(request).run()
    with gpu.in_use():
        found = workload.run()
    tolerance = max(workload.case.op.tolerance, workload.least_tolerance(found))
    return compared(found.arrays, emulated.arrays, tolerance)


def _called(gpu: Gpu, function: Callable[..., Mapping[str, Any]], tolerance: float, *args: Any) -> Result:
    with gpu.emulated():  # first, since it compiles
        emulated = function(*args)
    with gpu.in_use():
        return compared(function(*args), emulated, tolerance)


def _round_trip(format: str) -> Mapping[str, Any]:
    x = samples.normal((70, 256), numpy_dtype("float32"), 1) * np.exp2(
        np.arange(-128, 128, dtype=np.float32) / 4
    )
    codes, scales = ops.quantize_mx(x, format)
    return {"codes": codes, "scales": scales, "values": ops.dequantize_mx(codes, scales, format)}


def _halves(*shapes: tuple[int, ...]) -> list[Any]:
    return [samples.normal(shape, numpy_dtype("bfloat16"), seed).copy() for seed, shape in enumerate(shapes)]


def _appended() -> Mapping[str, Any]:
    q, keys, values, *new = _halves(
        (2, 3, 4, 64), *[(2, 300, 2, 64)] * 2, *[(2, 3, 2, 64)] * 2, *[(300, 16)] * 2
    )
    lengths = np.array([17, 290], np.int32)
    out = ops.flash_attn_with_kvcache(q, keys, values, *new, cache_seqlens=lengths, causal=True)  # type: ignore[misc]
    return {"out": out, "k_cache": keys, "v_cache": values}


def _flexed() -> Mapping[str, Any]:
    def score_mod(score: Any, _batch: Any, head: Any, query: Any, key: Any) -> Any:
        return np.where(query >= key, np.tanh(score) + (key - query) / (head + 8), -np.inf)

    q, k, v = _halves(*[(1, 2, 200, 64)] * 3)
    return {"out": ops.flex_attention(q, k, v, score_mod)}


def _random(gpu: Gpu, seed: int) -> Result:
    trial = Trial.draw(seed, [gpu.device.target])
    found, emulated = trial.arrays(), trial.arrays()
    try:
        with gpu.emulated():
            trial.bind(emulated).run()
    except Refused as reason:
        return {"status": "skipped", "detail": f"refused for {reason}"}
    launch = trial.bind(found)
    with gpu.in_use():
        launch.run()
    result = compared(found, emulated, None)
    return result | {"kernel": str(trial)} if result["status"] == "wrong" else result
