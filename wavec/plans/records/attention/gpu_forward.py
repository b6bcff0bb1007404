"""The launches of attention's forward pass."""

from collections.abc import Mapping
from typing import Any

from wavec.plans.launches import Request, cdiv
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.gpu import MOST_SPLITS, ROW_TILE, Launches
from wavec.plans.records.attention.shapes import DESCALES, AttentionOp
from wavec.plans.stages import KernelStage


def forward(op: AttentionOp, request: Request) -> list[KernelStage]:
    launches = Launches(op, request)
    sizes, constants = launches.sizes, launches.dims | launches.rounding | launches.features
    decodes = _decodes(launches)
    if _heads_can_be_rows(op):
        launches.make_heads_rows()
    arguments = launches.scoring() | launches.named("v", "out", "lse", *DESCALES)
    if decodes:
        _decode(launches, arguments, constants)
    else:
        row = launches.row(registries.ATTENTION_FORWARD, launches.key)
        launches.over_queries("forward:attention_fwd", arguments, constants, row, main=True)
    if op.options.probabilities:
        arguments = launches.scoring() | launches.named("lse", "probs", "q_descale", "k_descale")
        constants |= {"BLOCK": ROW_TILE}
        grid = (sizes.batch * sizes.heads * cdiv(sizes.queries, ROW_TILE),)
        launches.launch("probabilities", "attention.probabilities:probabilities", grid, arguments, constants)
    return launches.finish()


def _decodes(launches: Launches) -> bool:
    """Whether the queries are a few new tokens, or a chunk of a long prompt that leaves the GPU idle."""
    queries, keys = launches.longest_q, launches.longest_k
    idle = 2 * launches.query_tiles(64) <= launches.request.topology.compute_units
    return keys >= registries.FEWEST_DECODED_KEYS and (
        queries <= registries.MOST_DECODED_QUERIES or (idle and 4 * queries <= keys)
    )


def _heads_can_be_rows(op: AttentionOp) -> bool:
    """Whether there is one query, and none of its scores depends on its head's or its own position."""
    options = op.options
    sees_all = options.window_left < 0 and (options.bottom_right or options.window_right < 0)
    by_position = options.dropout_p or options.probabilities or {"alibi_slopes", "sinks"} & op.inputs.keys()
    return op.shape.queries == 1 and sees_all and not by_position and not op.packed


def _decode(launches: Launches, arguments: dict[str, Any], constants: Mapping[str, Any]) -> None:
    row = launches.row(registries.ATTENTION_DECODE, launches.key)
    count = min(
        launches.splits(row, launches.query_tiles(row["ts_qo"]), cdiv(launches.longest_k, row["ts_kv"])),
        MOST_SPLITS,
    )
    out, maxima, sums = (
        launches.allocate((count, *arguments[name].shape), "float32") for name in ("out", "lse", "lse")
    )
    arguments = arguments | {"out": out, "lse": maxima, "row_sums": sums}
    launches.over_queries("forward:attention_fwd", arguments, constants, row, main=True, key_splits=count)
    arguments = launches.named("out", "lse", "cu_seqlens_q") | {"longest_q": launches.longest_q}
    arguments |= {
        "out_parts": out.permute(1, 2, 3, 0, 4),
        "row_maxima": maxima.permute(1, 2, 3, 0),
        "row_sums": sums.permute(1, 2, 3, 0),
    }
    constants = launches.rounding | {"VALUE_DIM": launches.dims["VALUE_DIM"], "PARTS": MOST_SPLITS}
    launches.launch("combine", "attention.combine:combine", (launches.query_tiles(1),), arguments, constants)
