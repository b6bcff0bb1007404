"""RMSNorm on the host."""

import numpy as np

from wavec.plans.builders import Request, register
from wavec.plans.host.common import Arrays, as_matrix, implementation, one_stage, store
from wavec.plans.problems.base import FLOATS
from wavec.plans.problems.rmsnorm import RMSNormBackward, RMSNormForward
from wavec.plans.stages import HostStage


@register("host", RMSNormForward, FLOATS)
def forward(request: Request[RMSNormForward]) -> list[HostStage]:
    problem, module = request.problem, implementation(request, "rmsnorm")

    def run(arrays: Arrays) -> None:
        x = arrays["x"]
        if "residual" in arrays:
            x = np.add(x, arrays["residual"], out=arrays["total"])
        scale, bias = (arrays[name].ravel() if name in arrays else None for name in ("scale", "bias"))
        results = module.forward(as_matrix(x, problem.options.axes), scale, bias, problem.eps)
        store(arrays, ("y", "inv_rms"), results)

    return one_stage(request, run)


@register("host", RMSNormBackward, FLOATS)
def backward(request: Request[RMSNormBackward]) -> list[HostStage]:
    axes, module = request.problem.options.axes, implementation(request, "rmsnorm")
    names = tuple(request.problem.outputs)

    def run(arrays: Arrays) -> None:
        dy, x = (as_matrix(arrays[name], axes) for name in ("dy", "x"))
        results = module.backward(dy, x, arrays["scale"].ravel(), arrays["inv_rms"].ravel())
        store(arrays, names, results[: len(names)])

    return one_stage(request, run)
