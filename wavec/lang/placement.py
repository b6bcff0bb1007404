"""Which part of a problem a workgroup takes, for kernels that choose the order themselves."""

from typing import Any

from wavec import orders
from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.functions import chiplets, maximum, minimum, workgroup, workgroups
from wavec.lang.tile import Tile, as_tile, describe


def workgroup_by_chiplet(run: Any = None, count: Any = None) -> Tile:
    """This workgroup's number along axis 0, in an order in which neighbours run on one chiplet.

    Each chiplet gets one range of numbers. Where some take longer than others, `run` keeps the chiplets
    equally busy: they then take so many numbers each, in turn. If only the first `count` workgroups have
    work, only those are renumbered.
    """
    run = None if run is None else _count(run, "`run`")
    number, busy = workgroup().to(dtypes.u32), workgroups().to(dtypes.u32)
    if count is not None:
        busy = minimum(busy, _count(count, "`count`"))
    moved = orders.by_chiplet(number, busy, chiplets(), minimum, run)
    return _index(moved if count is None else where(number < busy, moved, number))


def place_in_grid(*sizes: Any, run: Any = None) -> list[Tile]:
    """The coordinates of `workgroup_by_chiplet(run)`. The last changes fastest; the first has no size."""
    number = workgroup_by_chiplet(run).to(dtypes.u32)
    coordinates: list[Tile] = []
    for size in (_count(size, "a size") for size in reversed(sizes)):
        number, coordinates = number // size, [number % size, *coordinates]
    return list(map(_index, [number, *coordinates]))


def grouped_tile(rows: Any, columns: Any, group: Any = 4, number: Any = None) -> tuple[Tile, Tile]:
    """The row and column of a tile, in an order in which tiles that run together form a block.

    It goes through `group` rows column by column. `number` is by default `workgroup_by_chiplet()`.
    """
    number = as_tile(workgroup_by_chiplet() if number is None else number, dtypes.u32)
    sizes = _count(rows, "`rows`"), _count(columns, "`columns`"), _count(group, "`group`")
    row, column = orders.in_groups(number, *sizes, minimum)
    return _index(row), _index(column)


def _count(given: Any, role: str) -> Tile:
    """Unsigned numbers divide in fewer instructions, and a kernel's first loads wait for these."""
    is_scalar = isinstance(given, Tile) and not given.shape and not given.dtype.is_float
    if not is_scalar and not (hasattr(given, "__index__") and 0 < given < 1 << 32):
        raise CompileError(f"{role} must be a positive integer, not {describe(given)}")
    return as_tile(maximum(given, 1), dtypes.u32)


def _index(number: Tile) -> Tile:
    return number.to(tracer().index_type)
