"""The launches of attention's backward pass."""

import math
from collections.abc import Mapping
from typing import Any

from wavec.plans.launches import Request, cdiv, round_up
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.gpu import LONGEST_SEQUENCE, MOST_SPLITS, ROW_TILE, Launches
from wavec.plans.records.attention.shapes import AttentionOp
from wavec.plans.registry import Row
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.references import dropout
from wavec.references.traces import CAPTURED

_SPLIT_COST = 256  # in queries: a workgroup could visit this many in the time that its partial sums take
_ROUNDS = 3  # of workgroups, in a section of uneven tiles
_ADD_HEADS_TILE, _MEASURED_TOKENS = 32, 256


def backward(op: AttentionOp, request: Request) -> list[KernelStage]:
    """`dqdkdv` adds to dq atomically, in place (A16) or in float32 (A32), or leaves it to the `dq` stage."""
    launches, options = Launches(op, request), op.options
    key, dq, constants = launches.key, launches.tensors["dq"], launches.constants
    row = launches.row(registries.DQDKDV, key)
    captured = launches.named(*(name for name in op.outputs if name[1:] in CAPTURED))
    op.require(
        not (captured and options.deterministic),
        "the gradient of a captured tensor is not deterministic on a GPU",
    )
    atomics = bool(row["atomics"]) and not (options.deterministic or captured)
    converts = atomics and options.atomic32 and dq.dtype != "float32"
    sums = launches.allocate(dq.shape, "float32") if converts else dq if atomics else None
    launches.tensors["statistics"] = statistics = launches.allocate((*dq.shape[:3], 4), "float32")
    shared = launches.scoring() | launches.named("do", "statistics")
    for_statistics = launches.named("out", "lse", "dlse")

    scales_operands = (request.target, key["dtype"]) == ("gfx90a", "fp16")
    if atomics or scales_operands:
        arguments, for_statistics = shared | for_statistics | {"dq": sums}, {}
        launches.over_queries("accumulation:odo", arguments, constants, launches.row(registries.ODO, key))
    shared |= launches.named("v")
    if scales_operands:
        _dsinks(launches)  # before the statistics are scaled
        third: Any = {
            "shape": dq.shape[:3],
            "strides": statistics.strides[:3],
            "offset": statistics.offset + 8,
        }
        launches.tensors["minus_delta"] = statistics._replace(**third)
        shared |= _scaled_operands(launches)
    if not atomics:
        dq_row = launches.row(registries.DQ, key)
        section = _section(launches, dq_row, launches.query_tiles(dq_row["dq_ts_qo"]))
        arguments = shared | for_statistics | captured | {"dq": dq, "section": section}
        launches.over_queries("backward:dq", arguments, constants, dq_row)
    _dqdkdv(launches, shared | {"dq": _flattened(launches, sums) if sums and converts else sums}, row)
    if converts:
        constants = launches.rounding | {"DIM": launches.dims["DIM"]}
        row = launches.row(registries.DQ_CONVERT, key)
        launches.over_queries("accumulation:dq_convert", {"sums": sums, "dq": dq}, constants, row)
    if not scales_operands:
        _dsinks(launches)
    if "dmask" in op.outputs:
        _dmask(launches, shared)
    return launches.finish()


def _flattened(launches: Launches, sums: View) -> View | None:
    """Each head's rows end to end, if they fill its tiles: the kernel then knows their stride."""
    batch, heads, tokens, dim = sums.shape
    fits = dim == launches.dims["DIM"] and tokens * dim <= LONGEST_SEQUENCE
    return sums.reshape(batch, heads, tokens * dim) if fits else sums


def _section(launches: Launches, row: Row, workgroups: int) -> int:
    """Few key heads at a time share L2 best, but uneven tiles even out only over several rounds."""
    each = max(workgroups // max(launches.sizes.batch * launches.sizes.kv_heads, 1), 1)
    is_uneven = launches.features["BAND"] != "none" or launches.op.packed or launches.op.has_blocks
    heads = cdiv(_ROUNDS * launches.places(row), each) if is_uneven else 1
    return round_up(heads, launches.request.topology.chiplets)


def _dqdkdv(launches: Launches, arguments: Mapping[str, Any], row: Row) -> None:
    tiles = launches.sizes.batch * launches.sizes.kv_heads * cdiv(launches.longest_k, row["ts"])
    count, parts = _head_splits(launches, row, tiles), launches.named("dk", "dv")
    if count > 1:
        parts = {
            name: launches.allocate((view.shape[0], view.shape[1] * count, *view.shape[2:]), "float32")
            for name, view in parts.items()
        }
    arguments, grid = {**arguments, **parts, "longest_k": launches.longest_k}, (tiles * count,)
    lists, constants = launches.block_lists(of_queries=True)
    arguments |= lists | {"section": _section(launches, row, tiles * count)}
    launches.launch(
        "dqdkdv", "attention.backward:dqdkdv", grid, arguments, launches.constants | constants, row, main=True
    )
    if count > 1:
        _add_heads(launches, parts)


def _dsinks(launches: Launches) -> None:
    if "sinks" in launches.tensors:
        arguments = launches.named("sinks", "statistics", "dsinks", "cu_seqlens_q")
        launches.launch("dsinks", "attention.biases:dsinks", (launches.sizes.heads,), arguments, {})


def _dmask(launches: Launches, arguments: Mapping[str, Any]) -> None:
    batch, heads, *tile = (dmask := launches.tensors["dmask"]).shape
    block = ROW_TILE if max(launches.dims.values()) <= 128 else 32
    grid = (batch * heads * math.prod(cdiv(size, block) for size in tile),)
    summed = tuple(axis for axis in (0, 1) if tile[axis] == 1)
    constants = launches.constants | {"SUMMED": summed, "BLOCK": block}
    launches.launch("dmask", "attention.biases:dmask", grid, {**arguments, "dmask": dmask}, constants)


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


def _head_splits(launches: Launches, row: Row, tiles: int) -> int:
    """How many workgroups split the query heads of each tile of keys, where the tiles leave the GPU idle."""
    group, queries = launches.sizes.heads // launches.sizes.kv_heads, launches.longest_q
    # Under a causal mask a short tile and a long one take the time of the longest.
    is_triangular = launches.features["BAND"] == "causal" or launches.op.has_blocks
    places = launches.places(row) * (2 if is_triangular else 1)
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
    arguments = launches.named("dk", "dv", "cu_seqlens_k") | {"longest_k": launches.longest_k}
    arguments |= {f"{name}_parts": view for name, view in parts.items()}
    constants = launches.rounding | {"DIMS": tuple(launches.dims.values()), "BLOCK_K": _ADD_HEADS_TILE}
    launches.launch("add_heads", "attention.accumulation:add_heads", grid, arguments, constants)
