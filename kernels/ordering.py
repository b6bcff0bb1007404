"""Orders of workgroups that keep shared data in one L2 cache."""

from typing import Any

import wavec.lang as wl


def workgroup_by_chiplet() -> wl.Tile:
    """This workgroup's number, in an order in which neighbours run on one chiplet.

    Hardware deals a one-dimensional grid out to the chiplets in turn.
    """
    chiplets = wl.chiplets()
    chiplet, place = wl.workgroup() % chiplets, wl.workgroup() // chiplets
    each, spare = wl.workgroups() // chiplets, wl.workgroups() % chiplets
    number: wl.Tile = chiplet * each + wl.minimum(chiplet, spare) + place
    return number


def place_in_grid(*sizes: Any) -> list[wl.Tile]:
    """This workgroup's coordinates, the last of which changes fastest. The first size is left out."""
    number = workgroup_by_chiplet()
    coordinates: list[wl.Tile] = []
    for size in reversed(sizes):
        coordinates = [number % size, *coordinates]
        number = number // size
    return [number, *coordinates]


def tile_in_bands(rows: wl.Tile, columns: wl.Tile, band: int = 4) -> tuple[wl.Tile, wl.Tile]:
    """This workgroup's tile, walking down bands of rows so that tiles running together form a block."""
    # Unsigned numbers divide in fewer instructions, and the first loads wait for these.
    number, rows, columns = (each.to(wl.u32) for each in (workgroup_by_chiplet(), rows, columns))
    first = number // (band * columns) * band
    height, within = wl.minimum(rows - first, band), number % (band * columns)
    index = wl.workgroup().dtype  # 64 bits if a tensor is long
    return (first + within % height).to(index), (within // height).to(index)
