"""Remembers checked launches on device arrays, so that the next one like them only packs and enqueues."""

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from wavec.runtime.arrays import Array, is_torch_tensor
from wavec.runtime.launch import Launch
from wavec.runtime.likeness import Likeness
from wavec.signature import WIDE_ALIGNMENT

_LIMIT = 4096
_LOW_BITS = WIDE_ALIGNMENT - 1
_NUMBER_TYPES = frozenset((int, float, bool))

# Arrays i and j have spans that meet when low < address j - address i < high.
_Pairs = list[tuple[int, int, int, int]]


class _Known(NamedTuple):
    geometry: list[Any]
    pairs: _Pairs
    launch: Launch | None  # for arrays that lie apart
    likeness: Likeness | None = None


class Repeats:
    """The key holds all that the checks depend on: types, shapes, strides, alignment and overlap."""

    def __init__(self, grid_takes_numbers: bool) -> None:
        self._grid_takes_numbers = grid_takes_numbers
        self._tensor_types: set[type] = set()
        self._known: dict[Hashable, _Known] = {}
        self._latest = _Known([], [], None)
        self._overlapping: dict[Hashable, Launch] = {}

    def find_latest(self, args: Sequence[Any], geometry: list[Any]) -> tuple[Launch | None, list[Any] | None]:
        """As `find`, but quicker, for a launch like the one before."""
        known_geometry, pairs, launch, likeness = self._latest
        try:
            if likeness is None or geometry != known_geometry or (values := likeness.values(args)) is None:
                return None, None
        except ValueError:  # a NumPy number compared with a tuple
            return None, None
        for i, j, low, high in pairs:
            if low < values[j] - values[i] < high:
                return None, None
        return launch, values

    def find(self, args: Sequence[Any], key: list[Any]) -> tuple[Launch | None, list[Any]]:
        """A launch like this one, and the values to run it with. Extends `key`, which holds the geometry."""
        values = []
        numbers_matter = self._grid_takes_numbers and key[0] is None
        try:
            for arg in args:
                kind = type(arg)
                if kind in self._tensor_types:
                    address = arg.data_ptr()
                    key += (
                        arg.dtype,
                        arg.shape,
                        arg.stride(),
                        arg.get_device(),
                        arg.is_neg(),
                        address & _LOW_BITS if address else None,
                    )
                    values.append(address)
                elif kind in _NUMBER_TYPES:
                    key.append(arg if numbers_matter else 0)
                    values.append(arg)
                elif kind is Array:
                    key += *arg[1:6], arg.address & _LOW_BITS
                    values.append(arg.address)
                elif arg is None:
                    key.append(None)
                else:
                    return None, []
            _, pairs, launch, _ = self._latest = self._known[tuple(key)]
        except (KeyError, TypeError, RuntimeError):  # new, or so odd that the full checks must word the error
            return None, values
        for i, j, low, high in pairs:
            if low < values[j] - values[i] < high:
                return self._overlapping.get((*key, *_meetings(pairs, values))), values
        return launch, values

    def remember(self, args: Sequence[Any], geometry: Sequence[Any], launch: Launch) -> None:
        self._tensor_types.update(type(arg) for arg in args if is_torch_tensor(arg))
        key = list(geometry)
        _, values = self.find(args, key)
        if not values or not all(isinstance(part, Hashable) for part in geometry):
            return
        if len(self._known) + len(self._overlapping) >= _LIMIT:
            self._known.clear()
            self._overlapping.clear()
        pairs = _pairs(launch)
        if meetings := _meetings(pairs, values):
            self._known.setdefault(tuple(key), _Known([], pairs, None))
            self._overlapping[(*key, *meetings)] = launch
        else:
            likeness = None if self._grid_takes_numbers and geometry[0] is None else Likeness.of(args)
            self._known[tuple(key)] = _Known(list(geometry), pairs, launch, likeness)


def _pairs(launch: Launch) -> _Pairs:
    spans = {i: array._replace(address=0).span for i, array in launch.arrays.items()}
    return [
        (i, j, spans[i].start - spans[j].stop, spans[i].stop - spans[j].start)
        for i, j in combinations(spans, 2)
        if i in launch.written or j in launch.written
    ]


def _meetings(pairs: _Pairs, values: Sequence[Any]) -> list[tuple[int, int, int]]:
    return [(i, j, distance) for i, j, low, high in pairs if low < (distance := values[j] - values[i]) < high]
