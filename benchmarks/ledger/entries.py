"""The kernels that the ledger follows."""

from collections.abc import Iterator

from benchmarks.cache import ROOT
from wavec.workloads import Request

_PLAIN = f"{ROOT}/benchmarks/ledger/plain_kernels.py"
_CDNA3_AND_4 = ("gfx942", "gfx950")
_GEMM = {"M": 4096, "N": 4096, "K": 4096}
_MX_GEMM = _GEMM | {"out_dtype": "bf16"}
_ATTENTION = {"B": 4, "H": 64, "S": 2048}


def _example(name: str) -> str:
    return f"{ROOT}/examples/{name}.py"


_KERNELS = {  # source, targets and `-D` values
    "mxfp4-gemm": ("scaled_gemm", ["gfx950"], _MX_GEMM),
    "mxfp4-gemm-skinny": ("scaled_gemm", ["gfx950"], _MX_GEMM | {"M": 32, "N": 7168}),
    "mxfp8-gemm-ragged": ("scaled_gemm", ["gfx950"], _MX_GEMM | {"M": 4000, "N": 4104, "format": "fp8_e4m3"}),
    "forward": ("attention_fwd", ["gfx90a", *_CDNA3_AND_4], _ATTENTION),
    "forward-causal": ("attention_fwd", _CDNA3_AND_4, _ATTENTION | {"causal": True}),
    "forward-d64": ("attention_fwd", ["gfx950"], _ATTENTION | {"D": 64}),
    "forward-d96-alibi": ("attention_fwd", ["gfx942"], _ATTENTION | {"D": 96, "S": 1500, "alibi": True}),
    "decode": ("attention_fwd", ["gfx942"], {"B": 32, "H": 64, "SQ": 1, "SK": 4096}),
    "backward": ("attention_bwd", _CDNA3_AND_4, _ATTENTION),
    "backward-d96": ("attention_bwd", ["gfx942"], _ATTENTION | {"D": 96, "S": 1024}),
    "rmsnorm": ("rmsnorm_fwd", ["gfx950"], {"ROWS": 4096, "COLUMNS": 5120, "residual": True}),
    "rmsnorm-backward": ("rmsnorm_bwd", ["gfx942"], {"ROWS": 4096}),
    "layernorm": ("layernorm_fwd", ["gfx942"], {"ROWS": 4096, "COLUMNS": 5120}),
    "example-gemm": (_example("gemm"), ["gfx90a", *_CDNA3_AND_4], _GEMM),
    "example-swiglu": (_example("swiglu"), _CDNA3_AND_4, _GEMM),
    "example-softmax": (_example("softmax"), ["gfx942"], {"ROWS": 4096}),
    "example-vector-add": (_example("vector_add"), ["gfx90a"], {"N": 1 << 22}),
    "example-paged-decode": (_example("paged_decode"), ["gfx950"], {"B": 32}),
    "plain-gemm-count": (f"{_PLAIN}:gemm", _CDNA3_AND_4, {"SIDE_WORK": "count"}),
    "plain-gemm-row-sum": (f"{_PLAIN}:gemm", ["gfx942"], {"SIDE_WORK": "row_sum"}),
    "plain-gemm-scale": (f"{_PLAIN}:gemm", ["gfx950"], {"SIDE_WORK": "scale"}),
    "plain-attention": (f"{_PLAIN}:attention", _CDNA3_AND_4, {}),
}


def entries() -> Iterator[tuple[str, Request]]:
    for name, (source, targets, defines) in _KERNELS.items():
        for target in targets:
            yield f"{name}@{target}", Request(source, target, defines, large=True)
