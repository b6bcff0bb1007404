"""The product of two matrices in the MX formats, and its gradients."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Self

from wavec import samples
from wavec.lazy import NDArray, np
from wavec.plans.buffers import dtype_name
from wavec.plans.launches import GPU_FLOATS, Request, StageList, cdiv
from wavec.plans.op import FLOATS, Choices, Tensors, store
from wavec.plans.records.gemm_gpu import SCALED_GEMM, MatmulOptions, matmul_stages
from wavec.plans.records.mx import MXOp, convert
from wavec.plans.stages import KernelStage
from wavec.plans.views import TensorSpec
from wavec.references import mx
from wavec.references.mx import BLOCK, FORMATS, WEIGHT_ROWS
from wavec.usage import UsageError

_OPERANDS = ("a", "a_scale", "b", "b_scale")
_FLOAT_MATMUL_SIDE = 128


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
        launches = StageList(request)
        self.require(self.options.out_dtype in GPU_FLOATS, f"no kernel writes {self.options.out_dtype}")
        matmul_stages(launches, options=self.options, **request.tensors)
        return launches.stages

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


OPS = (ScaledMatmul, ScaledMatmulBackward)
