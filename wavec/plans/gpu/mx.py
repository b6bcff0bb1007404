"""The MX conversions and the scaled GEMM's gradients on the GPU."""

import math

from wavec.plans.builders import Request, register
from wavec.plans.gpu.common import GPU_FLOATS, StageList, cdiv
from wavec.plans.problems.mx import Dequantize, Quantize, ScaledMatmulBackward
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.references.mx import BLOCK, FORMATS

_BLOCKS_PER_WORKGROUP = 64
_FLOAT_MATMUL_SIDE = 128


@register("gpu", Quantize, GPU_FLOATS)
@register("gpu", Dequantize, ["uint8"])
def convert(request: Request[Quantize | Dequantize]) -> list[KernelStage]:
    launches, kernel = StageList(request), request.problem.op.removesuffix("_mx")
    _convert(launches, kernel, request.problem.options.format, **request.tensors)
    return launches.stages


@register("gpu", ScaledMatmulBackward, ["uint8"], ["uint8"])
def matmul_backward(request: Request[ScaledMatmulBackward]) -> list[KernelStage]:
    launches, problem, tensors = StageList(request), request.problem, request.tensors
    problem.require({tensors["dc"].dtype, tensors["da"].dtype} <= set(GPU_FLOATS), "no kernel has float64")
    for name, other, upstream in (("da", "b", tensors["dc"]), ("db", "a", tensors["dc"].permute(1, 0))):
        values = request.workspace.allocate((tensors[other].shape[0], problem.k), "float32")
        format = getattr(problem.options, f"{other}_format")
        _convert(launches, "dequantize", format, values, tensors[other], tensors[f"{other}_scale"])
        grid = (math.prod(cdiv(size, _FLOAT_MATMUL_SIDE) for size in tensors[name].shape),)
        arguments = {"a": upstream, "b": values, "c": tensors[name]}
        launches.launch(name, "mx:float_matmul", grid, arguments, {"SIDE": _FLOAT_MATMUL_SIDE})
    return launches.stages


def _convert(launches: StageList, kernel: str, format: str, x: View, codes: View, scales: View) -> None:
    blocks = math.prod(scales.shape)
    arguments = {
        "x": launches.reshape(x, blocks, BLOCK),
        "codes": launches.reshape(codes, blocks * 8, FORMATS[format].bits // 2),
        "scales": launches.reshape(scales, blocks, 1),
    }
    constants = {"FORMAT": format, "BLOCKS": _BLOCKS_PER_WORKGROUP}
    launches.launch(kernel, f"mx:{kernel}", (cdiv(blocks, _BLOCKS_PER_WORKGROUP),), arguments, constants)
