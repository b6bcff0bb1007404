"""The scaled GEMM on the GPU."""

from wavec.plans.builders import Request, register
from wavec.plans.gpu.common import GPU_FLOATS, LONGEST_AXIS, StageList, cdiv, splits
from wavec.plans.gpu.registries import SCALED_GEMM
from wavec.plans.problems.mx import ScaledMatmul
from wavec.plans.registry import Value
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.references.mx import (
    BLOCK,
    SHUFFLE_ORDER,
    SHUFFLE_PADDING,
    SHUFFLED_ROWS,
    WEIGHT_ROWS,
    shuffle_parts,
    shuffled_shape,
)

_SHUFFLED_DEPTH = BLOCK * SHUFFLE_PADDING[1]
_SHUFFLED_AT_ONCE = 128  # columns of scales
_ADDED_AT_ONCE = 1024  # results


@register("gpu", ScaledMatmul, ["uint8"], ["uint8"])
def matmul(request: Request[ScaledMatmul]) -> list[KernelStage]:
    launches, problem, tensors = StageList(request), request.problem, request.tensors
    options, m, n, k = problem.options, problem.m, problem.n, problem.k
    problem.require(
        request.target == "gfx950", f"only gfx950 has scaled matrix instructions, not {request.target}"
    )
    problem.require(options.out_dtype in GPU_FLOATS, f"no kernel writes {options.out_dtype}")
    longest = LONGEST_AXIS // (4 * (WEIGHT_ROWS if options.shuffled_b else 1))
    problem.require(k <= longest, f"an index into K = {k} would overflow 32 bits")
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
    parts = splits(row, tiles, cdiv(k, row["ts_k"]))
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
    padded = [launches.request.workspace.allocate(shuffled_shape(*view.shape), "uint8") for view in plain]
    a, b = (_as_bands(launches, view) for view in padded)
    grid = a.shape[0] + b.shape[0], cdiv(padded[0].shape[1], _SHUFFLED_AT_ONCE)
    arguments = {"a_plain": plain[0], "b_plain": plain[1], "a_shuffled": a, "b_shuffled": b}
    launches.launch("shuffle_scales", "mx:shuffle_scales", grid, arguments, {"COLUMNS": _SHUFFLED_AT_ONCE})
    return [a, b]


def _unshuffled(launches: StageList, scales: View, shape: tuple[int, int]) -> View:
    parts = shuffle_parts(*scales.shape)
    source = launches.reshape(scales, *(parts[axis] for axis in SHUFFLE_ORDER))
    plain = launches.compact(source.permute(*map(SHUFFLE_ORDER.index, range(len(parts)))))
    return launches.reshape(plain, *scales.shape)._replace(shape=shape)
