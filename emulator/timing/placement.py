"""Where a GPU would have put a launch's arrays.

The host's addresses differ from run to run, and seldom start a cache line as a GPU's allocations do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.emulator.settings import Region

Integers = NDArray[np.int64]

_PAGE = 2 << 20
_KEPT_ALIGNMENT = 16  # the host aligns this far too, so anything less was meant


class Placement(NamedTuple):
    """Regions that overlap are one array. The first stands for all that lies below the others."""

    starts: Integers
    sizes: Integers
    moved_starts: Integers


def place(regions: Sequence[Region]) -> Placement:
    spans = [[0, 0]]
    for region in sorted(regions):
        if region.address < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], region.address + region.size)
        else:
            spans.append([region.address, region.address + region.size])
    starts, ends = np.array(spans).T.copy()
    sizes = ends - starts
    pages = sizes // _PAGE + 2
    # The order of the arguments, unlike that of their addresses, is the same in every run.
    owners = np.searchsorted(starts, [0, *(region.address for region in regions)], "right") - 1
    order = list(dict.fromkeys([*owners.tolist(), *range(len(starts))]))
    moved = np.zeros_like(starts)
    moved[order] = (np.cumsum(pages[order]) - pages[order]) * _PAGE
    return Placement(starts, sizes, moved + starts % _KEPT_ALIGNMENT)
