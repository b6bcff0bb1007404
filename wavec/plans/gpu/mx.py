"""The MX ops on the GPU."""

import math

from wavec.plans.builders import Request, register
from wavec.plans.gpu.common import GPU_FLOATS, LONGEST_AXIS, StageList, cdiv
from wavec.plans.gpu.registries import SCALED_GEMM
from wavec.plans.problems.mx import Dequantize, Quantize, ScaledMatmul, ScaledMatmulBackward
from wavec.plans.registry import Value
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.references.mx import BLOCK, FORMATS, SHUFFLE_ORDER, SHUFFLE_PADDING, shuffle_parts

_BLOCKS_PER_WORKGROUP = 64
_FLOAT_MATMUL_SIDE = 128


@register("gpu", Quantize, GPU_FLOATS)
@register("gpu", Dequantize, ["uint8"])
def convert(request: Request[Quantize | Dequantize]) -> list[KernelStage]:
    launches, kernel = StageList(request), request.problem.op.removesuffix("_mx")
    _convert(launches, kernel, request.problem.options.format, **request.tensors)
    return launches.stages


@register("gpu", ScaledMatmul, ["uint8"], ["uint8"])
def matmul(request: Request[ScaledMatmul]) -> list[KernelStage]:
    launches, problem, tensors = StageList(request), request.problem, request.tensors
    options = problem.options
    problem.require(
        request.target == "gfx950", f"only gfx950 has scaled matrix instructions, not {request.target}"
    )
    problem.require(options.out_dtype in GPU_FLOATS, f"no kernel writes {options.out_dtype}")
    problem.require(problem.k <= LONGEST_AXIS // 4, f"an index into K = {problem.k} would overflow 32 bits")
    # The kernel reads the padding of shuffled scales, which may hold anything, unless K leaves none.
    shuffled = options.shuffled_scales and problem.k % (BLOCK * SHUFFLE_PADDING[1]) == 0
    key: dict[str, Value] = {
        "a_format": options.a_format,
        "b_format": options.b_format,
        "shuffled": int(shuffled),
    }
    row = launches.row(SCALED_GEMM, {**key, "rows": max(problem.m, 1)})

    arguments = {"out": tensors["c"]}
    for name in "ab":
        codes, scales = tensors[name], tensors[f"{name}_scale"]
        if shuffled:
            scales = launches.reshape(scales, scales.shape[0] // 32, scales.shape[1] * 32)
        elif options.shuffled_scales:
            scales = _unshuffled(launches, scales)._replace(shape=(codes.shape[0], problem.k // BLOCK))
        arguments[name] = codes if codes.strides[1] == 1 else launches.compact(codes)
        arguments[f"{name}_scale"] = scales
    constants = {"A_FORMAT": options.a_format, "B_FORMAT": options.b_format, "SHUFFLED_SCALES": shuffled}
    grid = (cdiv(problem.m, row["ts_m"]) * cdiv(problem.n, row["ts_n"]),)
    launches.launch("scaled_gemm", "gemm:scaled_gemm", grid, arguments, constants, row, main=True)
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


def _unshuffled(launches: StageList, scales: View) -> View:
    parts = shuffle_parts(*scales.shape)
    source = launches.reshape(scales, *(parts[axis] for axis in SHUFFLE_ORDER))
    plain = launches.compact(source.permute(*map(SHUFFLE_ORDER.index, range(len(parts)))))
    return launches.reshape(plain, *scales.shape)


def _convert(launches: StageList, kernel: str, format: str, x: View, codes: View, scales: View) -> None:
    blocks = math.prod(scales.shape)
    arguments = {
        "x": launches.reshape(x, blocks, BLOCK),
        "codes": launches.reshape(codes, blocks * 8, FORMATS[format].bits // 2),
        "scales": launches.reshape(scales, blocks, 1),
    }
    constants = {"FORMAT": format, "BLOCKS": _BLOCKS_PER_WORKGROUP}
    launches.launch(kernel, f"mx:{kernel}", (cdiv(blocks, _BLOCKS_PER_WORKGROUP),), arguments, constants)
