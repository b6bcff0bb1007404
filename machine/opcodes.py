"""The one table of opcodes, which drives every pass after selection."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from typing import Any


class Unit(IntEnum):
    """What runs an instruction. It also fixes the counter: VMEM has vmcnt; LDS and SMEM have lgkmcnt."""

    SALU = 0
    SMEM = 1
    VALU = 2
    MFMA = 3
    LDS = 4
    VMEM = 5
    CONTROL = 6  # branches, waits, barriers and marks


@dataclass(frozen=True, slots=True, eq=False)
class Opcode:
    name: str
    unit: Unit
    mnemonic: str = ""  # where the assembler's name differs
    cycles: tuple[int, int, int] = (4, 4, 4)  # in its pipe on CDNA 2, 3 and 4; 0 where it does not exist
    ties: tuple[tuple[int, int], ...] = ()  # (def, use) pairs that share registers
    data: tuple[int, ...] = ()  # the uses that a memory instruction stores
    early_clobber: bool = False  # its defs may not overlap its uses
    reads_scc: bool = False
    writes_scc: bool = False
    reads_m0: bool = False
    reads_vcc: bool = False
    writes_exec: bool = False  # without naming it
    loads: bool = False  # from its unit's memory
    stores: bool = False
    fills_lds: bool = False  # loads from global memory straight into LDS
    transcendental: bool = False
    fence: bool = False  # nothing is scheduled across it
    unmasked: "Opcode | None" = None  # see `masked`

    def exists_on(self, generation: int) -> bool:
        return self.cycles[generation - 2] > 0


OPCODES: dict[str, Opcode] = {}


def _rows(unit: Unit, names: str, **facts: Any) -> None:
    for name in names.split():
        OPCODES[name] = Opcode(name, unit, **facts)


@cache
def masked(opcode: Opcode) -> Opcode:
    """A memory opcode that runs only in the lanes of a mask, and is scheduled like any other.

    It takes one more def, last: two scalars in which EXEC is saved. After its own uses it takes, if it
    has a result that is not tied already, the tuple that the other lanes keep; and then the mask.
    """
    keeps = opcode.loads and not opcode.fills_lds and not opcode.ties
    return replace(
        opcode,
        name=f"{opcode.name}.masked",
        ties=((0, -2),) if keeps else opcode.ties,
        early_clobber=True,
        writes_scc=True,
        unmasked=opcode,
    )


def find_opcode(name: str) -> Opcode:
    plain = name.removesuffix(".masked")
    return OPCODES[name] if plain == name else masked(OPCODES[plain])


# The back end's own passes need the rows from here to the next such comment.
_rows(Unit.CONTROL, "s_endpgm s_branch s_cbranch_execz s_cbranch_execnz s_waitcnt s_nop s_barrier")
_rows(Unit.CONTROL, "s_cbranch_scc0 s_cbranch_scc1", reads_scc=True)
_rows(Unit.CONTROL, "s_setprio s_trap s_sleep fence", fence=True)  # `fence` emits nothing
# `lds_barrier` waits for the wave's LDS accesses, and `barrier` for its global ones too.
# `async_mark` ends a group of asynchronous loads; `async_wait N` waits for all but the newest N groups.
_rows(Unit.CONTROL, "lds_barrier barrier async_mark async_wait")
_rows(Unit.VALU, "copy")  # between any two banks, from spilling until the end of allocation
_rows(Unit.SALU, "s_mov_b32 s_mov_b64")
_rows(Unit.SALU, "s_add_u32", writes_scc=True)
_rows(Unit.SALU, "s_addc_u32", reads_scc=True, writes_scc=True)
_rows(Unit.SALU, "s_and_saveexec_b64", writes_scc=True, writes_exec=True)
_rows(Unit.VALU, "v_mov_b32 v_readlane_b32 v_readfirstlane_b32 v_fma_f32")
_rows(Unit.VALU, "v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32")
_rows(Unit.VALU, "v_mov_b64", cycles=(0, 4, 4))
_rows(Unit.VALU, "v_writelane_b32 v_fmac_f32", ties=((0, 2),))
_rows(Unit.VMEM, "scratch_load_dword", loads=True)
_rows(Unit.VMEM, "scratch_store_dword", stores=True, data=(1,))

# Rows for selection.
_rows(Unit.SALU, "s_cmp_lt_i32 s_cmp_lg_u32 s_cmp_eq_u32 s_add_i32 s_and_b64 s_lshl_b32", writes_scc=True)
_rows(Unit.SALU, "s_cselect_b32 s_cselect_b64", reads_scc=True)
_rows(Unit.SMEM, "s_load_dword s_load_dwordx2 s_load_dwordx4", loads=True, early_clobber=True)
_rows(Unit.VALU, "v_add_u32 v_add_f32 v_mul_f32 v_lshlrev_b32 v_cndmask_b32 v_cmp_lt_u32 v_mov_b32_dpp")
_rows(Unit.VALU, "v_exp_f32 v_rcp_f32", cycles=(16, 16, 8), transcendental=True)
_rows(Unit.VALU, "v_div_fmas_f32", reads_vcc=True)
_rows(Unit.VALU, "v_permlane16_swap_b32 v_permlane32_swap_b32", cycles=(0, 0, 8), ties=((0, 0), (1, 1)))
_rows(Unit.LDS, "ds_bpermute_b32 ds_swizzle_b32")
_rows(Unit.LDS, "ds_read_b32 ds_read_b64 ds_read_b128", loads=True)
_rows(Unit.LDS, "ds_write_b32 ds_write_b64 ds_write_b128", stores=True, data=(1,))
_rows(Unit.VMEM, "buffer_load_dword buffer_load_dwordx4 global_load_dword global_load_dwordx4", loads=True)
_rows(Unit.VMEM, "buffer_store_dword buffer_store_dwordx4", stores=True, data=(0,))
_rows(Unit.VMEM, "global_store_dword global_store_dwordx4", stores=True, data=(1,))
_rows(Unit.VMEM, "buffer_atomic_add", stores=True, data=(0,))
for _name in ("buffer_atomic_add",):
    _rows(Unit.VMEM, f"{_name}.return", mnemonic=_name, loads=True, stores=True, data=(0,), ties=((0, 0),))
for _name in ("buffer_load_dword", "buffer_load_dwordx4"):  # these take the modifier `lds`
    _rows(Unit.VMEM, f"{_name}.lds", mnemonic=_name, loads=True, fills_lds=True, reads_m0=True)

# An MFMA's uses are A, B, C (a tuple or an inline constant), then any scales.
_rows(Unit.MFMA, "v_mfma_f32_16x16x16_f16", cycles=(0, 16, 16))
_rows(Unit.MFMA, "v_mfma_f32_32x32x8_f16", cycles=(0, 32, 32))
_rows(Unit.MFMA, "v_mfma_f32_16x16x16f16", cycles=(32, 0, 0))
# These take twice as long with an FP8 operand.
_rows(Unit.MFMA, "v_mfma_scale_f32_16x16x128_f8f6f4", cycles=(0, 0, 16))
_rows(Unit.MFMA, "v_mfma_scale_f32_32x32x64_f8f6f4", cycles=(0, 0, 32))
