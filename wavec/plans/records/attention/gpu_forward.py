"""The launches of attention's forward pass."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavec.errors import Unsupported
from wavec.plans.launches import Request, cdiv, round_up
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.gpu import ROW_TILE, Launches
from wavec.plans.records.attention.shapes import DESCALES, KEY_LISTS, AttentionOp
from wavec.plans.records.attention.tiling import (
    Tiling,
    device_lengths,
    percent_filled,
    split_all,
    split_some,
    tile_queries,
)
from wavec.plans.registry import BUILT_IN, Row
from wavec.plans.stages import KernelStage
from wavec.plans.views import TensorSpec, View

_USUAL_DIM = 128
_WIDE_SIDE, _WIDEST_GROUPED = 32, 320  # of an MFMA; of a key and a value together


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
    decodes = launches.longest_q <= registries.MOST_DECODED_QUERIES
    packs_heads = _packs_heads(launches, decodes)
    row = row or _choose_row(launches, decodes, packs_heads, bool(cache))
    tiling = tile_queries(launches, row, packs_heads)
    if decodes or splits:
        tiling = split_all(launches, row, tiling, splits)
    else:
        tiling = split_some(launches, row, tiling)

    shared = launches.named("out", "lse", "cu_seqlens_q") | tiling._asdict() | _parts(launches, tiling)
    shared["lengths"] = device_lengths(launches)
    arguments = launches.scoring() | launches.named("v", *DESCALES) | shared | dict(cache or {})
    if decodes:  # whose mask grows by a key at a time
        arguments["short_mask"], arguments["mask"] = arguments["mask"], None
    constants = {**launches.constants, "PACKS_HEADS": packs_heads, **constants}
    if not (decodes or cache) and _groups_keys(launches, row):
        constants["KEY_GROUPS"] = 2
    grid = (tiling.workgroups,)
    launches.launch("attention_fwd", "attention.forward:attention_fwd", grid, arguments, constants, row, True)
    _combine(launches, tiling, shared, decodes or bool(cache))


def _choose_row(launches: Launches, decodes: bool, packs_heads: bool, serves: bool) -> Row:
    if decodes:
        row = launches.row(registries.ATTENTION_DECODE, launches.key)
        heads = launches.sizes.heads // launches.sizes.kv_heads if packs_heads else 1
        if launches.longest_q * heads <= 2 * row["ts_qo"]:
            return row
    row = launches.row(registries.ATTENTION_FORWARD, launches.key)
    folder = Path(row.location.file).parents[1]
    if launches.op.has_blocks and folder == BUILT_IN:
        # Under a block mask, the longest tile sets the time. The wider heads' row takes it in fewer steps.
        widths = {name: max(int(launches.key[name]), _USUAL_DIM) for name in ("hdim_q", "hdim_v")}
        row = launches.row(registries.ATTENTION_FORWARD, launches.key | widths)
    if decodes or serves or launches.op.has_blocks:  # a serving loop keeps to one code object
        return row
    try:
        large = launches.row(registries.ATTENTION_LARGE, launches.key)
    except Unsupported:
        return row
    # A user's or a bundle's row gives way only to one from the same folder. A built-in large row does not
    # replace a row for narrower heads, which it would pad.
    other = Path(large.location.file).parents[1]
    if folder not in (BUILT_IN, other) or (other == BUILT_IN and large["hdim_q"] > row["hdim_q"]):
        return row
    return large if percent_filled(launches, large, packs_heads) >= large["fill"] else row


def _groups_keys(launches: Launches, row: Row) -> bool:
    """Whether pairs of waves share their queries and halve the keys, which takes twice the registers.

    On gfx942 the reads of LDS would take the largest share of the power, and so hold the clock down.
    """
    key, options, waves = launches.key, launches.op.options, row.constants["WAVES"]
    is_plain = not (key["dropout"] or key["bias"] or options.score_mod or options.mask_mod)
    has_room = row.constants["WAVES_PER_SIMD"] == 1 and sum(launches.dims.values()) <= _WIDEST_GROUPED
    divides = waves == 4 and (row["ts_qo"], row["ts_kv"]) == (waves * _WIDE_SIDE, 2 * _WIDE_SIDE)
    applies = launches.request.target == "gfx942" and key["dtype"] in ("bf16", "fp16")
    return applies and is_plain and has_room and divides and not launches.op.has_blocks


def _packs_heads(launches: Launches, decodes: bool) -> bool:
    """Dropout and block lists are laid over one head's rows. Masks and mods are only faster so."""
    options, lists = launches.op.options, launches.named(*KEY_LISTS).values()
    if options.dropout_p or any(view and view.strides[1] for view in lists):
        return False
    return decodes or not ("mask" in launches.tensors or options.score_mod or options.mask_mod or any(lists))


def _parts(launches: Launches, tiling: Tiling) -> dict[str, View]:
    """One code object serves whether or not keys are split. If none are, no workspace is allocated."""
    rows = round_up(tiling.pack * min(tiling.tile_tokens, launches.longest_q), 2)
    shape, lse = (tiling.parts, rows), launches.tensors["lse"]
    specs = dict.fromkeys(("row_maxima", "row_sums"), TensorSpec(shape, "float32"))
    specs["results"] = TensorSpec((*shape, launches.dims["VALUE_DIM"]), "float32")
    if tiling.split_tiles:
        return {name: launches.allocate(*spec) for name, spec in specs.items()}
    return {name: View.contiguous(lse.buffer, spec, lse.offset) for name, spec in specs.items()}


def _combine(launches: Launches, tiling: Tiling, arguments: Mapping[str, Any], serves: bool) -> None:
    """A loop that `serves` must never stop to compile, so a form that is not needed gets an empty grid."""
    (_, rows, columns), split = arguments["results"].shape, tiling.split_tiles
    # Each form is for at least so many splits a tile, and at most so many rows in all.
    forms = {
        (48, 512): {"ROWS": 1, "COLUMNS": 32, "PARTS": 64},
        (4, 8192): {"ROWS": 1, "COLUMNS": 256 if columns > 256 else 128, "PARTS": 16},
        (0, math.inf): {"ROWS": 4, "COLUMNS": 128, "PARTS": 1},
    }
    needed = next(form for form in forms if tiling.parts >= form[0] * split and split * rows <= form[1])
    for form, constants in forms.items():
        if (tiles := split * (form == needed)) or serves:
            grid = max(tiles, 1), max(cdiv(rows, constants["ROWS"]), 1), cdiv(columns, constants["COLUMNS"])
            launches.launch(
                "combine", "attention.combine:combine", grid, arguments, launches.rounding | constants
            )
            launches.stages[-1] = replace(launches.stages[-1], grid=(tiles, *grid[1:]))
