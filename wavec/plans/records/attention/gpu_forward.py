"""The launches of attention's forward pass."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from wavec.plans.launches import Request, cdiv, round_up
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.gpu import ROW_TILE, Launches
from wavec.plans.records.attention.shapes import DESCALES, KEY_LISTS, AttentionOp
from wavec.plans.records.attention.tiling import split_all, split_some, tile_queries
from wavec.plans.registry import Row
from wavec.plans.stages import KernelStage
from wavec.plans.views import TensorSpec, View


def forward(op: AttentionOp, request: Request) -> list[KernelStage]:
    launches = Launches(op, request)
    attend(launches)
    if op.options.probabilities:
        arguments = launches.scoring() | launches.named("lse", "probs", "q_descale", "k_descale")
        constants = launches.constants | {"BLOCK": ROW_TILE}
        grid = (op.shape.batch * op.shape.heads * cdiv(op.shape.queries, ROW_TILE),)
        launches.launch("probabilities", "attention.probabilities:probabilities", grid, arguments, constants)
    return launches.finish()


def attend(
    launches: Launches,
    cache: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] = {},
    row: Row | None = None,
    splits: int = 0,
) -> None:
    """The forward kernel, and `combine` if it splits any keys. `cache` has a cache's further arguments."""
    op = launches.op
    decodes = launches.longest_q <= registries.MOST_DECODED_QUERIES
    # Dropout's mask is laid over the rows of one head, and a mask tensor is read faster so.
    packs_heads = not op.options.dropout_p and (decodes or "mask" not in op.inputs)
    if (
        op.options.score_mod or op.options.mask_mod or op.has_blocks
    ):  # so are a mod's, and each head has its lists
        lists = [view for name, view in launches.tensors.items() if name in KEY_LISTS]
        packs_heads = decodes and not any(view.strides[1] for view in lists)
    row = row or launches.row(
        registries.ATTENTION_DECODE if decodes else registries.ATTENTION_FORWARD, launches.key
    )
    tiling = tile_queries(launches, row, packs_heads)
    tiling = (
        split_all(launches, row, tiling, splits) if decodes or splits else split_some(launches, row, tiling)
    )

    parts = (
        tiling.split_tiles,
        tiling.splits,
        round_up(tiling.pack * min(tiling.tile_tokens, launches.longest_q), 2),
    )
    shared = launches.named("out", "lse", "cu_seqlens_q") | tiling._asdict()
    shared["out_parts"] = _scratch(launches, *parts, launches.dims["VALUE_DIM"])
    shared |= {name: _scratch(launches, *parts) for name in ("row_maxima", "row_sums")}
    arguments = {**launches.scoring(), **launches.named("v", *DESCALES), **shared, **(cache or {})}
    if decodes:  # whose mask grows by a key at a time
        arguments["short_mask"], arguments["mask"] = arguments["mask"], None
    constants = {**launches.constants, "PACKS_HEADS": packs_heads, **constants}
    grid = (tiling.tiles + tiling.split_tiles * (tiling.splits - 1),)
    launches.launch("attention_fwd", "attention.forward:attention_fwd", grid, arguments, constants, row, True)

    # Decoding has few rows with many parts each.
    rows, at_once, waves = (1, 16, 1) if decodes else (16, 2, 4)
    constants = launches.rounding | {"VALUE_DIM": launches.dims["VALUE_DIM"]}
    constants |= {"ROWS": rows, "PARTS": at_once, "WAVES": waves}
    grid = tiling.split_tiles, cdiv(parts[2], rows)
    if tiling.split_tiles:
        launches.launch("combine", "attention.combine:combine", grid, shared, constants)
    elif decodes or cache:  # a serving loop must not stop to compile it when its sequences have grown
        launches.launch("combine", "attention.combine:combine", (1,), shared, constants)
        launches.stages[-1] = replace(launches.stages[-1], grid=(0, 1, 1))


def _scratch(launches: Launches, *shape: int) -> View:
    """One code object serves whether or not keys are split. If none are, no workspace is allocated."""
    lse = launches.tensors["lse"]
    empty = View.contiguous(lse.buffer, TensorSpec(shape, "float32"), lse.offset)
    return launches.allocate(shape, "float32") if shape[0] else empty
