"""The library's kernels by name, with the sizes and options that `-D` can set."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from wavec import samples
from wavec.lazy import np, numpy_dtype
from wavec.plans.cases import Case
from wavec.plans.gpu.registries import REGISTRIES
from wavec.plans.gpu.usual import usual_problems
from wavec.plans.problems.attention import (
    DESCALES,
    FP8,
    AttentionBackward,
    AttentionForward,
    AttentionOptions,
)
from wavec.plans.problems.mx import MatmulOptions, ScaledMatmul
from wavec.plans.problems.rmsnorm import RMSNormBackward, RMSNormForward, RMSNormOptions
from wavec.plans.registry import Registry, Row
from wavec.plans.views import BY_VALUE, TensorSpec
from wavec.references import mx
from wavec.usage import UsageError

_DTYPE_NAMES = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "fp32": "float32", "f32": "float32"}
_DTYPE_NAMES |= {"fp8": "float8_e4m3fn", "fp8_fnuz": "float8_e4m3fnuz"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a name"}


class Defines:
    """The user's `-D` values, in any letter case. Those that no one takes are left for the plan."""

    def __init__(self, values: Mapping[str, Any], large: bool) -> None:
        self.left = {name.lower(): value for name, value in values.items()}
        self.large = large
        self.taken: list[str] = []

    def take(self, name: str, default: Any) -> Any:
        self.taken.append(name)
        value = self.left.pop(name.lower(), default)
        kinds = {bool: (bool, int), float: (float, int)}.get(type(default), (type(default),))
        if not isinstance(value, kinds):
            raise UsageError(f"{name} must be {_KINDS[type(default)]}, not {value!r}")
        return type(default)(value)

    def size(self, name: str, small: int, large: int | None = None) -> int:
        if (size := self.take(name, large if self.large and large is not None else small)) < 0:
            raise UsageError(f"{name} cannot be negative")
        return int(size)

    def dtype(self, name: str, default: str) -> str:
        value: str = self.take(name, default)
        return _DTYPE_NAMES.get(value, value)


@dataclass(frozen=True)
class Entry:
    describe: Callable[[Defines], Case]
    sizes: tuple[str, ...]  # the names that only scale the problem

    def case(self, defines: Mapping[str, Any] = {}, large: bool = False) -> Case:
        return self.describe(Defines(defines, large))


def _seed(name: str) -> int:
    return zlib.crc32(name.encode())


def _normal(name: str, spec: TensorSpec) -> Any:
    return samples.normal(spec.shape, numpy_dtype(spec.dtype), _seed(name))


def _scaled_gemm(defines: Defines) -> Case:
    m, n, k = defines.size("M", 128, 8192), defines.size("N", 128, 8192), defines.size("K", 512, 8192)
    both = defines.take("format", "fp4")
    formats = {name: defines.take(f"{name}_format", both) for name in "ab"}
    if k % mx.BLOCK:
        raise UsageError(f"K must be a multiple of {mx.BLOCK}, not {k}")
    if unknown := set(formats.values()).difference(mx.FORMATS):
        raise UsageError(f"there is no format {min(unknown)}; there are {', '.join(mx.FORMATS)}")
    specs, shuffled = {}, defines.take("shuffled_scales", False)
    for name, rows in (("a", m), ("b", n)):
        specs[name] = TensorSpec((rows, k * mx.FORMATS[formats[name]].bits // 8), "uint8")
        blocks = rows, k // mx.BLOCK
        specs[f"{name}_scale"] = TensorSpec(mx.shuffled_shape(*blocks) if shuffled else blocks, "uint8")

    def make(name: str, spec: TensorSpec) -> Any:
        if name not in formats:
            return samples.integers(*spec, mx.SCALE_BIAS - 3, mx.SCALE_BIAS + 4, _seed(name))
        if mx.FORMATS[formats[name]].bits < 8:  # every code is a number
            return samples.integers(*spec, 0, 256, _seed(name))
        return samples.normal(spec.shape, mx.FORMATS[formats[name]].element, _seed(name)).view(np.uint8)

    options = MatmulOptions(
        formats["a"],
        formats["b"],
        defines.dtype("out_dtype", "float32"),
        shuffled,
        defines.take("shuffled_b", False),
    )
    return Case(ScaledMatmul(options, specs), make, 2.0**-16, defines.left)


def _attention_fwd(defines: Defines) -> Case:
    batch, heads = defines.size("B", 1, 8), defines.size("H", 2, 64)
    kv_heads, tokens = defines.size("HKV", math.gcd(heads, 8)), defines.size("S", 200, 8192)
    queries, keys, dim = defines.size("SQ", tokens), defines.size("SK", tokens), defines.size("D", 128)
    value_dim, dtype, packed = (
        defines.size("DV", dim),
        defines.dtype("dtype", "bf16"),
        defines.take("varlen", False),
    )
    fixed = {"layout", "scale", "max_seqlen_q", "max_seqlen_k", "probabilities"}
    defaults = AttentionOptions(window_right=0 if defines.take("causal", False) else -1)._asdict()
    options = AttentionOptions(
        "shd" if packed else defines.take("layout", "bshd"),
        defines.take("scale", 1 / math.sqrt(max(dim, 1))),
        max_seqlen_q=queries,
        max_seqlen_k=keys,
        **{name: defines.take(name, default) for name, default in defaults.items() if name not in fixed},
    )

    def tensor(length: int, count: int, width: int) -> TensorSpec:
        sizes = {"b": batch, "s": length * (batch if packed else 1), "h": count, "d": width}
        return TensorSpec(tuple(sizes.get(axis, 0) for axis in options.layout), dtype)

    specs = {"q": tensor(queries, heads, dim), "k": tensor(keys, kv_heads, dim)}
    specs["v"] = tensor(keys, kv_heads, value_dim)
    if packed:
        specs |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), TensorSpec((batch + 1,), "int32"))
    if (mask := defines.take("mask", "none")) != "none":
        specs["mask"] = TensorSpec(
            (queries, keys), dtype if mask == "additive" else _DTYPE_NAMES.get(mask, mask)
        )
    if defines.take("alibi", False):
        specs["alibi_slopes"] = TensorSpec((heads,), "float32")
    if options.dropout_p:
        specs |= {"seed": BY_VALUE, "offset": BY_VALUE}
    if dtype in FP8:
        specs |= dict.fromkeys(DESCALES, TensorSpec((batch, kv_heads), "float32"))
    lengths = {"cu_seqlens_q": queries, "cu_seqlens_k": keys}

    def make(name: str, spec: TensorSpec) -> Any:
        if name in lengths:
            return np.arange(batch + 1, dtype=np.int32) * lengths[name]
        if name in ("alibi_slopes", *DESCALES):
            return np.random.default_rng(_seed(name)).uniform(0.25, 1, spec.shape).astype(spec.dtype)
        if spec.dtype == "bool":
            return samples.integers(*spec, 0, 4, _seed(name))
        return _seed(name) if spec == BY_VALUE else _normal(name, spec)

    return Case(AttentionForward(options, specs), make, 2.0**-4 if dtype in FP8 else 2.0**-7, defines.left)


def _attention_bwd(defines: Defines) -> Case:
    forward = _attention_fwd(defines)
    specs = {**forward.problem.inputs, **forward.problem.outputs, "do": forward.problem.outputs["out"]}
    problem = AttentionBackward(
        forward.problem.options, {n: s for n, s in specs.items() if n not in DESCALES}
    )
    sizes = problem.sizes

    @cache
    def saved() -> Mapping[str, Any]:
        """A large problem is only timed, so it gets values of the right size without a forward pass."""
        if sizes.batch * sizes.heads * sizes.queries * sizes.keys <= 2**26:
            return forward.plan("reference").run(**forward.inputs())
        lse = np.full(problem.lse.shape, math.log(sizes.keys) + 0.5, problem.lse.dtype)
        return {"out": _normal("out", problem.out), "lse": lse}

    def make(name: str, spec: TensorSpec) -> Any:
        return saved()[name] if name in ("out", "lse") else forward.make(name, spec)

    return Case(problem, make, 2.0**-6, defines.left)


def _rmsnorm_specs(defines: Defines) -> dict[str, TensorSpec]:
    rows, columns = defines.size("ROWS", 8, 16384), defines.size("COLUMNS", 8192)
    dtype = defines.dtype("dtype", "bf16")
    return {
        "x": TensorSpec((rows, columns), dtype),
        "scale": TensorSpec((columns,), defines.dtype("scale_dtype", dtype)),
    }


def _rmsnorm_fwd(defines: Defines) -> Case:
    specs = _rmsnorm_specs(defines)
    specs |= {
        name: specs[like]
        for name, like in (("bias", "scale"), ("residual", "x"))
        if defines.take(name, False)
    }
    return Case(
        RMSNormForward(RMSNormOptions(eps=defines.take("eps", 1e-6)), specs), _normal, 2.0**-18, defines.left
    )


def _rmsnorm_bwd(defines: Defines) -> Case:
    specs = _rmsnorm_specs(defines)
    specs |= {"dy": specs["x"], "inv_rms": TensorSpec(specs["x"].shape[:1], "float32")}

    def make(name: str, spec: TensorSpec) -> Any:
        return 1 + _normal(name, spec) / 8 if name == "inv_rms" else _normal(name, spec)

    return Case(
        RMSNormBackward(RMSNormOptions(dbias=defines.take("dbias", True)), specs),
        make,
        2.0**-18,
        defines.left,
    )


_ATTENTION_SIZES = ("b", "h", "hkv", "s", "sq", "sk")

LIBRARY = {
    "scaled_gemm": Entry(_scaled_gemm, ("m", "n", "k")),
    "attention_fwd": Entry(_attention_fwd, _ATTENTION_SIZES),
    "attention_bwd": Entry(_attention_bwd, _ATTENTION_SIZES),
    "rmsnorm_fwd": Entry(_rmsnorm_fwd, ("rows",)),
    "rmsnorm_bwd": Entry(_rmsnorm_bwd, ("rows",)),
}


def row_cases(target: str) -> Iterator[tuple[Registry, Row, Case]]:
    """For each row of each registry, small problems of the most usual kinds that it serves."""
    for registry in REGISTRIES:
        for row in registry.rows(target):
            for name, defines in usual_problems(row, target):
                yield registry, row, LIBRARY[name].case(defines)
