"""Loads, stores and atomics."""

import math
from collections.abc import Callable
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.arrays import ArrayPlace
from wavec.lang.dtypes import DType
from wavec.lang.shapes import broadcasts
from wavec.lang.tile import Tile, as_tile, describe, in_memory, operand
from wavec.lang.views import View, Window

Place = Window | ArrayPlace


def load(
    source: Place | Tile,
    *,
    mask: Any = None,
    other: Any = 0,
    cache: str | None = None,
    prefetch: bool = False,
) -> Tile:
    """Reads into registers. Elements outside the tensor, or where `mask` is false, are `other`.

    With `prefetch`, a pipelined loop loads a window one iteration ahead.
    """
    if isinstance(source, Tile) and source.shared:
        _refuse_hints(cache or prefetch)
        return as_tile(source) if mask is None else _masked(source, mask, other)
    place, mask = _place(source).masked(mask)
    ops, stored = tracer().ops, in_memory(place.dtype)
    if cache == "coherent":
        ops.fence()  # else MLIR would merge it with a load like it, or drop a loop that only waits on it
    if isinstance(place, ArrayPlace):
        _refuse_hints(cache or prefetch)
        value = place.read()
    else:
        value = ops.Load(place.emit(), cache, bool(prefetch)).emit()
    tile = Tile(value, stored, place.extent).reshape(place.shape).to(place.dtype)
    if isinstance(other := operand(other), Tile) or other != 0 or math.copysign(1, other) < 0:
        tile = _masked(tile, place.inside, other)
    return tile if mask is None else _masked(tile, mask, other)


def stage(window: Place, *, cache: str | None = None) -> Tile:
    """Copies a window into LDS. A pipelined loop fetches it ahead, into a ring of buffers."""
    if isinstance(window, ArrayPlace):
        return share(load(window, cache=cache))
    if not isinstance(window, Window) or not window.shape:
        raise CompileError(f"wl.stage takes tensor.tile(...), not {describe(window)}")
    return Tile(tracer().ops.Stage(window.emit(), cache).emit(), window.dtype, window.shape, shared=True)


def share(tile: Tile) -> Tile:
    """Copies a tile into LDS."""
    if not isinstance(tile, Tile) or not tile.shape:
        raise CompileError(f"wl.share takes a tile, not {describe(tile)}")
    stored = as_tile(tile, in_memory(tile.dtype))
    return Tile(tracer().ops.Share(stored.value).emit(), tile.dtype, tile.shape, shared=True)


def store(target: Place, value: Any, *, mask: Any = None, cache: str | None = None) -> None:
    """Writes a value, converted and broadcast, to the elements that are in the tensor and not masked off."""
    place, mask = _place(target).masked(mask)
    tile = _fitted(value, place, place.dtype).to(in_memory(place.dtype))
    tracer().effects += 1
    if isinstance(place, ArrayPlace):
        _refuse_hints(cache)
        place.write(tile, _fitted_mask(mask, place))
    else:
        tracer().ops.Store(tile.value, place.emit(), _window_mask(mask, place), cache).emit()


def gather(tensor: View, indices: Any, *, mask: Any = None, other: Any = 0, cache: str | None = None) -> Tile:
    """Loads the elements at `indices`, which has a tile or a scalar for each axis."""
    return load(_at(tensor, indices), mask=mask, other=other, cache=cache)


def scatter(tensor: View, indices: Any, value: Any, *, mask: Any = None, cache: str | None = None) -> None:
    store(_at(tensor, indices), value, mask=mask, cache=cache)


def _atomic(name: str, signed: str, unsigned: str, floating: str | None = None) -> Callable[..., Tile]:
    """Takes the kind of `memref.atomic_rmw` for each kind of element."""

    def atomic(target: Place, value: Any, *, mask: Any = None) -> Tile:
        """Combines a value into memory, and gives the elements that were there."""
        dtype = _place(target).dtype
        kind = {"signed": signed, "unsigned": unsigned, "float": floating}.get(dtype.kind)
        if kind is None or dtype.bits < (16 if kind == "addf" else 32):
            raise CompileError(f"there is no atomic {name} of {dtype}")
        return _combine(kind, target, value, mask)

    atomic.__name__ = atomic.__qualname__ = f"atomic_{name}"
    return atomic


atomic_add = _atomic("add", "addi", "addi", "addf")
atomic_max = _atomic("max", "maxs", "maxu", "maxnumf")
atomic_min = _atomic("min", "mins", "minu", "minnumf")
atomic_and = _atomic("and", "andi", "andi")
atomic_or = _atomic("or", "ori", "ori")
atomic_xor = _atomic("xor", "xori", "xori")
atomic_exchange = _atomic("exchange", "assign", "assign", "assign")


def atomic_cas(target: Place, expected: Any, value: Any, *, mask: Any = None) -> Tile:
    """Compare-and-swap: stores `value` where memory has the bits of `expected`. Gives what was there."""
    if (dtype := _place(target).dtype).bits < 32:
        raise CompileError(f"there is no atomic compare-and-swap of {dtype}")
    return _combine("assign", target, value, mask, _fitted(expected, target, dtype).value)


def _combine(kind: str, target: Place, value: Any, mask: Any, expected: Any = None) -> Tile:
    place, mask = target.masked(mask)
    tile = _fitted(value, place, place.dtype)
    tracer().effects += 1
    if isinstance(place, ArrayPlace):
        old = place.combine(kind, tile, _fitted_mask(mask, place), expected)
    else:
        mask = _window_mask(True if mask is None and expected is not None else mask, place)
        old = tracer().ops.Atomic(kind, tile.value, place.emit(), mask, expected).emit()
    return Tile(old, place.dtype, place.extent).reshape(place.shape)


def _refuse_hints(given: object) -> None:
    if given:
        raise CompileError("a tile in LDS is reached with neither `cache` nor `prefetch`")


def _place(target: Any) -> Place:
    if not isinstance(target, Place):
        raise CompileError(f"expected tensor.tile(...) or tensor.at(...), not {describe(target)}")
    return target


def _at(tensor: View, indices: Any) -> Place:
    if not isinstance(tensor, View):
        raise CompileError(f"expected a tensor, not {describe(tensor)}")
    return tensor.at(*indices) if isinstance(indices, tuple | list) else tensor.at(indices)


def _masked(tile: Tile, mask: Any, other: Any) -> Tile:
    """A Python number that the tile's type does not hold widens it."""
    if isinstance(other := operand(other), Tile) or tile.dtype.holds(other if other % 1 else int(other)):
        other = as_tile(other, tile.dtype, tile.shape)
    return where(as_tile(mask, dtypes.bool_, tile.shape), tile, other)


def _fitted(value: Any, place: Place, dtype: DType) -> Tile:
    """A value in the shape of `place`. It loses as many axes of size 1 as `place` lacks, as of reductions."""
    tile = as_tile(value, dtype)
    if (extra := tile.ndim - len(place.shape)) > 0:
        ones = [axis for axis, size in enumerate(tile.shape) if size == 1]
        shapes = {
            tuple(size for axis, size in enumerate(tile.shape) if axis not in dropped)
            for dropped in (ones[:extra], ones[-extra:])
        }
        fitting = [shape for shape in shapes if broadcasts(shape, place.shape)]
        if len(fitting) != 1:
            problem = "is ambiguous: reshape it" if fitting else "does not fit"
            raise CompileError(f"writing {tile} to a place of {list(place.shape)} {problem}")
        tile = tile.reshape(fitting[0])
    return as_tile(tile, shape=place.extent)


def _fitted_mask(mask: Any, place: Place) -> Tile | None:
    return None if mask is None else _fitted(mask, place, dtypes.bool_)


def _window_mask(mask: Any, window: Window) -> Any:
    return None if mask is None else _fitted(mask, window, dtypes.bool_).value
