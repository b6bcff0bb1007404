"""Linear layers whose weights are in an MX format, alone or as the experts of a mixture."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

from wavec import samples
from wavec.lazy import NDArray, np
from wavec.plans.buffers import library_of
from wavec.plans.launches import GPU_FLOATS, Request, StageList
from wavec.plans.op import FLOATS, Call, Choices, Tensors, as_matrix, store
from wavec.plans.records.gemm_gpu import MatmulOptions, matmul_stages
from wavec.plans.records.linear_gpu import MX_LINEAR, Matrix, backward_stages, linear_stages
from wavec.plans.records.mx import MXOp, convert
from wavec.plans.stages import KernelStage
from wavec.plans.views import TensorSpec, View
from wavec.references.mx import BLOCK, FORMATS, SCALE_BIAS
from wavec.usage import UsageError


class LinearOptions(NamedTuple):
    format: str = "fp4"
    activations: str = ""  # the format that x is quantised to first, if any


class LinearOp(MXOp[Any]):
    """With `offsets`, the weights have a first axis of experts, and each takes a range of rows."""

    module = "linear"

    def check_weights(self) -> None:
        self.grouped = "offsets" in self.inputs
        shape = self.decoded_shape("weight", "weight_scale", self.options.format, 3 if self.grouped else 2)
        self.experts, self.n, self.k = shape[:-2], *shape[-2:]
        if self.grouped:
            self.expect("offsets", self.experts, ("int32",))
            self.index_inputs = tuple(name for name in ("offsets", "rows") if name in self.inputs)

    def check_rows(self, name: str, length: int) -> TensorSpec:
        spec = self.given(name, FLOATS, 2 if self.grouped else None)
        self.require(
            spec.shape[-1:] == (length,), f"the rows of {name} {spec.shape} must have {length} elements"
        )
        return spec

    def check_indices(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        (count, _), ends = next(iter(self.outputs.values())).shape, arrays["offsets"]
        self.require(
            (np.diff(ends, prepend=0, append=count) >= 0).all(),
            f"offsets are the end of each expert's rows, so they must rise from 0 to at most {count}",
        )
        if "rows" in arrays:
            used, limit = arrays["rows"][: ends.max(initial=0)], self.inputs["x"].shape[0]
            self.require(((used >= 0) & (used < limit)).all(), f"rows must lie from 0 up to {limit}")

    def axes(self) -> Mapping[str, str]:
        """Offsets tie rows to experts, so a mixture is split only by its columns."""
        experts, rows = (".", ".") if self.grouped else ("", "*")
        labels = dict.fromkeys(("weight", "weight_scale"), f"{experts}n.") | {"bias": f"{experts}n"}
        labels |= dict.fromkeys(("x", "dx"), f"{rows}.") | dict.fromkeys(("out", "dy"), f"{rows}n")
        return labels | dict.fromkeys(("offsets", "rows"), ".")

    def flops(self, indices: Mapping[str, NDArray[Any]]) -> int:
        rows = math.prod(next(iter(self.outputs.values())).shape[:-1])
        return 2 * self.n * self.k * (int(indices["offsets"].max(initial=0)) if indices else rows)

    def weights(self, request: Request) -> Matrix:
        return Matrix(request.tensors["weight"], request.tensors["weight_scale"], self.options.format)

    def groups(self, arrays: Tensors) -> Iterator[tuple[Any, slice]]:
        """An index into the weights, and the rows that it serves."""
        if not self.grouped:
            yield ..., slice(None)
            return
        for expert, (start, stop) in enumerate(itertools.pairwise([0, *arrays["offsets"]])):
            if stop > start:
                yield expert, slice(start, stop)


class BackwardOptions(NamedTuple):
    format: str = "fp4"
    wide: bool = False  # whether dx has at least 32 bits, so that its rows can be added up


class MXLinearBackward(LinearOp):
    """`dx = dy @ weight`, with a row for each row of dy."""

    name, options_type = "mx_linear_bwd", BackwardOptions
    input_names = ("dy", "weight", "weight_scale", "offsets")
    method, positional = "mx_linear_backward", input_names[:3]

    def check(self) -> dict[str, TensorSpec]:
        self.check_weights()
        shape, dtype = self.check_rows("dy", self.n)
        wide = self.options.wide and dtype != "float64"
        return {"dx": TensorSpec((*shape[:-1], self.k), "float32" if wide else dtype)}

    def gpu_stages(self, request: Request) -> list[KernelStage]:
        launches = StageList(request)
        dy, dx = (_as_rows(launches, request.tensors[name]) for name in ("dy", "dx"))
        backward_stages(launches, dy, self.weights(request), dx, request.tensors.get("offsets"))
        return launches.stages

    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        dy = as_matrix(arrays["dy"])
        dx = np.zeros((len(dy), self.k), arrays["dx"].dtype)
        for expert, span in self.groups(arrays):
            weights = arrays["weight"][expert], arrays["weight_scale"][expert], self.options.format
            dx[span] = module.backward(dy[span], *weights)
        store(arrays, dx=dx)


class MXLinear(LinearOp):
    """`x @ weight.T + bias`. With `offsets`, a mixture of experts, whose `rows` may pick those of x."""

    name, options_type = "mx_linear", LinearOptions
    input_names = ("x", "weight", "weight_scale", "bias", "offsets", "rows")
    method, positional = name, (*input_names[:3], "format", "bias", "activations")
    registries, sizes, autocast_inputs = (MX_LINEAR,), ("m", "n", "k"), ("x",)
    unsaved: ClassVar[tuple[str, ...]] = ("x", "bias", "out")
    tolerance = 2.0**-16

    @classmethod
    def graph_options(cls, inputs: Mapping[str, TensorSpec], activations: Any = None, **keywords: Any) -> Any:
        return LinearOptions(activations=activations or "", **keywords)

    def check(self) -> dict[str, TensorSpec]:
        self.check_weights()
        if self.options.activations:
            self.block_bytes(self.options.activations)
        shape, dtype = self.check_rows("x", self.k)
        if "bias" in self.inputs:
            self.expect("bias", (*self.experts, self.n), FLOATS)
        self.require(self.grouped or "rows" not in self.inputs, "rows go with offsets")
        rows = self.given("rows", ("int32", "int64"), 1).shape if "rows" in self.inputs else shape[:-1]
        return {"out": TensorSpec((*rows, self.n), dtype)}

    def gpu_stages(self, request: Request) -> list[KernelStage]:
        launches, optional = StageList(request), self.input_names[3:]
        if bias := request.tensors.get("bias"):
            self.require(bias.dtype in GPU_FLOATS, f"no kernel takes a bias in {bias.dtype}")
        x, out = (_as_rows(launches, request.tensors[name]) for name in ("x", "out"))
        left, right = self._operand(launches, x), self.weights(request)
        if left.scales and right.scales and left.format and request.target == "gfx950" and not self.grouped:
            options = MatmulOptions(left.format, self.options.format, out.dtype)
            matmul_stages(launches, left.values, left.scales, right.values, right.scales, out, options, bias)
        else:
            linear_stages(launches, left, right, out, **launches.named(*optional))
        return launches.stages

    def _operand(self, launches: StageList, x: View) -> Matrix:
        if not (format := self.options.activations):
            return Matrix(x)
        rows, blocks = x.shape[0], self.k // BLOCK
        codes, scales = (
            launches.allocate((rows, blocks * size), "uint8") for size in (self.block_bytes(format), 1)
        )
        convert(launches, "quantize", format, x, codes, scales, RULE="floor")
        return Matrix(codes, scales, format)

    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        x, (format, activations) = as_matrix(arrays["x"]), self.options
        out = np.zeros_like(as_matrix(arrays["out"]))
        for expert, span in self.groups(arrays):
            own = x[arrays["rows"][span] if "rows" in arrays else span]
            y = module.forward(
                own, arrays["weight"][expert], arrays["weight_scale"][expert], format, activations
            )
            out[span] = y + arrays["bias"][expert].astype(y.dtype) if "bias" in arrays else y
        store(arrays, out=out)

    def gradients(self, saved: Tensors, upstream: Tensors, wanted: Collection[str], call: Call) -> Tensors:
        """Quantising x counts as the identity: the straight-through estimator."""
        dy, offsets, rows = upstream["out"], saved.get("offsets"), saved.get("rows")
        if dy is None:
            return dict.fromkeys(("x", "bias"))
        torch, found = library_of(dy), {}
        if "x" in wanted:
            inputs = {
                "dy": dy,
                "weight": saved["weight"],
                "weight_scale": saved["weight_scale"],
                "offsets": offsets,
            }
            (dx,) = call(MXLinearBackward, BackwardOptions(self.options.format, rows is not None), inputs)
            found["x"] = dx if rows is None else _added_up(dx, rows, self.inputs["x"].shape[0]).to(dy.dtype)
        if "bias" in wanted:
            wide = dy.reshape(math.prod(dy.shape[:-1]), self.n).to(
                torch.promote_types(dy.dtype, torch.float32)
            )
            if offsets is None:
                found["bias"] = wide.sum(0)
            else:
                places = torch.arange(len(dy), dtype=offsets.dtype, device=dy.device)
                found["bias"] = _added_up(
                    wide, torch.searchsorted(offsets.contiguous(), places, right=True), len(offsets)
                )
        return found

    @classmethod
    def sample(cls, chosen: Choices) -> Self:
        m, n, k = chosen.size("M", 16), chosen.size("N", 256, 16384), chosen.size("K", 512, 16384)
        experts = (count,) if (count := chosen.size("EXPERTS", 0)) else ()
        options = LinearOptions(chosen.take("format", "fp4"), chosen.take("activations", ""))
        if k % BLOCK or options.format not in FORMATS:
            raise UsageError(f"K must be a multiple of {BLOCK}, and the format one of {', '.join(FORMATS)}")
        specs = {
            "x": TensorSpec((m, k), dtype := chosen.dtype("dtype", "bf16")),
            "weight": TensorSpec((*experts, n, k * FORMATS[options.format].bits // 8), "uint8"),
            "weight_scale": TensorSpec((*experts, n, k // BLOCK), "uint8"),
        }
        specs |= {"bias": TensorSpec((*experts, n), dtype)} if chosen.take("bias", False) else {}
        specs |= {"offsets": TensorSpec(experts, "int32")} if experts else {}
        specs |= {"rows": TensorSpec((m,), "int32")} if chosen.take("gather", False) else {}
        return cls(options, specs)

    def sample_input(self, name: str, seed: int) -> Any:
        spec, format, count = self.inputs[name], FORMATS[self.options.format], self.inputs["x"].shape[0]
        if name == "weight" and format.bits == 8:  # some codes are no numbers
            return samples.normal(spec.shape, format.element, seed).view(np.uint8)
        if name == "offsets":
            shares = np.full(spec.shape, 1 / spec.shape[0])
            return np.random.default_rng(seed).multinomial(count, shares).cumsum(dtype=np.int32)
        ranges = {
            "weight": (0, 256),
            "weight_scale": (SCALE_BIAS - 7, SCALE_BIAS),
            "rows": (0, max(count, 1)),
        }
        return (
            samples.integers(*spec, *ranges[name], seed)
            if name in ranges
            else super().sample_input(name, seed)
        )


def _as_rows(launches: StageList, view: View) -> View:
    return launches.reshape(view, math.prod(view.shape[:-1]), view.shape[-1])


def _added_up(values: Any, places: Any, count: int) -> Any:
    """For each place up to `count`, the sum of the rows that name it. Others go to a row that is dropped."""
    places = places.where((places >= 0) & (places < count), count)
    return values.new_zeros((count + 1, values.shape[1])).index_add(0, places, values)[:count]


OPS = (MXLinear, MXLinearBackward)
