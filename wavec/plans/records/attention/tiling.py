"""Dividing the forward pass among workgroups so that they all end at about the same time."""

from typing import NamedTuple

from wavec.plans.launches import cdiv, round_up
from wavec.plans.records.attention.gpu import MOST_SPLITS, Launches
from wavec.plans.registry import Row

# In iterations of the loop over keys: storing and reading a split's results, and the launch of `combine`.
_SPLIT_COST, _COMBINE_COST = 8, 4
_TIME_ALONE = 0.85  # of a workgroup that has a compute unit to itself, over that of one that shares it
_WORTHWHILE = 0.85  # idle compute units leave power for the others, so a small gain in cycles is none in time


class Tiling(NamedTuple):
    """The arguments of the kernels' `Tiling`, which says what they mean."""

    tiles: int
    token_tiles: int
    sequence_tiles: int
    tile_tokens: int
    pack: int
    packs: int
    kv_heads: int
    units: int
    section: int
    split_tiles: int = 0
    splits: int = 1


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
    each = token_tiles = cdiv(longest, tokens)
    units = sizes.batch * sizes.kv_heads
    if launches.op.packed:
        ragged = launches.tensors["q"].shape[2] // tokens + sizes.batch
        units, token_tiles = sizes.kv_heads, min(ragged, sizes.batch * each)
        each *= token_tiles == sizes.batch * each
    # The last section's longest tiles should end no later than its shortest.
    chiplets = launches.request.topology.chiplets
    wanted = 2 * launches.places(row) if _is_triangular(launches) else 1
    section = round_up(cdiv(wanted, max(token_tiles * packs, 1)), chiplets)
    return Tiling(
        units * token_tiles * packs, token_tiles, each, tokens, pack, packs, sizes.kv_heads, units, section
    )


def split_all(launches: Launches, row: Row, tiling: Tiling, splits: int = 0) -> Tiling:
    """For decoding, which needs only enough workgroups to keep memory busy. `splits` overrides that."""
    iterations = cdiv(_keys_seen(launches, launches.longest_q, tiling.tile_tokens), row["ts_kv"])
    splits = min(splits or launches.splits(row, tiling.tiles, iterations), MOST_SPLITS)
    return tiling._replace(split_tiles=tiling.tiles * (splits > 1), splits=splits)


def split_some(launches: Launches, row: Row, tiling: Tiling) -> Tiling:
    """Splits the keys of the tiles that would keep a few compute units busy after the rest are done."""
    places, tiles = launches.places(row), tiling.tiles
    longest = cdiv(_keys_seen(launches, launches.longest_q, tiling.tile_tokens), row["ts_kv"])
    rounds, tail = divmod(tiles, places)
    if not tail or (rounds and (launches.op.packed or _is_triangular(launches))):  # short tiles fill the gaps
        return tiling

    def time(splits: int) -> float:
        if splits > 1:
            last = cdiv(tail * splits, places) * (cdiv(longest, splits) + _SPLIT_COST) + _COMBINE_COST
            return (rounds * longest + last) / _WORTHWHILE
        is_alone = tail <= launches.request.topology.compute_units < places
        return (rounds + (_TIME_ALONE if is_alone else 1)) * longest

    splits = min(range(1, MOST_SPLITS + 1), key=time)
    return tiling._replace(split_tiles=tail * (splits > 1), splits=splits)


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
