"""Compiles the Triton baseline with no GPU."""

from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from benchmarks.peers import triton_baseline, triton_examples
from benchmarks.peers.triton_configs import Config


def compile_kernel(name: str, target: str, config: Config, constants: dict[str, Any]) -> Any:
    """Triton's `CompiledKernel`, from Triton's own cache if it is there."""
    function, options = (vars(triton_baseline) | vars(triton_examples))[name], config._asdict()
    known = constants | dict(zip(("BM", "BN", "BK"), options.pop("tile"), strict=False))
    known["STAGES"] = config.num_stages
    signature = {p.name: p.annotation for p in function.params}
    attributes = {}
    for index, kind in enumerate(signature.values()):
        if kind.startswith("*"):
            attributes[(index,)] = [["tt.divisibility", 16], ["tt.pointer_range", 32]]
        elif kind == "i32":
            attributes[(index,)] = [["tt.divisibility", 16]]
    constexprs = {p.name: known[p.name] for p in function.params if p.is_constexpr}
    source = ASTSource(function, signature, constexprs, attributes)
    return triton.compile(source, GPUTarget("hip", target, 64), options | {"enable_fp_fusion": True})
