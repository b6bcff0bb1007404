"""`wl.print` and `wl.check`, which write records for `wavec.debug` to read."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from wavec import debug
from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.functions import workgroup
from wavec.lang.memory import atomic_add
from wavec.lang.shapes import iota
from wavec.lang.tile import Shape, Tile, as_tile, describe
from wavec.lang.views import View


def print(*items: Any) -> None:
    """Shows text, scalars and tiles after the launch. It does nothing unless compiled with `debug`."""
    if tracer().debug_pointer is None:
        return
    record = _record(items)
    size = _words(record)
    start = atomic_add(_buffer().at(debug.PRINTED), size).to(dtypes.i64) + debug.PRINTS_START
    _write(record, start, start + size <= debug.BUFFER_WORDS)


def check(condition: Any, *items: Any) -> None:
    """Fails the launch, showing `items`, if any element is false. It does nothing without `debug`."""
    if tracer().debug_pointer is None:
        return
    holds = as_tile(condition, dtypes.bool_)
    if holds.shape:
        place = where(holds, math.prod(holds.shape), _positions(holds.shape)).min()
        steps = [math.prod(holds.shape[axis + 1 :]) for axis in range(holds.ndim)]
        index = [place // step % size for step, size in zip(steps, holds.shape, strict=True)]
        items = (*items, "at element", *index)
    record = _record(items)
    if _words(record) > (room := debug.PRINTS_START - debug.FAILURE_START):
        raise CompileError(f"a check can show at most {room} words: use wl.print for large tiles")
    failed = ~holds.all()
    earlier = atomic_add(_buffer().at(debug.FAILED), 1, mask=failed)
    _write(record, debug.FAILURE_START, failed & (earlier == 0))


def _buffer() -> View:
    return View(tracer().debug_pointer, dtypes.u32, 0, (debug.BUFFER_WORDS,), (4,), "u")


def _record(items: Sequence[Any]) -> list[Tile]:
    """Registers a call site, and gives the words that it writes."""
    sites = tracer().debug_sites
    words = [as_tile(len(sites) + 1), *(workgroup(axis).to(dtypes.i32) for axis in range(3))]
    fields: list[debug.Field] = []
    for item in _flattened(items):
        if isinstance(item, Tile):
            wide = dtypes.widened(item.dtype)
            fields.append(("bool" if item.dtype is dtypes.bool_ else wide.numpy, item.shape))
            bits = as_tile(item, wide).bitcast(dtypes.integer(wide.bits, signed=False))
            words += [bits >> shift for shift in range(0, wide.bits, 32)]
        else:
            fields.append(str(item))
    sites.append(debug.Site(tracer().location(), fields))
    return words


def _flattened(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, Tile) or not tracer().control.heap.is_uncertain(item):
            yield item
        elif isinstance(item, tuple | list):
            yield from ("(", *_flattened(item), ")")
        else:
            raise CompileError(f"cannot show {describe(item)}: pass tiles and scalars one by one")


def _words(record: Sequence[Tile]) -> int:
    return sum(math.prod(part.shape) for part in record)


def _write(record: Sequence[Tile], start: Any, enabled: Tile) -> None:
    place = where(enabled, start, debug.BUFFER_WORDS).to(dtypes.i32)
    for part in record:
        _buffer()[place + _positions(part.shape)] = part
        place += math.prod(part.shape)


def _positions(shape: Shape) -> Any:
    """Each element's place in row-major order."""
    return sum(iota(shape, axis) * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
