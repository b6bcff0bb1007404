"""The product of two matrices in the MX formats, and its gradients."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple, Self

from wavec import samples
from wavec.lazy import NDArray, np
from wavec.plans.buffers import dtype_name
from wavec.plans.launches import GPU_FLOATS, LONGEST_AXIS, Request, StageList, cdiv
from wavec.plans.op import FLOATS, Choices, Tensors, store
from wavec.plans.records.mx import MXOp, convert
from wavec.plans.registry import (
    FLAG,
    STAGES,
    WORKGROUPS,
    Column,
    Key,
    Registry,
    Value,
    tile_column,
    waves_column,
)
from wavec.plans.stages import KernelStage
from wavec.plans.views import TensorSpec, View
from wavec.references import mx
from wavec.references.mx import BLOCK, FORMATS, SHUFFLED_ROWS, WEIGHT_ROWS
from wavec.usage import UsageError

_OPERANDS = ("a", "a_scale", "b", "b_scale")
_SHUFFLED_DEPTH = BLOCK * mx.SHUFFLE_PADDING[1]
_SHUFFLED_AT_ONCE = 128  # columns of scales
_ADDED_AT_ONCE = 1024  # results
_FLOAT_MATMUL_SIDE = 128


def _samples(key: Key, target: str) -> list[Key]:
    same = {column: key[column] for column in ("a_format", "b_format", "shuffled_b")}
    return [same | {"shuffled_scales": key["shuffled"], "m": key["rows"], "n": key["results"] // key["rows"]}]


SCALED_GEMM = Registry(
    "scaled_gemm",
    (
        Column("a_format", tuple(FORMATS)),
        Column("b_format", tuple(FORMATS)),
        Column("shuffled", FLAG),
        Column("shuffled_b", FLAG),
        Column("rows", capacity=True, usual=(512,)),
        Column("results", capacity=True, usual=(2**17, 2**24)),
    ),
    (
        tile_column("ts_m", "BLOCK_M", 128, 256),
        tile_column("ts_n", "BLOCK_N", 128, 256),
        tile_column("ts_k", "BLOCK_K", 128, 256),
        waves_column(4, 8),
        STAGES,
        Column("instruction", (16, 32), constant="INSTRUCTION", candidates=(16, 32)),
        Column("preshuffle", FLAG, candidates=FLAG),  # a launch first shuffles plain scales
        WORKGROUPS,
    ),
    _samples,
)


class MatmulOptions(NamedTuple):
    a_format: str = "fp4"
    b_format: str = "fp4"
    out_dtype: str = "float32"
    shuffled_scales: bool = False
    shuffled_b: bool = False


class MatmulOp(MXOp[MatmulOptions]):
    options_type = MatmulOptions

    @classmethod
    def graph_options(cls, inputs: Mapping[str, TensorSpec], out_dtype: Any = None, **keywords: Any) -> Any:
        return MatmulOptions(out_dtype=dtype_name(out_dtype or "float32"), **keywords)

    def check_shared(self) -> None:
        a_format, b_format, out_dtype, shuffled, shuffled_b = self.options
        self.require(out_dtype in FLOATS, f"out_dtype must be {' or '.join(FLOATS)}, not {out_dtype}")
        self.m, self.k = self.decoded_shape("a", "a_scale", a_format, 2, shuffled)
        self.n, k = self.decoded_shape("b", "b_scale", b_format, 2, shuffled)
        self.require(k == self.k, f"the rows of a have {self.k} elements, but those of b have {k}")
        whole = not shuffled_b or self.n % WEIGHT_ROWS == 0
        self.require(whole, f"shuffled weights have a multiple of {WEIGHT_ROWS} rows, not {self.n}")

    def axes(self) -> Mapping[str, str]:
        """Shuffling mixes rows."""
        m = "." if self.options.shuffled_scales else "m"
        n = "." if self.options.shuffled_scales or self.options.shuffled_b else "n"
        rows = dict.fromkeys(("a", "a_scale", "da"), f"{m}.") | dict.fromkeys(("b", "b_scale", "db"), f"{n}.")
        return rows | dict.fromkeys(("c", "dc"), m + n)

    def flops(self, indices: Mapping[str, NDArray[Any]]) -> int:
        return 2 * self.m * self.n * self.k * len(self.outputs)


class ScaledMatmul(MatmulOp):
    """A·Bᵀ."""

    name, input_names = "scaled_gemm", _OPERANDS
    method, positional = "scaled_matmul", _OPERANDS
    gpu_dtypes, registries = ("uint8",), (SCALED_GEMM,)
    sizes, tolerance = ("m", "n", "k"), 2.0**-16

    def check(self) -> dict[str, TensorSpec]:
        self.check_shared()
        return {"c": TensorSpec((self.m, self.n), self.options.out_dtype)}

    def gpu_stages(self, request: Request) -> list[KernelStage]:
        return _matmul_stages(self, request)

    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        a, a_scale, b, b_scale = (arrays[name] for name in _OPERANDS)
        if self.options.shuffled_scales:
            a_scale = mx.unshuffle(a_scale)[: self.m, : self.k // BLOCK]
            b_scale = mx.unshuffle(b_scale)[: self.n, : self.k // BLOCK]
        if self.options.shuffled_b:
            b = mx.unshuffle_weights(b, self.options.b_format)
        store(arrays, c=module.scaled_matmul(a, a_scale, b, b_scale, *self.options[:2]))

    @classmethod
    def sample(cls, chosen: Choices) -> Self:
        m, n, k = chosen.size("M", 128, 8192), chosen.size("N", 128, 8192), chosen.size("K", 512, 8192)
        both = chosen.take("format", "fp4")
        a_format, b_format = chosen.take("a_format", both), chosen.take("b_format", both)
        if k % BLOCK:
            raise UsageError(f"K must be a multiple of {BLOCK}, not {k}")
        if unknown := {a_format, b_format}.difference(FORMATS):
            raise UsageError(f"there is no format {min(unknown)}; there are {', '.join(FORMATS)}")
        specs, shuffled = {}, chosen.take("shuffled_scales", False)
        for name, rows, format in (("a", m, a_format), ("b", n, b_format)):
            specs[name] = TensorSpec((rows, k * FORMATS[format].bits // 8), "uint8")
            blocks = rows, k // BLOCK
            specs[f"{name}_scale"] = TensorSpec(mx.shuffled_shape(*blocks) if shuffled else blocks, "uint8")
        out_dtype, shuffled_b = chosen.dtype("out_dtype", "float32"), chosen.take("shuffled_b", False)
        return cls(MatmulOptions(a_format, b_format, out_dtype, shuffled, shuffled_b), specs)

    def sample_input(self, name: str, seed: int) -> Any:
        spec, format = self.inputs[name], getattr(self.options, f"{name}_format", None)
        if format is None:
            return samples.integers(*spec, mx.SCALE_BIAS - 3, mx.SCALE_BIAS + 4, seed)
        if FORMATS[format].bits < 8:  # every code is a number
            return samples.integers(*spec, 0, 256, seed)
        return samples.normal(spec.shape, FORMATS[format].element, seed).view(np.uint8)


class ScaledMatmulBackward(MatmulOp):
    """`da, db`: the gradients of the values that the codes stand for."""

    name, input_names = "scaled_gemm_bwd", ("dc", *_OPERANDS)
    method, positional = "scaled_matmul_backward", input_names

    def check(self) -> dict[str, TensorSpec]:
        self.check_shared()
        self.require(not (self.options.shuffled_scales or self.options.shuffled_b), "nothing may be shuffled")
        self.expect("dc", (self.m, self.n), FLOATS)
        dtype = self.options.out_dtype
        return {"da": TensorSpec((self.m, self.k), dtype), "db": TensorSpec((self.n, self.k), dtype)}

    def gpu_stages(self, request: Request) -> list[KernelStage]:
        launches, tensors = StageList(request), request.tensors
        self.require(self.options.out_dtype in GPU_FLOATS, f"no kernel writes {self.options.out_dtype}")
        for name, other, upstream in (("da", "b", tensors["dc"]), ("db", "a", tensors["dc"].permute(1, 0))):
            values = launches.allocate((tensors[other].shape[0], self.k), "float32")
            format = getattr(self.options, f"{other}_format")
            convert(launches, "dequantize", format, values, tensors[other], tensors[f"{other}_scale"])
            grid = (math.prod(cdiv(size, _FLOAT_MATMUL_SIDE) for size in tensors[name].shape),)
            arguments = {"a": upstream, "b": values, "c": tensors[name]}
            launches.launch(name, "mx:float_matmul", grid, arguments, {"SIDE": _FLOAT_MATMUL_SIDE})
        return launches.stages

    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        da, db = module.scaled_matmul_backward(
            *(arrays[name] for name in self.input_names), *self.options[:2]
        )
        store(arrays, da=da, db=db)


def _matmul_stages(op: ScaledMatmul, request: Request) -> list[KernelStage]:
    launches, tensors, options, m, n, k = StageList(request), request.tensors, op.options, op.m, op.n, op.k
    op.require(
        request.target == "gfx950", f"only gfx950 has scaled matrix instructions, not {request.target}"
    )
    op.require(options.out_dtype in GPU_FLOATS, f"no kernel writes {options.out_dtype}")
    longest = LONGEST_AXIS // (4 * (WEIGHT_ROWS if options.shuffled_b else 1))
    op.require(k <= longest, f"an index into K = {k} would overflow 32 bits")
    # The kernel reads the padding of shuffled scales, which may hold anything, unless K leaves none.
    shuffled = options.shuffled_scales and k % _SHUFFLED_DEPTH == 0
    key: dict[str, Value] = {"a_format": options.a_format, "b_format": options.b_format}
    key |= {"shuffled": int(shuffled), "shuffled_b": int(options.shuffled_b)}
    key |= {"rows": max(m, 1), "results": max(m * n, 1)}
    row = launches.row(SCALED_GEMM, key)
    halves = 2 * row["ts_k"] == _SHUFFLED_DEPTH
    whole_bands = row["ts_m"] % SHUFFLED_ROWS == row["ts_n"] % SHUFFLED_ROWS == 0
    can_shuffle = whole_bands and (halves or row["ts_k"] % _SHUFFLED_DEPTH == 0)
    shuffled = shuffled and can_shuffle

    a, b = (
        codes if codes.strides[1] == 1 else launches.compact(codes) for codes in (tensors["a"], tensors["b"])
    )
    if options.shuffled_b:
        b = launches.reshape(b, n // WEIGHT_ROWS, b.shape[1] * WEIGHT_ROWS)
    scales = [tensors["a_scale"], tensors["b_scale"]]
    if shuffled:
        scales = [_as_bands(launches, view) for view in scales]
    elif options.shuffled_scales:
        scales = [
            _unshuffled(launches, view, (rows, k // BLOCK)) for view, rows in zip(scales, (m, n), strict=True)
        ]
    if row["preshuffle"] and can_shuffle and not shuffled:
        scales, shuffled = _shuffled(launches, scales), True
    if shuffled and halves:
        scales = [launches.reshape(view, view.shape[0], view.shape[1] // 4, 4) for view in scales]

    tiles = cdiv(m, row["ts_m"]) * cdiv(n, row["ts_n"])
    parts = launches.splits(row, tiles, cdiv(k, row["ts_k"]))
    out = tensors["c"] if parts == 1 else request.workspace.allocate((parts, m, n), "float32")
    arguments = {"a": a, "a_scale": scales[0], "b": b, "b_scale": scales[1], "out": out}
    constants = {"A_FORMAT": options.a_format, "B_FORMAT": options.b_format}
    layouts = {"SHUFFLED_SCALES": shuffled, "SHUFFLED_B": options.shuffled_b}
    launches.launch(
        "scaled_gemm", "gemm:scaled_gemm", (tiles, parts), arguments, constants | layouts, row, main=True
    )
    if parts > 1:
        arguments = {
            "parts": launches.reshape(out, parts, m * n),
            "out": launches.reshape(tensors["c"], m * n),
        }
        grid = (cdiv(m * n, _ADDED_AT_ONCE),)
        launches.launch("add_parts", "splitting:add_parts", grid, arguments, {"COLUMNS": _ADDED_AT_ONCE})
    return launches.stages


def _as_bands(launches: StageList, scales: View) -> View:
    return launches.reshape(scales, scales.shape[0] // SHUFFLED_ROWS, scales.shape[1] * SHUFFLED_ROWS)


def _shuffled(launches: StageList, plain: list[View]) -> list[View]:
    padded = [launches.allocate(mx.shuffled_shape(*view.shape), "uint8") for view in plain]
    a, b = (_as_bands(launches, view) for view in padded)
    grid = a.shape[0] + b.shape[0], cdiv(padded[0].shape[1], _SHUFFLED_AT_ONCE)
    arguments = {"a_plain": plain[0], "b_plain": plain[1], "a_shuffled": a, "b_shuffled": b}
    launches.launch("shuffle_scales", "mx:shuffle_scales", grid, arguments, {"COLUMNS": _SHUFFLED_AT_ONCE})
    return [a, b]


def _unshuffled(launches: StageList, scales: View, shape: tuple[int, int]) -> View:
    parts = mx.shuffle_parts(*scales.shape)
    source = launches.reshape(scales, *(parts[axis] for axis in mx.SHUFFLE_ORDER))
    plain = launches.compact(source.permute(*map(mx.SHUFFLE_ORDER.index, range(len(parts)))))
    return launches.reshape(plain, *scales.shape)._replace(shape=shape)


OPS = (ScaledMatmul, ScaledMatmulBackward)
