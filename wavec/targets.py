"""The GPUs that wavec serves. The emulator takes only their names and the wave size from here."""

from typing import NamedTuple

TARGET_NAMES = ("gfx90a", "gfx942", "gfx950")
DEFAULT_TARGET = "gfx950"
WAVE_SIZE = 64

_USUAL_UNITS = {"gfx90a": 104, "gfx942": 304, "gfx950": 256}
# HIP 6 does not count chiplets, so they follow from their sizes. An MI308X's have 20 compute units.
_CHIPLET_UNITS = {"gfx90a": (), "gfx942": (38, 20), "gfx950": (32,)}


class Topology(NamedTuple):
    """What differs between GPUs of one target: an MI300A has 6 chiplets, and a partition may have one."""

    compute_units: int
    chiplets: int  # each has its own L2

    @classmethod
    def of(cls, target: str, compute_units: int | None = None) -> "Topology":
        """By default, that of an MI210, an MI300X or an MI355X."""
        units = compute_units or _USUAL_UNITS[target]
        return cls(units, next((units // size for size in _CHIPLET_UNITS[target] if units % size == 0), 1))
