"""Dividing the forward pass among workgroups so that they all end at about the same time."""

import math
from typing import NamedTuple

from wavec.plans.launches import cdiv, round_up
from wavec.plans.records.attention.gpu import Launches
from wavec.plans.records.attention.registries import FEWEST_KEYS_OF_LARGE_TILES
from wavec.plans.registry import Row
from wavec.plans.views import View

_MOST_SPLITS, _FEWEST_ITERATIONS = 128, 4  # of a tile; of a split
_MOST_BALANCED = 256  # sequences, whose lengths the kernels' `Tiling` loads as one tile
# In the keys that a workgroup could visit meanwhile: a split's results, and the launch of `combine`.
_SPLIT_COST, _COMBINE_COST = 512, 256
_TIME_ALONE = 0.85  # of a workgroup that has a compute unit to itself, over that of one that shares it
_WORTHWHILE = 0.85  # idle compute units leave power for the others, so a small gain in cycles is none in time


class Tiling(NamedTuple):
    """The arguments of the kernels' `Tiling`, which says what they mean."""

    tiles: int
    token_tiles: int
    tile_tokens: int
    pack: int
    packs: int
    kv_heads: int
    units: int
    section: int
    ragged: bool
    split_tiles: int = 0
    splits: int = 1
    shared_splits: int = 0
    most_seen: int = 0

    @property
    def parts(self) -> int:
        """The splits of all split tiles."""
        batch = self.units // self.kv_heads
        return (
            self.shared_splits * self.tiles // batch if self.shared_splits else self.split_tiles * self.splits
        )

    @property
    def workgroups(self) -> int:
        return self.tiles - self.split_tiles + self.parts


def tile_queries(launches: Launches, row: Row, packs_heads: bool) -> Tiling:
    """Heads that share keys share a tile. It then spans fewer tokens, and so fewer keys that a mask hides."""
    sizes, rows, longest = launches.sizes, row["ts_qo"], launches.longest_q
    group = sizes.heads // sizes.kv_heads
    packs_of = [pack for pack in range(min(group, rows), 1, -1) if packs_heads and group % pack == 0]

    def work(pack: int) -> int:
        tokens = rows // pack
        return group // pack * cdiv(longest, tokens) * (_keys_seen(launches, longest // 2, tokens) + rows)

    pack = min([*packs_of, 1], key=work)
    tokens, packs = rows // pack, group // pack
    token_tiles, units = cdiv(longest, tokens), sizes.batch * sizes.kv_heads
    needed = launches.tensors["q"].shape[2] // tokens + sizes.batch
    if ragged := launches.op.packed and needed < sizes.batch * token_tiles:
        token_tiles, units = needed, sizes.kv_heads
    # The last section's longest tiles should end no later than its shortest.
    chiplets = launches.request.topology.chiplets
    wanted = 2 * launches.places(row) if _is_triangular(launches) else 1
    section = round_up(cdiv(wanted, max(token_tiles * packs, 1)), chiplets)
    tiles = units * token_tiles * packs
    return Tiling(tiles, token_tiles, tokens, pack, packs, sizes.kv_heads, units, section, ragged)


def split_all(launches: Launches, row: Row, tiling: Tiling, splits: int = 0) -> Tiling:
    """For decoding, which needs only enough workgroups to keep memory busy. `splits` overrides that."""
    keys, batch = _keys_seen(launches, launches.longest_q, tiling.tile_tokens), launches.sizes.batch
    workgroups = launches.workgroups(row) if "workgroups" in row.values else launches.places(row)
    most = max(min(keys // (_FEWEST_ITERATIONS * row["ts_kv"]), _MOST_SPLITS), 1)
    can_balance = device_lengths(launches) and not tiling.ragged and 1 < batch <= _MOST_BALANCED
    if can_balance and not splits and most > 1 and 0 < tiling.tiles < 2 * workgroups:
        shared = min(max(workgroups * batch // tiling.tiles, 2 * batch), most * batch)
        return tiling._replace(
            section=tiling.units, split_tiles=tiling.tiles, shared_splits=shared, most_seen=keys
        )
    splits = min(splits, _MOST_SPLITS) or max(min(workgroups // max(tiling.tiles, 1), most), 1)
    return tiling._replace(split_tiles=tiling.tiles * (splits > 1), splits=splits)


def device_lengths(launches: Launches) -> View | None:
    lengths = launches.tensors.get("cache_seqlens")
    return None if lengths is None or lengths.by_value else lengths


def split_some(launches: Launches, row: Row, tiling: Tiling) -> Tiling:
    """Splits the keys of the tiles that would keep a few compute units busy after the rest are done."""
    places, tiles = launches.places(row), tiling.tiles
    longest = _keys_seen(launches, launches.longest_q, tiling.tile_tokens)
    rounds, tail = divmod(tiles, places)
    if not tail or (rounds and (launches.op.packed or _is_triangular(launches))):  # short tiles fill the gaps
        return tiling

    def time(splits: int) -> float:
        if splits > 1:
            last = cdiv(tail * splits, places) * (cdiv(longest, splits) + _SPLIT_COST) + _COMBINE_COST
            return (rounds * longest + last) / _WORTHWHILE
        is_alone = tail <= launches.request.topology.compute_units < places
        return (rounds + (_TIME_ALONE if is_alone else 1)) * longest

    splits = min(
        range(1, min(longest // (_FEWEST_ITERATIONS * row["ts_kv"]), _MOST_SPLITS) + 1), key=time, default=1
    )
    return tiling._replace(split_tiles=tail * (splits > 1), splits=splits)


def percent_filled(launches: Launches, row: Row, packs_heads: bool) -> int:
    """How much of the GPU a row's tiles keep at useful work until the last ends. 0 with too few keys."""
    tiling, places = split_some(launches, row, tile_queries(launches, row, packs_heads)), launches.places(row)
    keys = _keys_seen(launches, launches.longest_q, 1)
    if not tiling.tiles or keys < FEWEST_KEYS_OF_LARGE_TILES:
        return 0
    batch, heads, tokens, _ = launches.tensors["q"].shape
    useful, workgroups = batch * heads * tokens / (tiling.tiles * row["ts_qo"]), tiling.workgroups
    busy = workgroups / 2 / places if _is_triangular(launches) else workgroups / round_up(workgroups, places)
    each = keys * tiling.tiles / workgroups
    useful *= each / (each + (_SPLIT_COST + _COMBINE_COST) * (tiling.splits > 1))
    return math.ceil(100 * useful * min(busy, 1))


def _keys_seen(launches: Launches, first: int, tokens: int) -> int:
    """By so many queries of the longest sequence, from `first` on or at its end."""
    (left, right), queries, keys = launches.window, launches.longest_q, launches.longest_k
    diagonal = max(min(first, queries - tokens), 0) + (keys - queries) * launches.op.options.bottom_right
    start = 0 if left < 0 else max(diagonal - left, 0)
    stop = keys if right < 0 else min(diagonal + min(tokens, queries) + right, keys)
    return max(stop - start, 0)


def _is_triangular(launches: Launches) -> bool:
    """Whether the first queries see far fewer keys than the last, as they do under most block masks."""
    return launches.op.has_blocks or 2 * _keys_seen(launches, 0, 1) < _keys_seen(
        launches, launches.longest_q, 1
    )
