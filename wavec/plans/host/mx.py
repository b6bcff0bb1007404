"""The MX ops on the host."""

from wavec.plans.builders import Request, register
from wavec.plans.host.common import Arrays, as_matrix, implementation, one_stage, store
from wavec.plans.problems.base import FLOATS
from wavec.plans.problems.mx import Dequantize, Quantize, ScaledMatmul, ScaledMatmulBackward
from wavec.plans.stages import HostStage
from wavec.references.mx import BLOCK, unshuffle, unshuffle_weights

_FUNCTIONS = {
    Quantize: "quantize",
    Dequantize: "dequantize",
    ScaledMatmul: "scaled_matmul",
    ScaledMatmulBackward: "scaled_matmul_backward",
}


@register("host", Quantize, FLOATS)
@register("host", Dequantize, ["uint8"])
@register("host", ScaledMatmul, ["uint8"], ["uint8"])
@register("host", ScaledMatmulBackward, ["uint8"], ["uint8"])
def build(request: Request[Quantize | Dequantize | ScaledMatmul | ScaledMatmulBackward]) -> list[HostStage]:
    problem = request.problem
    function = getattr(implementation(request, "mx"), _FUNCTIONS[type(problem)])
    formats = {name: value for name, value in problem.options._asdict().items() if name.endswith("format")}

    def run(arrays: Arrays) -> None:
        if isinstance(problem, ScaledMatmul):
            arrays = _unshuffled(problem, arrays)
        results = function(*(as_matrix(arrays[name]) for name in problem.input_names), **formats)
        store(arrays, tuple(problem.outputs), results if isinstance(results, tuple) else (results,))

    return one_stage(request, run)


def _unshuffled(problem: ScaledMatmul, arrays: Arrays) -> Arrays:
    plain = dict(arrays)
    if problem.options.shuffled_scales:
        for name, rows in (("a_scale", problem.m), ("b_scale", problem.n)):
            plain[name] = unshuffle(arrays[name])[:rows, : problem.k // BLOCK]
    if problem.options.shuffled_b:
        plain["b"] = unshuffle_weights(arrays["b"], problem.options.b_format)
    return plain
