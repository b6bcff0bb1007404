"""How many registers a wave may have, given how many waves must share a SIMD."""

from math import prod

from wavec.errors import CompileError
from wavec.machine.ir import Bank, Function
from wavec.machine.registers import ADDRESSABLE
from wavec.options import Options
from wavec.targets import WAVE_SIZE

SIMDS = 4  # in a compute unit
MAX_WAVES = 8  # on a SIMD
_FILE_SIZE = 512  # VGPRs and AGPRs of a SIMD
_GRANULE = 8


def waves_per_workgroup(function: Function) -> int:
    return -(-prod(function.block_size) // WAVE_SIZE)


def _share(waves: int) -> int:
    return _FILE_SIZE // min(waves, MAX_WAVES) // _GRANULE * _GRANULE


def vector_budget(function: Function, options: Options) -> int:
    """The most VGPRs and AGPRs, together."""
    waves = max(function.waves_per_simd, -(-waves_per_workgroup(function) // SIMDS))
    return _lowered(_share(waves), "max_vgprs", options.max_vgprs)


def scalar_budget(options: Options) -> int:
    return _lowered(ADDRESSABLE[Bank.S], "max_sgprs", options.max_sgprs)


def _lowered(budget: int, name: str, limit: int | None) -> int:
    if limit is not None and limit < _GRANULE:
        raise CompileError(f"{name} must be at least {_GRANULE}, not {limit}")
    return min(budget, limit or budget)


def resident_waves(function: Function, registers: int) -> int:
    """How many waves share the fullest SIMD, if each has so many vector registers."""
    group = waves_per_workgroup(function)
    waves = min(MAX_WAVES, _FILE_SIZE // (-(-max(registers, 1) // _GRANULE) * _GRANULE))
    groups = waves * SIMDS // group
    if function.lds_bytes:
        groups = min(groups, function.target.lds_bytes // function.lds_bytes)
    return -(-max(groups, 1) * group // SIMDS)


def free_of_charge(function: Function, registers: int) -> int:
    """The most vector registers that leave the occupancy as it is with `registers`."""
    return _share(resident_waves(function, registers))


def split_budget(total: int, agprs_wanted: int) -> dict[Bank, int]:
    """Divides the one vector file. AGPRs start at a multiple of four, and leave VGPRs a fair share."""
    agprs = min(agprs_wanted, ADDRESSABLE[Bank.A], total - min(-(-total // 8) * 4, 64))
    vgprs = min(ADDRESSABLE[Bank.V], (total - agprs) // 4 * 4 if agprs else total)
    return {Bank.V: vgprs, Bank.A: min(ADDRESSABLE[Bank.A], total - vgprs)}
