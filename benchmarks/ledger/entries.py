"""The kernels that the ledger follows."""

from collections.abc import Iterator

from benchmarks.cache import ROOT
from wavec.selftest.timings import BENCHMARKS, CDNA3_AND_4, GEMM
from wavec.workloads import Request

_PLAIN = f"{ROOT}/benchmarks/ledger/plain_kernels.py"


def _example(name: str) -> str:
    return f"{ROOT}/examples/{name}.py"


_KERNELS = {  # source, targets and `-D` values
    **BENCHMARKS,
    "example-gemm": (_example("gemm"), ["gfx90a", *CDNA3_AND_4], GEMM),
    "example-swiglu": (_example("swiglu"), CDNA3_AND_4, GEMM),
    "example-softmax": (_example("softmax"), ["gfx942"], {"ROWS": 4096}),
    "example-vector-add": (_example("vector_add"), ["gfx90a"], {"N": 1 << 22}),
    "example-paged-decode": (_example("paged_decode"), ["gfx950"], {"B": 32}),
    "plain-gemm-count": (f"{_PLAIN}:gemm", CDNA3_AND_4, {"SIDE_WORK": "count"}),
    "plain-gemm-row-sum": (f"{_PLAIN}:gemm", ["gfx942"], {"SIDE_WORK": "row_sum"}),
    "plain-gemm-scale": (f"{_PLAIN}:gemm", ["gfx950"], {"SIDE_WORK": "scale"}),
    "plain-attention": (f"{_PLAIN}:attention", CDNA3_AND_4, {}),
}


def entries() -> Iterator[tuple[str, Request]]:
    for name, (source, targets, defines) in _KERNELS.items():
        for target in targets:
            yield f"{name}@{target}", Request(source, target, defines, large=True)
