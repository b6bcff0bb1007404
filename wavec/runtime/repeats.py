"""Remembers what was prepared for a launch, a plan or an op, so that a call like it skips the checks."""

from collections.abc import Collection, Hashable, Sequence
from itertools import combinations
from typing import Any, Generic, NamedTuple, TypeVar

from wavec.lazy import np
from wavec.runtime.arrays import Array, describe, is_array, is_torch_tensor
from wavec.runtime.guard import NUMBER_TYPES, Guard
from wavec.signature import WIDE_ALIGNMENT

Prepared = TypeVar("Prepared")

_LOW_BITS = WIDE_ALIGNMENT - 1

# Arrays i and j have spans that meet when low < address j - address i < high.
_Pairs = list[tuple[int, int, int, int]]


class _Entry(NamedTuple):
    guard: Guard | None
    pairs: _Pairs  # those of which one is written
    by_overlap: dict[Hashable, Any]


class Repeats(Generic[Prepared]):
    """The key is a call's kind and all that checks depend on: types, shapes, strides, alignment, overlap.

    A call's values are the address or the number of each argument that is not None.
    """

    def __init__(self, limit: int = 4096) -> None:
        self._limit, self._count = limit, 0
        self._tensor_types: set[type] = set()
        self._entries: dict[Hashable, _Entry] = {}
        self._latest: dict[Hashable, _Entry] = {}  # of each kind; its guard is quicker than making the key

    def find(self, kind: Any, args: Sequence[Any]) -> tuple[Prepared | None, list[Any]]:
        """What was prepared for a call like this one, if anything, and then this one's values."""
        try:
            entry = self._latest.get(kind)
            if not (entry and entry.guard and (values := entry.guard.values(args))):
                key, values = self._key(kind, args)
                entry = self._latest[kind] = self._entries[key]
        except (KeyError, TypeError, RuntimeError):  # new, or so odd that the full checks must word the error
            return None, []
        _, pairs, by_overlap = entry
        for i, j, low, high in pairs:
            if low < values[j] - values[i] < high:
                return by_overlap.get(_overlaps(pairs, values)), values
        return by_overlap.get(()), values

    def remember(
        self, kind: Any, args: Sequence[Any], prepared: Prepared, written: Collection[int] = ()
    ) -> list[Any]:
        """Gives the call's values, of which `written` has some positions. It keeps no argument alive."""
        self._tensor_types.update(type(arg) for arg in args if is_torch_tensor(arg))
        if self._count >= self._limit:
            self._count, self._entries, self._latest = 0, {}, {}
        values: list[Any] = []
        try:
            key, values = self._key(kind, args)
            entry = self._entries.get(key)
        except TypeError:  # an argument or a kind that no key can hold
            return values
        self._count += 1
        entry = self._entries[key] = entry or _Entry(Guard.of(args), _pairs(args, written), {})
        entry.by_overlap[_overlaps(entry.pairs, values)] = prepared
        return values

    def _key(self, kind: Any, args: Sequence[Any]) -> tuple[Hashable, list[Any]]:
        key: list[Any] = [kind]
        values = []
        for arg in args:
            key.append(cls := type(arg))
            if cls in self._tensor_types:
                values.append(address := arg.data_ptr())
                alignment = address & _LOW_BITS if address else None
                key += arg.dtype, arg.shape, arg.stride(), arg.get_device(), arg.is_neg(), alignment
            elif cls in NUMBER_TYPES:
                values.append(arg)
            elif cls is Array:
                values.append(arg.address)
                key += *arg[1:6], arg.address & _LOW_BITS
            elif arg is not None:
                if not isinstance(arg, np.ndarray):
                    raise TypeError(cls)
                address, read_only = arg.__array_interface__["data"]
                values.append(address)
                key += arg.dtype, arg.shape, arg.strides, read_only, address & _LOW_BITS
        return tuple(key), values


def _pairs(args: Sequence[Any], written: Collection[int]) -> _Pairs:
    given = enumerate(arg for arg in args if arg is not None)
    spans = {i: describe(arg)._replace(address=0).span for i, arg in given if is_array(arg)}
    return [
        (i, j, spans[i].start - spans[j].stop, spans[i].stop - spans[j].start)
        for i, j in combinations(spans, 2)
        if i in written or j in written
    ]


def _overlaps(pairs: _Pairs, values: Sequence[Any]) -> Hashable:
    return tuple((i, j, gap) for i, j, low, high in pairs if low < (gap := values[j] - values[i]) < high)
