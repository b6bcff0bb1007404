"""The one table of opcodes, which drives every pass after selection."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from itertools import product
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


# Python 3.11 takes ten times as long to find an enum's member as a global, and every pass tests these.
SALU, SMEM, VALU, MFMA, LDS, VMEM, CONTROL = Unit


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
    short: bool = False  # has a 32-bit encoding, whose first source may be a literal
    commutes: bool = False
    reads_halves: bool = False  # of 16 bits, in which the inline constants are other bit patterns
    vgprs_only: bool = False
    unmasked: "Opcode | None" = None  # see `masked`

    def exists_on(self, generation: int) -> bool:
        return self.cycles[generation - 2] > 0


OPCODES: dict[str, Opcode] = {}


def _expand(pattern: str) -> list[str]:
    """Expands braces as a shell does: `s_{min,max}_i32`."""
    parts = re.split("[{}]", pattern)
    return ["".join(choice) for choice in product(*(part.split(",") for part in parts))]


def _rows(unit: Unit, patterns: str, suffix: str = "", **facts: Any) -> None:
    """A suffix sets a row apart from others with the same mnemonic."""
    for pattern in patterns.split():
        for name in _expand(pattern):
            OPCODES[name + suffix] = Opcode(name + suffix, unit, name if suffix else "", **facts)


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
_rows(CONTROL, "s_endpgm s_branch s_cbranch_execz s_cbranch_execnz s_waitcnt s_nop s_barrier")
_rows(CONTROL, "s_cbranch_scc0 s_cbranch_scc1", reads_scc=True)
_rows(CONTROL, "s_setprio s_trap s_sleep fence", fence=True)  # `fence` emits nothing
# `lds_barrier` waits for the wave's LDS accesses, and `barrier` for its global ones too.
# `async_mark` ends a group of asynchronous loads; `async_wait N` waits for all but the newest N groups.
_rows(CONTROL, "lds_barrier barrier async_mark async_wait")
_rows(VALU, "copy")  # between any two banks, from spilling until the end of allocation
_rows(SALU, "s_mov_b32 s_mov_b64")
_rows(SALU, "s_add_u32", writes_scc=True)
_rows(SALU, "s_addc_u32", reads_scc=True, writes_scc=True)
_rows(SALU, "s_and_saveexec_b64", writes_scc=True, writes_exec=True)
_rows(VALU, "v_mov_b32", short=True)
_rows(VALU, "v_readlane_b32 v_readfirstlane_b32 v_fma_f32")
_rows(VALU, "v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32")
_rows(VALU, "v_mov_b64", cycles=(0, 4, 4))
_rows(VALU, "v_writelane_b32 v_fmac_f32", ties=((0, 2),))
_rows(VMEM, "scratch_load_dword", loads=True)
_rows(VMEM, "scratch_store_dword", stores=True, data=(1,))

# Rows for selection.
_CDNA2, _CDNA3_ON, _CDNA4 = (4, 0, 0), (0, 4, 4), (0, 0, 4)

_rows(SALU, "s_mul_i32 s_mul_hi_{u,i}32 s_flbit_i32_b32 s_ff1_i32_b{32,64}")
_rows(SALU, "s_{add,sub}_i32 s_sub_u32 s_{min,max}_{i,u}32 s_bfe_i32 s_bcnt1_i32_b32", writes_scc=True)
_rows(SALU, "s_{and,or,xor,lshl,lshr}_b{32,64} s_ashr_i{32,64} s_not_b64", writes_scc=True)
_rows(SALU, "s_cmp_{eq,lg}_u{32,64} s_cmp_{lt,le,gt,ge}_{i,u}32", writes_scc=True)
_rows(SALU, "s_subb_u32", reads_scc=True, writes_scc=True)
_rows(SALU, "s_cselect_b{32,64}", reads_scc=True)
_rows(SMEM, "s_{,buffer_}load_dword{,x2,x4}", loads=True, early_clobber=True)

_rows(VALU, "v_add_u32 v_mul_u32_u24 v_{and,or,xor}_b32 v_{min,max}_{i,u}32", short=True, commutes=True)
_rows(VALU, "v_sub_u32 v_{lshl,lshr}rev_b32 v_ashrrev_i32 v_ffbh_u32 v_ffbl_b32", short=True)
_rows(VALU, "v_{add,addc,sub,subb}_co_u32 v_cndmask_b32")
_rows(VALU, "v_{lshl,lshr}rev_b64 v_ashrrev_i64", early_clobber=True)  # `expand` borrows the result
_rows(VALU, "v_add3_u32 v_lshl_add_u32 v_mad_u32_u24 v_{lshl_or,and_or,or3}_b32 v_bcnt_u32_b32")
_rows(VALU, "v_bfe_{u,i}32 v_bfi_b32 v_alignbit_b32 v_perm_b32 v_min3_u32")
_rows(VALU, "v_bitop3_b32", cycles=_CDNA4)
_rows(VALU, "v_mul_lo_u32 v_mul_hi_{u,i}32")
_rows(VALU, "v_mad_u64_u32", early_clobber=True)
_rows(VALU, "v_cmp_{eq,ne}_u{32,64} v_cmp_{lt,le,gt,ge}_{i,u}{32,64}")

_rows(VALU, "v_{add,mul,min,max}_f32", short=True, commutes=True)
_rows(VALU, "v_sub_f32 v_{floor,ceil,trunc,rndne}_f32", short=True)
_rows(VALU, "v_{add,mul,fma,min,max,floor,ceil,trunc,rndne,frexp_mant,frexp_exp_i32}_f64")
_rows(VALU, "v_trig_preop_f64 v_{min3,max3}_f32 v_{ldexp,div_scale,div_fixup}_f{32,64}")
_rows(VALU, "v_{minimum3,maximum3}_f32", cycles=_CDNA4)
_rows(VALU, "v_div_fmas_f{32,64}", reads_vcc=True)
_rows(VALU, "v_{exp,log,rcp,rsq,sqrt,sin,cos}_f32", cycles=(16, 16, 8), transcendental=True, short=True)
_rows(VALU, "v_{rcp,rsq}_f64", cycles=(16, 16, 16), transcendental=True)
_rows(VALU, "v_cmp_{eq,lg,lt,le,gt,ge,o,u,neq,nlg,nlt,nle,ngt,nge,class}_f{32,64}")
_rows(VALU, "v_pk_{add,mul,fma}_f16 v_cvt_f32_f16", reads_halves=True)

_rows(VALU, "v_cvt_f{32,64}_{i,u}32 v_cvt_{i,u}32_f{32,64} v_cvt_f32_f64 v_cvt_f64_f32")
_rows(VALU, "v_cvt_f16_f32 v_cvt_pkrtz_f16_f32 v_cvt_f32_ubyte{0,1,2,3}")
_rows(VALU, "v_cvt_f32_f16_sdwa", vgprs_only=True)
_rows(VALU, "v_cvt_pk_{f16,bf16}_f32", cycles=_CDNA4)
_rows(VALU, "v_cvt_pk_{fp8,bf8}_f32 v_cvt_f32_{fp8,bf8}_sdwa", cycles=_CDNA3_ON, vgprs_only=True)
_SCALED: dict[str, Any] = {"cycles": _CDNA4, "vgprs_only": True}
_rows(VALU, "v_cvt_scalef32_pk_{f32,f16,bf16}_{fp8,bf8,fp4} v_cvt_scalef32_pk_{fp8,bf8,fp4}_f32", **_SCALED)
# These take several passes, and so write part of their result before they have read all of their source.
_rows(VALU, "v_cvt_scalef32_pk32_{f32,f16,bf16}_{fp6,bf6}", early_clobber=True, **_SCALED)
_rows(VALU, "v_cvt_scalef32_pk32_{fp6,bf6}_bf16", early_clobber=True, **_SCALED)
_rows(VALU, "v_cvt_scalef32_2xpk16_{fp6,bf6}_f32", early_clobber=True, **_SCALED)

_rows(VALU, "v_mov_b32_dpp v_{add,min,max}_f32_dpp")
_rows(VALU, "v_add_u32_dpp v_{min,max}_{i,u}32_dpp v_{and,or,xor}_b32_dpp")
_rows(VALU, "v_mov_b32_dpp", ".keep", ties=((0, 1),))  # lanes that it skips keep the second use
_rows(VALU, "v_permlane{16,32}_swap_b32", cycles=(0, 0, 8), ties=((0, 0), (1, 1)))
_rows(LDS, "ds_bpermute_b32 ds_swizzle_b32")

_rows(LDS, "ds_read_{u8,u16,b32,b64,b96,b128}", loads=True)
_rows(LDS, "ds_read_b64_tr_b{4,8,16} ds_read_b96_tr_b6", cycles=_CDNA4, loads=True)
_rows(LDS, "ds_write_b{8,16,32,64,96,128}", stores=True, data=(1,))
_rows(VMEM, "{buffer,global}_load_{ubyte,ushort,dword,dwordx2,dwordx3,dwordx4}", loads=True)
_rows(VMEM, "buffer_store_{byte,short,dword,dwordx2,dwordx3,dwordx4}", stores=True, data=(0,))
_rows(VMEM, "global_store_{byte,short,dword,dwordx2,dwordx3,dwordx4}", stores=True, data=(1,))

# Rows that end in `.lds` take the modifier `lds`.
_TO_LDS: dict[str, Any] = {"loads": True, "fills_lds": True, "reads_m0": True}
_rows(VMEM, "buffer_load_{ubyte,ushort,dword}", ".lds", **_TO_LDS)
_rows(VMEM, "buffer_load_dword{x3,x4}", ".lds", cycles=_CDNA4, **_TO_LDS)
_rows(VMEM, "global_load_{ubyte,ushort,dword}", ".lds", cycles=_CDNA2, **_TO_LDS)
_rows(VMEM, "global_load_lds_{ubyte,ushort,dword}", cycles=_CDNA3_ON, **_TO_LDS)
_rows(VMEM, "global_load_lds_dword{x3,x4}", cycles=_CDNA4, **_TO_LDS)


def _atomics(space: str, operations: str, **facts: Any) -> None:
    """Each has a row that returns the old value; a buffer's does so in place of its data."""
    names = " ".join(f"{space}_atomic_{operation}" for operation in operations.split())
    facts |= {"stores": True, "data": (0,) if space == "buffer" else (1,)}
    if "swap" not in operations:
        _rows(VMEM, names, **facts)
    _rows(VMEM, names, ".return", loads=True, ties=((0, 0),) if space == "buffer" else (), **facts)


for _space in ("buffer", "global"):
    _atomics(_space, "{add,and,or,xor,smin,smax,umin,umax}{,_x2} add_f{32,64}")
    _atomics(_space, "{swap,cmpswap}{,_x2}")
_atomics("buffer", "pk_add_f16")
_atomics("global", "pk_add_bf16", cycles=_CDNA3_ON)
_atomics("buffer", "pk_add_bf16", cycles=_CDNA4)
for _rtn in ("", "_rtn"):
    _facts: dict[str, Any] = {"loads": bool(_rtn), "stores": True, "data": (1,)}
    _rows(LDS, "ds_add%_{u,f}{32,64} ds_{and,or,xor}%_b{32,64}".replace("%", _rtn), **_facts)
    _rows(LDS, "ds_{min,max}%_{i,u}{32,64}".replace("%", _rtn), **_facts)
_rows(LDS, "ds_wrxchg_rtn_b{32,64}", loads=True, stores=True, data=(1,))
_rows(LDS, "ds_cmpst_rtn_b{32,64}", loads=True, stores=True, data=(1, 2))

# An MFMA's uses are A, B, C (a tuple or an inline constant), then any scales.
_rows(MFMA, "v_mfma_f32_16x16x{4f32,16f16,16bf16_1k} v_mfma_i32_16x16x16i8", cycles=(32, 0, 0))
_rows(MFMA, "v_mfma_f32_32x32x{2f32,8f16,8bf16_1k} v_mfma_i32_32x32x8i8", cycles=(64, 0, 0))
_rows(MFMA, "v_mfma_f32_16x16x4_f32", cycles=(0, 32, 32))
_rows(MFMA, "v_mfma_f32_32x32x2_f32", cycles=(0, 64, 64))
_rows(MFMA, "v_mfma_f32_16x16x16_{f16,bf16} v_mfma_i32_16x16x32_i8", cycles=(0, 16, 16))
_rows(MFMA, "v_mfma_f32_32x32x8_{f16,bf16} v_mfma_i32_32x32x16_i8", cycles=(0, 32, 32))
_rows(MFMA, "v_mfma_f32_16x16x32_{fp8,bf8}_{fp8,bf8}", cycles=(0, 16, 16))
_rows(MFMA, "v_mfma_f32_32x32x16_{fp8,bf8}_{fp8,bf8}", cycles=(0, 32, 32))
_rows(MFMA, "v_mfma_f32_16x16x32_{f16,bf16} v_mfma_i32_16x16x64_i8", cycles=(0, 0, 16))
_rows(MFMA, "v_mfma_f32_32x32x16_{f16,bf16} v_mfma_i32_32x32x32_i8", cycles=(0, 0, 32))
# These take twice as long with an FP8 operand.
_rows(MFMA, "v_mfma_scale_f32_16x16x128_f8f6f4", cycles=(0, 0, 16))
_rows(MFMA, "v_mfma_scale_f32_32x32x64_f8f6f4", cycles=(0, 0, 32))
