"""Merges a kernel's Python objects where two run-time paths meet.

The merged state has one object for each pair that the two paths hold in the same place. An object paired with
itself stays, and is changed in place. Any other pair gets a stand-in. So lists that were swapped stay
distinct, and two names for one list still share it.
"""

import copy
from collections.abc import Callable, Collection, Iterable
from typing import Any

from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.dtypes import Number
from wavec.lang.state import (
    IGNORED,
    UNBOUND,
    Parts,
    Scope,
    Snapshot,
    Undefined,
    fill,
    held_besides_parts,
    kind_of,
    parts_of,
    rebuilt,
    same_keys,
    same_parts,
)
from wavec.lang.tile import Region, RunTime, Tile, as_python, common_dtype, common_shape, describe

Leaf = Callable[[Any, Any], Tile]


class Mismatch(Exception):
    """Two values cannot be one run-time value."""


def joined(first: Any, second: Any) -> Tile:
    """A run-time value, yet to be bound, of a type that holds either of two numbers or tiles."""
    values = [value for value in (first, second) if value is not IGNORED]
    tiles = [value for value in values if isinstance(value, Tile)]
    if any(tile.shared for tile in tiles):
        raise Mismatch("is a tile in LDS chosen at run time: read it into registers with wl.load first")
    dtype, kinds = common_dtype(values), {tile.dtype.kind for tile in tiles}
    is_signed = "signed" in kinds or any(isinstance(value, int) and value < 0 for value in values)
    if len({tile.shape for tile in tiles}) > 1 or (dtype is dtypes.u64 and is_signed):
        raise _differs(first, second)
    if dtype is not dtypes.bool_ and (len(tiles) < len(values) or (dtype.is_float and len(kinds) > 1)):
        dtype = dtypes.widened(dtype) if tiles else dtypes.promote(dtype, tracer().index_type)
    return Tile.unbound(dtype, common_shape(values))


def _differs(first: Any, second: Any) -> Mismatch:
    return Mismatch(f"is {describe(first)} on one run-time path and {describe(second)} on another")


class Merge:
    """Makes what `roots` lead to hold its contents in either of two snapshots.

    `leaf` gives the run-time value that stands for two numbers or tiles that differ, or for a tile that would
    end with `region`. The objects of `first` whose ids are `reusable` serve as their own stand-ins.
    """

    def __init__(
        self,
        roots: Iterable[Scope],
        first: Snapshot,
        second: Snapshot,
        leaf: Leaf,
        region: Region | None,
        reusable: Collection[int] = (),
    ) -> None:
        self.first, self.second, self.leaf, self.region = first, second, leaf, region
        self.pairs: dict[tuple[int, int], tuple[Any, Any, Any]] = {}  # each pair, and what stands for it
        self.broken: dict[int, tuple[Any, str]] = {}  # the objects that could not be merged, and why
        self._reusable, self._reused = reusable, set[int]()
        self._contents: list[tuple[Any, Parts]] = []
        for root in roots:
            self._value(root, root)
        for item, parts in self._contents:
            fill(item, parts)

    def _value(self, first: Any, second: Any) -> Any:
        model = second if first is IGNORED else first
        kind = kind_of(type(model))
        if kind == "atom" and first is second:
            return first
        if first is second or first is IGNORED or second is IGNORED:
            if isinstance(model, Tile):
                return self.leaf(first, second) if model.ends_with(self.region) else model
            if kind == "immutable" or isinstance(model, RunTime):
                return self._immutable(model, first, second)
            return model if kind == "atom" else self._object(model, model)
        pair = as_python(first), as_python(second)
        for value in pair:
            if isinstance(value, Undefined):
                return value
        if type(pair[0]) is type(pair[1]) and _are_equal_constants(*pair):
            return first
        if all(isinstance(value, Tile | Number) for value in pair):
            return self.leaf(*pair)
        if type(first) is type(second) and kind == "mutable":
            return self._object(first, second)
        if type(first) is type(second) and (kind == "immutable" or isinstance(model, RunTime)):
            return self._immutable(model, first, second)
        raise _differs(first, second)

    def _immutable(self, model: Any, first: Any, second: Any) -> Any:
        known = parts_of(model)
        sides = [
            None if side is IGNORED else known if side is model else parts_of(side)
            for side in (first, second)
        ]
        try:
            parts = self._all(model, *sides)
        except Mismatch:
            if isinstance(model, RunTime):
                raise Mismatch(
                    f"is {model} that differs between run-time paths in more than its place"
                ) from None
            raise
        return model if same_parts(model, parts, known) else rebuilt(model, parts)

    def _object(self, first: Any, second: Any) -> Any:
        if known := self.pairs.get(key := (id(first), id(second))):
            return known[2]
        if id(first) in self._reusable:
            result = copy.copy(first) if id(first) in self._reused else first
            self._reused.add(id(first))
        else:
            result = first if first is second else copy.copy(first)
        self.pairs[key] = first, second, result
        mine, theirs = self.first.parts(first), self.second.parts(second)
        try:
            if mine is not None or theirs is not None:
                self._contents.append((result, self._all(first, mine, theirs)))
        except Mismatch as mismatch:
            if first is not second:
                del self.pairs[key]
                raise
            self.broken[id(result)] = result, f"that {mismatch}"
        for held in held_besides_parts(first):
            self._value(held, held)
        return result

    def _all(self, item: Any, first: Parts | None, second: Parts | None) -> Parts:
        """A container's merged contents. A path that has no use for it has None."""
        if first is None or second is None:
            ignored = dict.fromkeys(first or second or (), IGNORED)
            first, second = first or ignored, second or ignored
        if type(item) is not Scope:
            if not same_keys(item, first, second):
                raise Mismatch(
                    "cannot grow or shrink, or change its keys or attributes, under run-time control flow "
                    "(`wl.unroll` makes a loop run at compile time)"
                )
            return {key: self._value(part, second[key]) for key, part in first.items()}
        merged = {}
        for name in first | second:
            try:
                merged[name] = self._value(first.get(name, UNBOUND), second.get(name, UNBOUND))
            except Mismatch as mismatch:
                merged[name] = Undefined(str(mismatch))
        return merged


def _are_equal_constants(first: Any, second: Any) -> bool:
    if isinstance(first, float | range):
        return repr(first) == repr(second)
    return isinstance(first, int | str | bytes) and first == second
