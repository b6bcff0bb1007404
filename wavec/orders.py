"""Orders of workgroups that keep shared data in one L2 cache, each a bijection, and even shares of work.

The language's helpers, the compiler's renumbering and the tests share them, so they work on any unsigned
numbers. No intermediate value exceeds the number of workgroups, unless it is a factor times a given size.
"""

from collections.abc import Callable
from typing import Any

WIDTH_STEP = 8  # columns, which keep stores wide

Minimum = Callable[[Any, Any], Any]


def by_chiplet(number: Any, count: Any, chiplets: int, minimum: Minimum, run: Any = None) -> Any:
    """Renumbers `count` workgroups, which hardware deals to the chiplets in turn, so that neighbours meet.

    Each chiplet gets one range, or the chiplets take runs of `run` in turn and share what is left evenly.
    """
    chiplet, place, each, spare = number % chiplets, number // chiplets, count // chiplets, count % chiplets
    if run is None:
        return chiplet * each + minimum(chiplet, spare) + place
    done = place // run * run  # by each chiplet, in earlier rounds
    each = minimum(each - done, run)
    spare *= minimum(run - each, 1)  # only a last, short round has any
    return done * chiplets + chiplet * each + minimum(chiplet, spare) + (place - done)


def in_groups(number: Any, rows: Any, columns: Any, group: Any, minimum: Minimum) -> tuple[Any, Any]:
    """The row and column of a tile. Groups of rows are walked by columns, so neighbours form blocks."""
    size = minimum(group, rows) * columns
    first, within = number // size * group, number % size
    height = minimum(rows - first, group)
    return first + within % height, within // height


def balanced_width(columns: Any, widest: int, down: Any, places: Any) -> Any:
    """A width for `down` rows of tiles at which they just fill their last round of `places` workgroups.

    It is a multiple of `WIDTH_STEP`. All the numbers must be positive.
    """
    rounds = (down * ((columns + widest - 1) // widest) + places - 1) // places
    across = rounds * places // down
    return ((columns + across - 1) // across + WIDTH_STEP - 1) // WIDTH_STEP * WIDTH_STEP
