"""Every pair of instruction classes, sharing a register in every way, waits at least as long as LLVM's."""

import itertools
import re
import shutil
import subprocess
from functools import cache

import pytest

from wavec.emitters.wait_states import insert_wait_states
from wavec.machine.ir import Bank, Block, Function, Instruction, Special
from wavec.machine.opcodes import OPCODES
from wavec.machine.registers import physical
from wavec.machine.targets import TARGETS

LLC = shutil.which("llc-22")
pytestmark = pytest.mark.skipif(LLC is None, reason="needs llc-22")

# Our opcode, defs and uses (bank and width; "=" is the first def again), modifiers, and LLVM's spelling.
ALU, FLOAT = ", implicit $exec", ", implicit $mode, implicit $exec"
CLASSES = [
    ("s_mov_b32", "s1", "s1", "", "{0} = S_MOV_B32 {1}"),
    ("s_mov_b32", "m0", "s1", "", "{0} = S_MOV_B32 {1}"),
    ("s_mov_b64", "exec", "s2", "", "{0} = S_MOV_B64 {1}"),
    ("s_load_dwordx2", "s2", "s2 0", "", "{0} = S_LOAD_DWORDX2_IMM {1}, 0, 0"),
    ("v_add_u32", "v1", "s1 v1", "", "{0} = V_ADD_U32_e32 {1}, {2}" + ALU),
    ("v_add_f64", "v2", "v2 s2", "", "{0} = V_ADD_F64_e64 0, {1}, 0, {2}, 0, 0" + FLOAT),
    ("v_pk_add_f16", "v1", "v1 v1", "", "{0} = V_PK_ADD_F16 8, {1}, 8, {2}, 0, 0, 0, 0, 0" + FLOAT),
    ("v_exp_f32", "v1", "v1", "", "{0} = V_EXP_F32_e32 {1}" + FLOAT),
    ("v_rcp_f64", "v2", "v2", "", "{0} = V_RCP_F64_e32 {1}" + FLOAT),
    ("v_cmp_lt_u32", "s2", "v1 v1", "", "{0} = V_CMP_LT_U32_e64 {1}, {2}" + ALU),
    ("v_cmp_lt_u32", "vcc", "v1 v1", "", "V_CMP_LT_U32_e32 {1}, {2}, implicit-def $vcc" + ALU),
    ("v_cndmask_b32", "v1", "v1 v1 s2", "", "{0} = V_CNDMASK_B32_e64 0, {1}, 0, {2}, {3}" + ALU),
    ("v_cndmask_b32", "v1", "v1 v1 vcc", "", "{0} = V_CNDMASK_B32_e32 {1}, {2}, implicit $vcc" + ALU),
    ("v_addc_co_u32", "v1 s2", "v1 v1 s2", "", "{0}, {1} = V_ADDC_U32_e64 {2}, {3}, {4}, 0" + ALU),
    (
        "v_div_fmas_f32",
        "v1",
        "v1 v1 v1",
        "",
        "{0} = V_DIV_FMAS_F32_e64 0, {1}, 0, {2}, 0, {3}, 0, 0, implicit $vcc" + FLOAT,
    ),
    ("v_readfirstlane_b32", "s1", "v1", "", "{0} = V_READFIRSTLANE_B32 {1}" + ALU),
    ("v_readlane_b32", "s1", "v1 s1", "", "{0} = V_READLANE_B32 {1}, {2}"),
    ("v_writelane_b32", "v1", "s1 0 =", "", "{0} = V_WRITELANE_B32 {1}, 0, {0}"),
    ("v_mov_b32_dpp", "v1", "v1", "row_mirror", "{0} = V_MOV_B32_dpp {0}, {1}, 320, 15, 15, 0" + ALU),
    ("v_mov_b32_dpp.keep", "v1", "v1 =", "row_mirror", "{0} = V_MOV_B32_dpp {0}, {1}, 320, 15, 15, 0" + ALU),
    ("v_permlane32_swap_b32", "v1 v1", "= ==", "", "{0}, {1} = V_PERMLANE32_SWAP_B32_e32 {0}, {1}" + ALU),
    (
        "v_cvt_f32_f16_sdwa",
        "v1",
        "v1",
        "src0_sel:WORD_1",
        "{0} = V_CVT_F32_F16_sdwa 0, {1}, 0, 0, 6, 0, 5" + FLOAT,
    ),
    ("v_cvt_pk_fp8_f32", "v1", "v1 v1", "", "{0} = V_CVT_PK_FP8_F32_e64 0, {1}, 0, {2}, {0}, 0" + FLOAT),
    ("v_accvgpr_write_b32", "a1", "v1", "", "{0} = V_ACCVGPR_WRITE_B32_e64 {1}" + ALU),
    ("v_accvgpr_read_b32", "v1", "a1", "", "{0} = V_ACCVGPR_READ_B32_e64 {1}" + ALU),
    ("ds_read_b128", "v4", "v1", "", "{0} = DS_READ_B128_gfx9 {1}, 0, 0" + ALU),
    ("ds_read_b128", "a4", "v1", "", "{0} = DS_READ_B128_gfx9 {1}, 0, 0" + ALU),
    ("ds_write_b128", "", "v1 v4", "", "DS_WRITE_B128_gfx9 {0}, {1}, 0, 0" + ALU),
    ("global_load_dword", "v1", "v1 s2", "", "{0} = GLOBAL_LOAD_DWORD_SADDR {2}, {1}, 0, 0" + ALU),
    ("global_store_dwordx4", "", "v1 v4 s2", "", "GLOBAL_STORE_DWORDX4_SADDR {0}, {1}, {2}, 0, 0" + ALU),
    ("buffer_load_dword", "v1", "v1 s4 s1", "", "{0} = BUFFER_LOAD_DWORD_OFFEN {1}, {2}, {3}, 0, 0, 0" + ALU),
    (
        "buffer_store_dwordx4",
        "",
        "v4 v1 s4 0",
        "",
        "BUFFER_STORE_DWORDX4_OFFEN {0}, {1}, {2}, 0, 0, 0, 0" + ALU,
    ),
    (
        "buffer_store_dwordx4",
        "",
        "a4 v1 s4 0",
        "",
        "BUFFER_STORE_DWORDX4_OFFEN {0}, {1}, {2}, 0, 0, 0, 0" + ALU,
    ),
    (
        "buffer_load_dword.lds",
        "",
        "v1 s4 0",
        "lds",
        "BUFFER_LOAD_DWORD_LDS_OFFEN {0}, {1}, 0, 0, 0, 0, implicit $m0" + ALU,
    ),
]
for ours, theirs, inputs, outputs in [
    ("v_mfma_f32_16x16x16f16", "16X16X16F16", 2, 4),
    ("v_mfma_f32_32x32x8f16", "32X32X8F16", 2, 16),
    ("v_mfma_f32_16x16x4f32", "16X16X4F32", 1, 4),
    ("v_mfma_f32_16x16x16_f16", "16X16X16F16", 2, 4),
    ("v_mfma_f32_32x32x8_f16", "32X32X8F16", 2, 16),
    ("v_mfma_f32_16x16x4_f32", "16X16X4F32", 1, 4),
    ("v_mfma_f32_32x32x2_f32", "32X32X2F32", 1, 16),
    ("v_mfma_f32_16x16x32_fp8_fp8", "16X16X32_FP8_FP8", 2, 4),
    ("v_mfma_f32_16x16x32_bf16", "16X16X32_BF16", 4, 4),
    ("v_mfma_f32_32x32x16_bf16", "32X32X16_BF16", 4, 16),
]:
    for bank, suffix in [("v", "_vgprcd"), ("a", "")]:
        spelling = f"{{0}} = V_MFMA_F32_{theirs}{suffix}_e64 {{1}}, {{2}}, {{3}}, 0, 0, 0" + FLOAT
        CLASSES.append((ours, f"{bank}{outputs}", f"v{inputs} {bank}{inputs} {bank}{outputs}", "", spelling))
for shape, outputs in [("16x16x128", 4), ("32x32x64", 16)]:
    for code, inputs in [(4, 4), (0, 8)]:
        name = f"V_MFMA_SCALE_F32_{shape.upper()}_F8F6F4_f{inputs}_f{inputs}_vgprcd_e64"
        spelling = f"{{0}} = {name} {{1}}, {{2}}, {{3}}, {code}, {code}, {{4}}, {{5}}, 0, 0" + FLOAT
        uses = f"v{inputs} v{inputs} v{outputs} v1 v1"
        opcode = f"v_mfma_scale_f32_{shape}_f8f6f4"
        CLASSES.append((opcode, f"v{outputs}", uses, f"cbsz:{code} blgp:{code}", spelling))


def operands_of(row, base):
    """Operands that share no register with each other, nor with those from another base."""
    operands = []
    for index, text in enumerate(f"{row[1]} {row[2]}".split()):
        if text[0] == "=":
            operands.append(text)
        elif re.fullmatch(r"[sva]\d+", text):
            first = (base + index) * (4 if text[0] == "s" else 16)
            operands.append(physical(Bank(text[0]), first, int(text[1:])))
        else:
            operands.append(int(text) if text.isdigit() else Special(text))
    return operands


@cache
def spelled(operand):
    if isinstance(operand, tuple):
        return "$" + "_".join(f"{value.bank}gpr{value.register}" for value in operand)
    return f"${operand}"


def instance(row, operands):
    name, defs, _, modifiers, spelling = row
    operands = [operands[len(each) - 1] if type(each) is str else each for each in operands]
    count = len(defs.split())
    instruction = Instruction(OPCODES[name], tuple(operands[:count]), tuple(operands[count:]), modifiers)
    return instruction, spelling.format(*map(spelled, operands))


def pairs(generation):
    rows = [row for row in CLASSES if OPCODES[row[0]].exists_on(generation)]
    for first, second in itertools.product(rows, repeat=2):
        earlier, later = operands_of(first, 0), operands_of(second, 6)
        yield instance(first, earlier), instance(second, later)
        for (i, shared), (j, other) in itertools.product(enumerate(earlier), enumerate(later)):
            if not (type(shared) is type(other) is tuple and shared[0].bank is other[0].bank):
                continue
            if i >= len(first[1].split()) and j >= len(second[1].split()):
                continue  # two reads
            partly = [2] if len(shared) > 2 and shared[0].bank is not Bank.S and len(other) > 2 else []
            for shift in [0, *partly]:
                moved = physical(shared[0].bank, shared[0].register + shift, len(other))
                yield instance(first, earlier), instance(second, [*later[:j], moved, *later[j + 1 :]])


def llvm_wait_states(cases, target):
    functions = []
    for start in range(0, len(cases), 100):
        body = "".join(
            f"  bb.{number}:\n    {first[1]}\n    {second[1]}\n    S_ENDPGM 0\n"
            for number, (first, second) in enumerate(cases[start : start + 100])
        )
        functions.append(f"---\nname: f{start}\nbody: |\n{body}...\n")
    command = [LLC, "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target}", "-run-pass=post-RA-hazard-rec", "-x=mir"]
    result = subprocess.run([*command, "-o", "-"], input="".join(functions), capture_output=True, text=True)
    assert result.returncode == 0, "\n".join(
        sorted(set(re.findall(r"(?:- instr|.*error).*", result.stderr)))[:9]
    )
    blocks = re.findall(r"bb\.\d+:(.*?)S_ENDPGM", result.stdout, re.DOTALL)
    return [sum(int(count) + 1 for count in re.findall(r"S_NOP (\d+)", block)) for block in blocks]


def our_wait_states(first, second, target):
    function = Function("pair", TARGETS[target], blocks=[Block([], [first, second])])
    insert_wait_states(function)
    return sum(each.uses[0] + 1 for each in function.instructions() if each.opcode.name == "s_nop")


def test_never_fewer_wait_states_than_llvm(target):
    cases = list(pairs(TARGETS[target].generation))
    wanted = llvm_wait_states(cases, target)
    assert len(wanted) == len(cases) > 3000
    assert max(wanted) >= 18
    short = [
        f"{ours} < {theirs}: {first[1]} ; {second[1]}"
        for (first, second), theirs in zip(cases, wanted, strict=True)
        if theirs and (ours := our_wait_states(first[0], second[0], target)) < theirs
    ]
    assert not short, "\n".join(short[:20])
