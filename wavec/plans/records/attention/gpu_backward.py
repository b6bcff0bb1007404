"""The launches of attention's backward pass."""

from collections.abc import Mapping

from wavec.plans.launches import Request, cdiv
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.gpu import MOST_SPLITS, ROW_TILE, Launches
from wavec.plans.records.attention.shapes import AttentionOp
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.references import dropout

_SPLIT_COST = 256  # in queries: a workgroup could visit this many in the time that its partial sums take
_ADD_HEADS_TILE, _MEASURED_TOKENS = 32, 256


def backward(op: AttentionOp, request: Request) -> list[KernelStage]:
    """`dqdkdv` adds to dq atomically, in place (A16) or in float32 (A32), or leaves it to the `dq` stage."""
    launches, options, allocate = Launches(op, request), op.options, request.workspace.allocate
    sizes, key, dq = launches.sizes, launches.key, launches.tensors["dq"]
    row = launches.row(registries.DQDKDV, key)
    atomics = bool(row["atomics"]) and not options.deterministic
    launches.tensors["minus_delta"] = allocate(dq.shape[:3], "float32")
    sums = allocate(dq.shape, "float32") if atomics and options.atomic32 else dq

    arguments = launches.named("out", "do", "minus_delta", "dlse") | {"dq": sums}
    constants = launches.dims | {"ZERO_DQ": atomics}
    launches.over_queries("backward:odo", arguments, constants, launches.row(registries.ODO, key))

    shared = launches.scoring() | launches.refined_lse() | launches.named("v", "do", "minus_delta")
    if (request.target, key["dtype"]) == ("gfx90a", "fp16"):
        shared |= _scaled_operands(launches)
    constants = launches.dims | launches.rounding | launches.features
    tiles = sizes.batch * sizes.kv_heads * cdiv(launches.longest_k, row["ts"])
    count, parts = _head_splits(launches, tiles), launches.named("dk", "dv")
    if count > 1:
        parts = {
            name: allocate((view.shape[0], view.shape[1] * count, *view.shape[2:]), "float32")
            for name, view in parts.items()
        }
    arguments = shared | parts | {"dq": sums if atomics else None}
    arguments |= {"batches": sizes.batch, "longest_k": launches.longest_k}
    grid = (tiles * count,)
    launches.launch("dqdkdv", "attention.backward:dqdkdv", grid, arguments, constants, row, main=True)
    if count > 1:
        _add_heads(launches, parts)

    if not atomics:
        launches.over_queries("backward:dq", shared | {"dq": dq}, constants, launches.row(registries.DQ, key))
    elif options.atomic32:
        constants, row = launches.rounding | {"DIM": key["hdim_q"]}, launches.row(registries.DQ_CONVERT, key)
        launches.over_queries("backward:dq_convert", {"sums": sums, "dq": dq}, constants, row)
    return launches.finish()


def _scaled_operands(launches: Launches) -> dict[str, View]:
    """The arguments that keep float16 clear of the denormals, which gfx90a's matrix cores flush."""
    op, allocate = launches.op, launches.allocate
    batch, kv_heads = launches.sizes.batch, launches.sizes.kv_heads
    count = min(cdiv(max(launches.longest_q, launches.longest_k, 1), _MEASURED_TOKENS), MOST_SPLITS)
    extents, factors = (allocate((batch, kv_heads, *shape), "float32") for shape in ((3, count), (4,)))
    arguments = launches.named("v", "do", "minus_delta", "cu_seqlens_q", "cu_seqlens_k")
    grid: tuple[int, ...] = batch * kv_heads, count
    constants = {"VALUE_DIM": launches.dims["VALUE_DIM"]}
    launches.launch(
        "measure", "attention.scale_factors:measure", grid, arguments | {"extents": extents}, constants
    )
    arguments = {"extents": extents, "found": factors, "scale": op.scale}
    arguments["keep_scale"] = dropout.keep_scale(op.options.dropout_p)
    launches.launch("choose_lifts", "attention.scale_factors:choose_scale_factors", grid[:1], arguments, {})
    scaled, grid = allocate(*launches.tensors["do"].spec), (launches.query_tiles(ROW_TILE),)
    arguments = launches.named("do", "minus_delta", "cu_seqlens_q") | {"scaled": scaled, "factors": factors}
    arguments, constants = arguments | {"longest_q": launches.longest_q}, constants | {"BLOCK_Q": ROW_TILE}
    launches.launch("scale_upstream", "attention.scale_factors:scale_upstream", grid, arguments, constants)
    return {"scale_factors": factors, "do": scaled}


def _head_splits(launches: Launches, tiles: int) -> int:
    """How many workgroups split the query heads of each tile of keys, where the tiles leave the GPU idle."""
    group, queries = launches.sizes.heads // launches.sizes.kv_heads, launches.longest_q
    # Under a causal mask a short tile and a long one take the time of the longest.
    places = launches.request.topology.compute_units * (2 if launches.features["BAND"] == "causal" else 1)
    saves_workspace = not launches.op.options.atomic32  # which is what A16 is for
    if queries < registries.FEWEST_SPLIT_QUERIES or saves_workspace:
        return 1
    return min(
        (count for count in range(1, min(group, 4 * places // max(tiles, 1)) + 1) if group % count == 0),
        key=lambda count: cdiv(tiles * count, places) * (group // count * queries + _SPLIT_COST),
        default=1,
    )


def _add_heads(launches: Launches, parts: Mapping[str, View]) -> None:
    grid = (launches.sizes.batch * launches.sizes.kv_heads * cdiv(launches.longest_k, _ADD_HEADS_TILE),)
    for name, dim in (("dk", "DIM"), ("dv", "VALUE_DIM")):
        arguments = launches.named("cu_seqlens_k") | {"longest_k": launches.longest_k}
        arguments |= {"parts": parts[name], "gradient": launches.tensors[name]}
        constants = launches.rounding | {"DIM": launches.dims[dim], "BLOCK_K": _ADD_HEADS_TILE}
        launches.launch(f"add_{name}", "attention.combine:add_heads", grid, arguments, constants)
