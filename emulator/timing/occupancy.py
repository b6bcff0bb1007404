"""How many workgroups a compute unit holds at once, and why no more."""

import struct
from typing import NamedTuple

from wavec.emulator.timing.parameters import SCALAR_REGISTERS, SIMDS, VECTOR_REGISTERS, WAVE_SLOTS, Hardware
from wavec.errors import LaunchError

_RESOURCES = struct.Struct("<I44xI")  # of a kernel descriptor: the LDS size and COMPUTE_PGM_RSRC1


class Occupancy(NamedTuple):
    workgroups: int
    waves_per_simd: float
    limit: str  # what runs out


def occupancy(descriptor: bytes, waves: int, extra_lds: int, hardware: Hardware, offered: int) -> Occupancy:
    """`offered` is how many workgroups the grid has for each compute unit."""
    lds, resources = _RESOURCES.unpack_from(descriptor)
    vector_registers, scalar_registers = 8 * ((resources & 63) + 1), 16 * ((resources >> 7 & 7) + 1)
    granules = -(-(lds + extra_lds) // hardware.lds_granule)
    limits = {
        "wave slots": WAVE_SLOTS * SIMDS // waves,
        "vector registers": VECTOR_REGISTERS // vector_registers * SIMDS // waves,
        "scalar registers": SCALAR_REGISTERS // scalar_registers * SIMDS // waves,
    }
    if granules:
        limits["LDS"] = hardware.lds_bytes // hardware.lds_granule // granules
    fit = min(limits.values())
    scarce = " and ".join(name for name, count in limits.items() if count == fit)
    if not fit:
        raise LaunchError(f"a workgroup of {waves} waves does not fit a compute unit, for lack of {scarce}")
    workgroups = min(fit, offered)
    return Occupancy(workgroups, workgroups * waves / SIMDS, scarce if fit <= offered else "the grid")
