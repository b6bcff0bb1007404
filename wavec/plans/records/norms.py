"""RMSNorm and LayerNorm over trailing axes, forward and backward."""

import math
from collections.abc import Collection, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

from wavec.lazy import np
from wavec.plans.buffers import library_of
from wavec.plans.launches import GPU_FLOATS, REGISTRY_DTYPES, Request, StageList, cdiv, round_up
from wavec.plans.op import FLOATS, HALVES, Call, Choices, Op, Tensors, as_matrix, store
from wavec.plans.records.mx import encoded_specs
from wavec.plans.registry import WORKGROUPS, Column, Registry, Row, tile_column, waves_column
from wavec.plans.stages import KernelStage
from wavec.plans.views import TensorSpec
from wavec.references import mx

_EPSILONS = {"float32": 2.0**-23, "float64": 2.0**-52}
_VECTORS = ("scale", "bias", "dscale", "dbias")
_REDUCED_AT_ONCE = 4096  # partial sums that a workgroup loads, or enough more for whole cache lines
_MOST_PARTS_AT_ONCE = 512
# By the bits of a code: elements, which leave registers for three or four waves on a SIMD.
_QUANTISED_BY_A_WAVE = {4: 6144, 6: 4096, 8: 4096}
_MANY_WORKGROUPS = 16  # for each compute unit; with fewer, the latency of one counts for more

_KEY = (
    Column("dtype", ("bf16", "fp16", "fp32"), usual=("bf16", "fp16")),
    Column("columns", capacity=True, usual=(20_000, 2**20)),
)
_TUNING = (
    tile_column("ts_rows", "ROWS", 1, 2, 4),
    tile_column("ts_columns", "COLUMNS", 4096, 8192),
    waves_column(4, 8, 16),
)


class NormOptions(NamedTuple):
    axes: int = 1  # how many trailing axes are normalised
    eps: float | None = None
    dbias: bool = True  # whether the backward computes it
    quantize: str = ""  # the MX format of the forward's result, if it has one
    scale_rule: str = "floor"
    shuffled_scales: bool = False


def spanned_axes(scale_shape: tuple[int, ...]) -> int:
    """How many trailing axes a scale spans: three for `[1, C, H, W]`."""
    first = next((axis for axis, size in enumerate(scale_shape) if size != 1), len(scale_shape) - 1)
    return max(len(scale_shape) - first, 1)


class NormOp(Op[NormOptions]):
    options_type, module, sizes = NormOptions, "rmsnorm", ("rows",)
    statistics: tuple[str, ...] = ("inv_rms",)  # of each row, which the forward leaves for the backward

    @classmethod
    def graph_options(cls, inputs: Mapping[str, TensorSpec], **keywords: Any) -> Any:
        keywords["quantize"] = keywords.get("quantize") or ""
        return NormOptions(
            **{"axes": spanned_axes(inputs["scale"].shape) if "scale" in inputs else 1, **keywords}
        )

    def check_shared(self) -> TensorSpec:
        x, axes = self.given("x", FLOATS), self.options.axes
        self.require(1 <= axes <= len(x.shape), f"cannot normalise the last {axes} axes of shape {x.shape}")
        *_, format, rule, shuffled = self.options
        self.require(format or (rule == "floor" and not shuffled), "these scale options need quantize")
        for name in ("scale", "bias"):
            if name in self.inputs:
                shape = self.given(name, FLOATS).shape
                self.expect(name, (1,) * (len(shape) - axes) + x.shape[-axes:], FLOATS)
        self.rows, self.columns = math.prod(x.shape[:-axes]), math.prod(x.shape[-axes:])
        return x

    def axes(self) -> Mapping[str, str]:
        labels = dict.fromkeys([*self.inputs, *self.outputs], "*" + "." * self.options.axes)
        if self.options.shuffled_scales:  # they mix the rows
            del labels["scales"]
        return labels | dict.fromkeys(_VECTORS, "")

    @staticmethod
    def sample_specs(chosen: Choices) -> dict[str, TensorSpec]:
        rows, columns = chosen.size("ROWS", 8, 16384), chosen.size("COLUMNS", 8192)
        x = TensorSpec((rows, columns), chosen.dtype("dtype", "bf16"))
        return {"x": x, "scale": TensorSpec((columns,), chosen.dtype("scale_dtype", x.dtype))}


class RMSNormBackward(NormOp):
    """`dx, dscale`, and `dbias` unless it is declined."""

    name, method = "rmsnorm_bwd", "rms_norm_backward"
    input_names: ClassVar[tuple[str, ...]] = ("dy", "x", "scale", "inv_rms")
    positional: ClassVar[tuple[str, ...]] = (*input_names, "dbias")
    registries = (Registry(name, _KEY, (*_TUNING, WORKGROUPS)),)

    def check(self) -> dict[str, TensorSpec]:
        x, scale = self.check_shared(), self.given("scale")
        self.require(not self.options.quantize, "only the forward can quantize")
        self.expect("dy", x.shape, (x.dtype, *HALVES) if x.dtype == "float32" else (x.dtype,))
        for name in self.statistics:
            found = self.given(name, ("float32", "float64")).shape
            self.require(
                math.prod(found) == self.rows, f"{name} {found} needs a value for each of {self.rows} rows"
            )
        return {"dx": x, "dscale": scale} | ({"dbias": scale} if self.options.dbias else {})

    def gpu_stages(self, request: Request) -> list[KernelStage]:
        launches, columns = _Launches(self, request), self.columns
        down, across = launches.grid
        most = cdiv(launches.workgroups(launches.tiles), across)
        count = min(down, most)
        parts: dict[str, Any] = {"dbias_parts": None}
        for name in list(self.outputs)[1:]:
            padded = launches.allocate((count, round_up(columns, 4)), "float32")
            parts[f"{name}_parts"] = padded._replace(shape=(count, columns))
        inputs = "dy", "x", "scale", "mean", "inv_rms"
        launches.main(
            (count, across), launches.named(*inputs, "dx") | parts | launches.sums("backward_sums", *inputs)
        )
        height = min(1 << (most - 1).bit_length(), _MOST_PARTS_AT_ONCE)
        block = {"ROWS": height, "COLUMNS": max(_REDUCED_AT_ONCE // height, 8 if columns <= 1024 else 32)}
        grid, arguments = (cdiv(columns, block["COLUMNS"]),), parts | launches.named("dscale", "dbias")
        launches.launch("reduce", "norms:backward_reduce", grid, arguments, block)
        return launches.stages

    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        dy, x = (as_matrix(arrays[name], self.options.axes) for name in ("dy", "x"))
        dx, dscale, dbias = module.backward(dy, x, *(arrays[name].ravel() for name in self.input_names[2:]))
        store(arrays, dx=dx, dscale=dscale, dbias=dbias)

    @classmethod
    def sample(cls, chosen: Choices) -> Self:
        specs = cls.sample_specs(chosen)
        specs |= dict.fromkeys(cls.statistics, TensorSpec(specs["x"].shape[:1], "float32"))
        return cls(NormOptions(dbias=chosen.take("dbias", True)), {**specs, "dy": specs["x"]})

    def sample_input(self, name: str, seed: int) -> Any:
        values = super().sample_input(name, seed)
        return 1 + values / 8 if name == self.statistics[-1] else values


class RMSNormForward(NormOp):
    """`y, inv_rms`, or `codes, scales, inv_rms`. With a residual also `total`, which is normalised."""

    name, input_names = "rmsnorm_fwd", ("x", "scale", "bias", "residual")
    method, positional = "rms_norm", ("x", "scale")
    registries = (Registry(name, _KEY, _TUNING),)
    unsaved = ("y", "codes", "scales", "residual")
    backward: type[NormOp] = RMSNormBackward

    def check(self) -> dict[str, TensorSpec]:
        x, (axes, eps, *_) = self.check_shared(), self.options
        statistic = TensorSpec(
            (*x.shape[:-axes], *(1,) * axes), "float64" if x.dtype == "float64" else "float32"
        )
        self.eps = _EPSILONS[statistic.dtype] if eps is None else eps
        self.require(not isinstance(eps, str | bytes), f"eps must be a number, not {eps!r}")
        self.require(self.eps >= 0, f"eps must be 0 or positive, not {self.eps}")
        outputs = self._results(x) | dict.fromkeys(self.statistics, statistic)
        if "residual" in self.inputs:
            self.expect("residual", x.shape, (x.dtype, "float32") if x.dtype in HALVES else (x.dtype,))
            outputs["total"] = self.inputs["residual"]
        return outputs

    def _results(self, x: TensorSpec) -> dict[str, TensorSpec]:
        if not self.options.quantize:
            return {"y": x}
        results = encoded_specs(self, x.shape, self.options.quantize, self.options.scale_rule)
        if self.options.shuffled_scales:
            results["scales"] = TensorSpec(mx.shuffled_shape(self.rows, self.columns // mx.BLOCK), "uint8")
        return results

    def gpu_stages(self, request: Request) -> list[KernelStage]:
        launches = _Launches(self, request)
        arguments = launches.named("x", "scale", "bias", "residual", "y", "total", "mean", "inv_rms")
        arguments |= launches.sums("forward_sums", "x", "residual") | {"eps": self.eps}
        (down, across), (*_, format, rule, shuffled) = launches.grid, self.options
        if not format:
            launches.main(launches.grid, arguments)
            return launches.stages
        codes, scales = request.tensors["codes"], request.tensors["scales"]
        arguments["y"] = launches.reshape(codes, self.rows, self.columns * mx.FORMATS[format].bits // 8)
        shape = [self.rows, self.columns // mx.BLOCK]
        if shuffled:
            down = cdiv(scales.shape[0], launches.tiles["ts_rows"])
            shape = [mx.shuffle_parts(*scales.shape)[axis] for axis in mx.SHUFFLE_ORDER]
        arguments["y_scales"] = launches.reshape(scales, *shape)
        launches.main((down, across), arguments, FORMAT=format, RULE=rule, SHUFFLED_SCALES=shuffled)
        return launches.stages

    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        x = np.add(arrays["x"], arrays["residual"], out=arrays["total"]) if "total" in arrays else arrays["x"]
        scale, bias = (arrays[name].ravel() if name in arrays else None for name in ("scale", "bias"))
        y, *statistics = module.forward(as_matrix(x, self.options.axes), scale, bias, self.eps)
        store(arrays, y=y, **dict(zip(self.statistics, statistics, strict=True)))
        *_, format, rule, shuffled = self.options
        if format:
            sibling = import_module("..mx", module.__name__)
            codes, scales = sibling.quantize(y.astype(arrays["x"].dtype), format, rule)
            store(arrays, codes=codes, scales=mx.shuffle(scales) if shuffled else scales)

    def gradients(self, saved: Tensors, upstream: Tensors, wanted: Collection[str], call: Call) -> Tensors:
        x, bias, inverse = saved.get("total", saved["x"]), saved.get("bias"), self.statistics[-1]
        scale = saved["scale"] if "scale" in saved else x.new_ones(x.shape[-self.options.axes :])
        if bias is not None:  # both gradients come in the type of the scale
            scale = scale.to(library_of(x).promote_types(scale.dtype, bias.dtype))
        dy = x.new_zeros(x.shape) if upstream.get("y") is None else upstream["y"]
        inputs = {"dy": dy, "x": x, "scale": scale, **{name: saved[name] for name in self.statistics}}
        dx, dscale, *dbias = call(
            self.backward, NormOptions(self.options.axes, dbias="bias" in wanted), inputs
        )
        if upstream[inverse] is not None:
            dx = dx - upstream[inverse] * saved[inverse] ** 3 / self.columns * (x - saved.get("mean", 0))
        if upstream.get("mean") is not None:
            dx = dx + upstream["mean"] / self.columns
        if upstream.get("total") is not None:
            dx = dx + upstream["total"]
        return {"x": dx, "residual": dx, "scale": dscale, "bias": dbias[0].view_as(bias) if dbias else None}

    @classmethod
    def sample(cls, chosen: Choices) -> Self:
        specs, like = cls.sample_specs(chosen), {"bias": "scale", "residual": "x"}
        specs |= {name: specs[like[name]] for name in like if chosen.take(name, False)}
        if "residual" in specs:
            specs["residual"] = specs["x"]._replace(dtype=chosen.dtype("residual_dtype", specs["x"].dtype))
        return cls(NormOptions(eps=chosen.take("eps", 1e-6)), specs)


class LayerNormBackward(RMSNormBackward):
    """`dx, dscale`, and `dbias` unless it is declined."""

    name, input_names = "layernorm_bwd", ("dy", "x", "scale", "mean", "inv_std")
    method, positional = "layer_norm_backward", (*input_names, "dbias")
    module, statistics = "layernorm", ("mean", "inv_std")


class LayerNormForward(RMSNormForward):
    """`y, mean, inv_std`, or `codes, scales` in place of `y`. With a residual also `total`."""

    name, method, backward = "layernorm_fwd", "layer_norm", LayerNormBackward
    module, statistics = "layernorm", ("mean", "inv_std")

    @classmethod
    def graph_options(cls, inputs: Mapping[str, TensorSpec], **keywords: Any) -> Any:
        return super().graph_options(inputs, **{"eps": 1e-5, **keywords})


class _Launches(StageList):
    """A row that is longer than a workgroup's block takes a first pass for its sums."""

    def __init__(self, op: NormOp, request: Request) -> None:
        super().__init__(request)
        floats = {name: view for name, view in request.tensors.items() if name not in ("codes", "scales")}
        for name, view in floats.items():
            op.require(view.dtype in GPU_FLOATS, f"no kernel takes {name} in {view.dtype}")
        self.op, columns = op, max(op.columns, 1)  # empty rows still get their statistics
        self.tiles = self.row(
            op.registries[0], {"dtype": REGISTRY_DTYPES[op.inputs["x"].dtype], "columns": columns}
        )
        if op.options.quantize:
            self.tiles = self._for_quantising(self.tiles)
        self.grid = cdiv(op.rows, self.tiles["ts_rows"]), cdiv(columns, self.tiles["ts_columns"])
        shapes = {**dict.fromkeys(op.statistics, (op.rows,)), **dict.fromkeys(_VECTORS, (op.columns,))}
        self.tensors = {
            name: self.reshape(view, *shapes.get(name, (op.rows, op.columns)))
            for name, view in floats.items()
        }
        self.tensors["inv_rms"] = self.tensors[op.statistics[-1]]

    def _for_quantising(self, row: Row) -> Row:
        """Takes whole blocks. With many rows, each lane gets more, since the vector ALU is the limit."""
        step = mx.SHUFFLED_DEPTH if self.op.options.shuffled_scales else mx.BLOCK
        rows, columns, changes = row["ts_rows"], round_up(row["ts_columns"], step), {}
        if self.op.rows >= _MANY_WORKGROUPS * rows * self.request.topology.compute_units:
            most = _QUANTISED_BY_A_WAVE[mx.FORMATS[self.op.options.quantize].bits]
            rows *= 2 if rows * columns <= 2 * most else 1
            waves = 1 << (cdiv(rows * columns, most) - 1).bit_length()
            changes = {"ts_rows": rows, "waves": min(waves, row["waves"])}
        changes = {name: value for name, value in changes.items() if name not in self.request.overrides}
        if self.op.options.shuffled_scales:
            changes["ts_rows"] = 1 << (changes.get("ts_rows", row["ts_rows"]) - 1).bit_length()
        return row.registry.changed(row, changes | {"ts_columns": columns})

    def main(self, grid: tuple[int, int], arguments: Mapping[str, Any], **constants: Any) -> None:
        self.launch(self.op.name, f"norms:{self.op.name}", grid, arguments, constants, self.tiles, main=True)

    def sums(self, kernel: str, *inputs: str) -> dict[str, Any]:
        """Each block's part of its row's sums, if a row has several blocks."""
        if self.grid[1] == 1:
            return {"sums": None}
        names = ("sums", "block_means") if "mean" in self.tensors else ("sums",)
        sums = {name: self.allocate((self.op.rows, self.grid[1]), "float32") for name in names}
        self.launch("sums", f"norms:{kernel}", self.grid, self.named(*inputs) | sums, self.tiles.constants)
        return sums


OPS = (RMSNormForward, RMSNormBackward, LayerNormForward, LayerNormBackward)
