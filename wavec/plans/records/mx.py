"""Converting to and from the MX formats."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

from wavec.plans.launches import Request, StageList, cdiv
from wavec.plans.op import FLOATS, Op, Options, Tensors, as_matrix, store
from wavec.plans.stages import KernelStage
from wavec.plans.views import TensorSpec, View
from wavec.references.mx import BLOCK, FORMATS, SCALE_RULES, shuffled_shape

_BLOCKS_PER_WORKGROUP = 256
_CONVERSION_AXES = dict.fromkeys(("x", "codes", "scales"), "*.")


class ConversionOptions(NamedTuple):
    format: str = "fp4"


class QuantizeOptions(NamedTuple):
    format: str = "fp4"
    scale_rule: str = "floor"


def _block_bytes(op: Op[Any], format: str) -> int:
    op.require(str(format) in FORMATS, f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    return BLOCK * FORMATS[format].bits // 8


def encoded_specs(op: Op[Any], shape: tuple[int, ...], format: str, rule: str) -> dict[str, TensorSpec]:
    """The codes and scales that an op makes of a tensor x of this shape."""
    op.require(shape and shape[-1] % BLOCK == 0, f"the rows of x {shape} are not a multiple of {BLOCK}")
    op.require(rule in SCALE_RULES, f"scale_rule must be {' or '.join(SCALE_RULES)}, not {rule!r}")
    blocks = shape[-1] // BLOCK
    return {
        "codes": TensorSpec((*shape[:-1], blocks * _block_bytes(op, format)), "uint8"),
        "scales": TensorSpec((*shape[:-1], blocks), "uint8"),
    }


class MXOp(Op[Options]):
    module = "mx"

    def block_bytes(self, format: str) -> int:
        return _block_bytes(self, format)

    def decoded_shape(
        self, codes: str, scales: str, format: str, rank: int | None = None, shuffled: bool = False
    ) -> tuple[int, ...]:
        shape, size = self.given(codes, ("uint8",), rank).shape, self.block_bytes(format)
        self.require(
            shape and shape[-1] % size == 0,
            f"the rows of {codes} {shape} are not whole {format} blocks of {size} bytes",
        )
        blocks = (*shape[:-1], shape[-1] // size)
        self.expect(scales, shuffled_shape(*blocks) if shuffled else blocks, ("uint8",))
        return (*shape[:-1], shape[-1] // size * BLOCK)


class Quantize(MXOp[QuantizeOptions]):
    """`codes, scales`."""

    name, options_type, input_names = "quantize_mx", QuantizeOptions, ("x",)
    method, positional = name, ("x", "format", "scale_rule")

    def check(self) -> dict[str, TensorSpec]:
        return encoded_specs(self, self.given("x", FLOATS).shape, *self.options)

    def axes(self) -> Mapping[str, str]:
        return _CONVERSION_AXES

    def gpu_stages(self, request: Request) -> list[KernelStage]:
        format, rule = self.options
        return convert(StageList(request), "quantize", format, **request.tensors, RULE=rule)

    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        codes, scales = module.quantize(as_matrix(arrays["x"]), *self.options)
        store(arrays, codes=codes, scales=scales)


class Dequantize(MXOp[ConversionOptions]):
    """The float32 values that codes and scales stand for."""

    name, options_type, input_names = "dequantize_mx", ConversionOptions, ("codes", "scales")
    method, positional = name, (*input_names, "format")
    gpu_dtypes = ("uint8",)

    def check(self) -> dict[str, TensorSpec]:
        return {"x": TensorSpec(self.decoded_shape("codes", "scales", self.options.format), "float32")}

    def axes(self) -> Mapping[str, str]:
        return _CONVERSION_AXES

    def gpu_stages(self, request: Request) -> list[KernelStage]:
        return convert(StageList(request), "dequantize", self.options.format, **request.tensors)

    def run_on_host(self, module: ModuleType, arrays: Tensors) -> None:
        codes, scales = as_matrix(arrays["codes"]), as_matrix(arrays["scales"])
        store(arrays, x=module.dequantize(codes, scales, self.options.format))


def convert(
    launches: StageList, kernel: str, format: str, x: View, codes: View, scales: View, **constants: Any
) -> list[KernelStage]:
    blocks = math.prod(scales.shape)
    codes = launches.reshape(codes, blocks, BLOCK * FORMATS[format].bits // 8)
    arguments = {
        "x": launches.reshape(x, blocks, BLOCK),
        "codes": codes if codes.strides[1] == 1 else launches.compact(codes),
        "scales": launches.reshape(scales, blocks, 1),
    }
    shared = {"FORMAT": format, "BLOCKS": _BLOCKS_PER_WORKGROUP}
    launches.launch(
        kernel, f"mx:{kernel}", (cdiv(blocks, _BLOCKS_PER_WORKGROUP),), arguments, shared | constants
    )
    return launches.stages


OPS = (Quantize, Dequantize)
