"""Compiles the Triton baseline with no GPU, and keeps the code objects on disk."""

import hashlib
import importlib.metadata
import json
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.cache import CACHE, write_whole
from benchmarks.cases import Unavailable
from benchmarks.peers.triton_configs import Config

_SOURCES = [Path(__file__), Path(__file__).with_name("triton_baseline.py")]


class Compiled(NamedTuple):
    path: Path
    lds_bytes: int  # Triton asks for its LDS at launch


def compile_kernel(name: str, target: str, config: Config, constants: dict[str, Any]) -> Any:
    """Triton's `CompiledKernel`, from Triton's own cache if it is there."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from benchmarks.peers import triton_baseline

    function, options = getattr(triton_baseline, name), config._asdict()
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


def code_object(name: str, target: str, config: Config, constants: dict[str, Any]) -> Compiled:
    """A cache hit does not import Triton."""
    try:
        version = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise Unavailable("Triton is not installed") from None
    key = repr((version, config, sorted(constants.items()), [path.read_bytes() for path in _SOURCES]))
    stem = CACHE / "triton" / f"{name}-{target}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    path, notes = stem.with_suffix(".hsaco"), stem.with_suffix(".json")
    if not notes.exists():
        kernel = compile_kernel(name, target, config, constants)
        write_whole(path, kernel.asm["hsaco"])
        write_whole(notes, json.dumps({"lds_bytes": kernel.metadata.shared}).encode())
    return Compiled(path, json.loads(notes.read_text())["lds_bytes"])
