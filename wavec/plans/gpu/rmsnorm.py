"""RMSNorm on the GPU. A row that is longer than a workgroup's block takes a first pass for its sums."""

from collections.abc import Mapping

from wavec.plans.builders import Request, register
from wavec.plans.gpu.common import GPU_FLOATS, REGISTRY_DTYPES, StageList, cdiv, round_up
from wavec.plans.gpu.registries import RMSNORM_BACKWARD, RMSNORM_FORWARD
from wavec.plans.problems.rmsnorm import RMSNormBackward, RMSNormForward, RMSNormProblem
from wavec.plans.registry import Registry, Value
from wavec.plans.stages import KernelStage
from wavec.plans.views import View

_VECTORS = ("scale", "bias", "dscale", "dbias")
_REDUCED_AT_ONCE = 4096  # partial sums that a workgroup loads, or enough more for whole cache lines
_MOST_PARTS_AT_ONCE = 512


class _Launches(StageList):
    def __init__(self, request: Request[RMSNormProblem], registry: Registry) -> None:
        super().__init__(request)
        problem = request.problem
        for name, view in request.tensors.items():
            problem.require(view.dtype in GPU_FLOATS, f"no kernel takes {name} in {view.dtype}")
        columns = max(problem.columns, 1)  # empty rows still get an inv_rms
        key: dict[str, Value] = {"dtype": REGISTRY_DTYPES[problem.inputs["x"].dtype], "columns": columns}
        self.tiles = self.row(registry, key)
        self.grid = cdiv(problem.rows, self.tiles["ts_rows"]), cdiv(columns, self.tiles["ts_columns"])
        shapes = {"inv_rms": (problem.rows,), **dict.fromkeys(_VECTORS, (problem.columns,))}
        self.tensors = {
            name: self.reshape(view, *shapes.get(name, (problem.rows, problem.columns)))
            for name, view in request.tensors.items()
        }

    def arguments(self, *names: str) -> Mapping[str, View | None]:
        return {name: self.tensors.get(name) for name in names}

    def sums(self, kernel: str, *inputs: str) -> View | None:
        """Each block's share of its row's sum, if a row has several blocks."""
        if self.grid[1] == 1:
            return None
        sums = self.request.workspace.allocate((self.request.problem.rows, self.grid[1]), "float32")
        arguments = {**self.arguments(*inputs), "sums": sums}
        self.launch("sums", f"rmsnorm:{kernel}", self.grid, arguments, self.tiles.constants)
        return sums


@register("gpu", RMSNormForward, GPU_FLOATS)
def forward(request: Request[RMSNormForward]) -> list[KernelStage]:
    launches = _Launches(request, RMSNORM_FORWARD)
    arguments = {
        **launches.arguments("x", "scale", "bias", "residual", "y", "total", "inv_rms"),
        "sums": launches.sums("rmsnorm_fwd_sums", "x", "residual"),
        "eps": request.problem.eps,
    }
    launches.launch(
        "rmsnorm_fwd", "rmsnorm:rmsnorm_fwd", launches.grid, arguments, {}, launches.tiles, main=True
    )
    return launches.stages


@register("gpu", RMSNormBackward, GPU_FLOATS)
def backward(request: Request[RMSNormBackward]) -> list[KernelStage]:
    launches, columns = _Launches(request, RMSNORM_BACKWARD), request.problem.columns
    (down, across), inputs = launches.grid, ("dy", "x", "scale", "inv_rms")
    most = cdiv(launches.tiles["workgroups"], across)
    count = min(down, most)
    parts: dict[str, View | None] = {"dbias_parts": None}
    for name in list(request.problem.outputs)[1:]:
        padded = request.workspace.allocate((count, round_up(columns, 4)), "float32")
        parts[f"{name}_parts"] = padded._replace(shape=(count, columns))
    arguments = {
        **launches.arguments(*inputs, "dx"),
        "sums": launches.sums("rmsnorm_bwd_sums", *inputs),
        **parts,
    }
    launches.launch(
        "rmsnorm_bwd", "rmsnorm:rmsnorm_bwd", (count, across), arguments, {}, launches.tiles, main=True
    )
    height = min(1 << (most - 1).bit_length(), _MOST_PARTS_AT_ONCE)
    block = {"ROWS": height, "COLUMNS": max(_REDUCED_AT_ONCE // height, 8 if columns <= 1024 else 32)}
    arguments = {**parts, **launches.arguments("dscale", "dbias")}
    launches.launch(
        "reduce", "rmsnorm:rmsnorm_bwd_reduce", (cdiv(columns, block["COLUMNS"]),), arguments, block
    )
    return launches.stages
