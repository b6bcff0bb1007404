"""The library's names for the language's orders of workgroups."""

from wavec.lang import grouped_tile as tile_in_bands
from wavec.lang import place_in_grid, workgroup_by_chiplet

__all__ = ["place_in_grid", "tile_in_bands", "workgroup_by_chiplet"]
