"""Register allocation on machine IR, with the symbolic checker as the judge."""

import random

import pytest

from tests.unit.backend.random_machine_ir import random_function
from wavec.errors import CompileError
from wavec.machine.ir import Bank
from wavec.machine.parser import parse_function
from wavec.machine.printer import print_function
from wavec.machine.registers import physical
from wavec.machine.snapshot import Snapshot
from wavec.options import Options
from wavec.pipeline import MACHINE_PASSES, _run_machine_passes, compile_function
from wavec.regalloc.checker import check_allocation

FULL_BUDGET = {Bank.S: 102, Bank.V: 256, Bank.A: 256}


@pytest.mark.parametrize(("vgprs", "sgprs"), [(None, None), (64, 32), (32, 12)])
def test_random_programs_pass_the_checker(target, vgprs, sgprs):
    options = Options(check_allocation=True, verify=True, max_vgprs=vgprs, max_sgprs=sgprs)
    spills = 0
    for seed in range(6):
        function = random_function(f"{target} {vgprs} {seed}", target)
        _run_machine_passes(function, list(MACHINE_PASSES), options)
        spills += len(function.spills)
    assert spills > 0 or vgprs != 32


@pytest.mark.parametrize("seed", range(8))
def test_the_checker_finds_a_wrong_register(seed):
    function = random_function(seed, "gfx942")
    original = Snapshot(function)
    _run_machine_passes(function, ["allocate"], Options(max_vgprs=32, max_sgprs=16))
    check_allocation(original, FULL_BUDGET)
    victim = random.Random(seed).choice(
        [each for each in function.instructions() if "dwordx4" in each.opcode.name]
    )
    first = victim.uses[0]
    victim.set_uses((physical(first[0].bank, first[0].register + 40, len(first)), *victim.uses[1:]))
    with pytest.raises(CompileError, match="holds something else"):
        check_allocation(original, FULL_BUDGET)


def test_the_checker_finds_a_lost_move_on_a_back_edge():
    function = parse_function(SWAP)
    original = Snapshot(function)
    _run_machine_passes(function, ["allocate"], Options())
    moves = function.blocks[1].instructions
    assert [each.opcode.name for each in moves[1:-1]] == ["v_mov_b32"] * 3
    del moves[2]
    with pytest.raises(CompileError, match="holds something else"):
        check_allocation(original, FULL_BUDGET)


SWAP = """
kernel "swap"
input workitem %v0
bb0:
  s_branch bb1(%v0, 1)
bb1(%va, %vb):
  ds_write_b32 %va, %vb
  s_cbranch_execnz bb1(%vb, %va), bb2 at "swap.py":7:1
bb2:
  s_endpgm
"""


def test_a_loop_that_asserts_no_copies_names_its_line():
    function = parse_function(SWAP.replace("%vb):", "%vb) {no_copies}:"))
    with pytest.raises(CompileError, match=r"swap\.py:7:1: error: .* no copies.* 3 register moves"):
        compile_function(function)


def crowded(count, attributes=""):
    """A kernel in which `count` loaded VGPRs are live across a fence."""
    loads = [f'%vx{n} = ds_read_b32 %v0 "offset:{4 * n}" at "k.py":{3 + n % 2}:1' for n in range(count)]
    stores = [f'ds_write_b32 %v0, %vx{n} "offset:{4 * n}" at "k.py":9:1' for n in range(count)]
    lines = [f'kernel "k" {attributes}', "input workitem %v0", "bb0:", *loads, "fence", *stores, "s_endpgm"]
    return parse_function("\n".join(lines))


def test_a_full_register_file_needs_no_spill():
    stats = compile_function(crowded(255, "{waves_per_simd=2}")).stats
    assert (stats["vgprs"], stats["agprs"], stats["spills"]) == (256, 0, 0)


def test_free_agprs_are_used_before_scratch():
    options = Options(check_allocation=True)
    stats = compile_function(crowded(300), options).stats
    assert stats["scratch_bytes"] == 0
    assert 45 <= stats["spills"] == len(stats["spill_sites"]) <= 50
    assert {(site["from"], site["to"]) for site in stats["spill_sites"]} == {("VGPR", "AGPR")}
    assert {site["location"] for site in stats["spill_sites"]} == {"k.py:3:1", "k.py:4:1"}
    stats = compile_function(crowded(1700), options).stats  # past the reach of the immediate offset
    assert stats["agprs"] == 256
    assert stats["scratch_bytes"] > 4096


def test_the_budget_follows_the_occupancy():
    assert compile_function(crowded(200, "{waves_per_simd=4}")).stats["vgprs"] <= 128
    assert compile_function(crowded(200, "{block_size=[1024, 1, 1]}")).stats["vgprs"] <= 128


def test_constants_are_made_again_and_not_spilled():
    constants = [f"%vc{n} = v_mov_b32 {1000 + n}" for n in range(40)]
    stores = [f"ds_write_b32 %v0, %vc{n}" for n in range(40)]
    lines = ['kernel "k" {no_spills}', "input workitem %v0", "bb0:", *constants, "fence", *stores, "s_endpgm"]
    stats = compile_function(
        parse_function("\n".join(lines)), Options(max_vgprs=8, check_allocation=True)
    ).stats
    assert stats["vgprs"] <= 8
    assert stats["spills"] == stats["scratch_bytes"] == 0


def test_no_spills_shows_the_peak_and_the_largest_values():
    with pytest.raises(CompileError) as caught:
        compile_function(crowded(41, "{no_spills}"), Options(max_vgprs=32))
    assert str(caught.value).splitlines()[:3] == [
        "k.py:3:1: error: k asserts no spills, but does not fit: "
        "its peak pressure is 42 VGPRs, here, and the budget is 32",
        "  21 VGPRs from k.py:3",
        "  20 VGPRs from k.py:4",
    ]


def test_a_budget_below_one_instruction_is_an_error():
    with pytest.raises(CompileError, match="does not fit"):
        compile_function(random_function(0, "gfx950"), Options(max_vgprs=8))
    with pytest.raises(CompileError, match="max_sgprs must be at least 8"):
        compile_function(crowded(1), Options(max_sgprs=0))


@pytest.mark.parametrize("seed", range(3))
def test_printed_machine_ir_compiles_to_the_same_code(seed):
    text = print_function(random_function(seed, "gfx950"))
    assert print_function(parse_function(text)) == text
    assert (
        compile_function(parse_function(text)).hsaco
        == compile_function(random_function(seed, "gfx950")).hsaco
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ds_write_b32", "ds_wrote_b32", "k.mir:7:1: error: .*ds_wrote_b32"),
        ("%va, %vb\n", "%va, %vc\n", "k.mir:7:21: error: %vc is never defined"),
        ("bb1(%v0, 1)", "bb1(%v0)", "k.mir:5:12: error: bb1 takes 2 arguments"),
        ("s_endpgm", "s_nop 0", "k.mir:9:1: error: bb2 must end"),
        ("bb0:", "bb0 !", "k.mir:4:5: error: this is not machine IR"),
    ],
)
def test_bad_machine_ir_is_an_error_with_its_line(old, new, message):
    with pytest.raises(CompileError, match=message):
        parse_function(SWAP.replace(old, new), "k.mir")


def test_a_loop_reloads_early_what_it_needs_late():
    """Of 24 addresses that a loop reads, those of its last stores are spilled, and return in good time."""
    addresses = [f"%va{n} = v_add_u32 {4 * n}, %v0" for n in range(24)]
    loads = [f"%vx{n} = ds_read_b32 %va{n}" for n in range(12)]
    sums = [f"%vs{n + 1} = v_add_u32 %vx{n}, %vs{n}" for n in range(12)]
    work = [f"%vs{n + 1} = v_mul_lo_u32 %vs{n}, %vs{n}" for n in range(12, 200)]
    stores = [f"ds_write_b32 %va{n}, %vs200" for n in range(12, 24)]
    body = [*loads, "fence", *sums, *work, *stores, "s_cbranch_execnz bb1(%vs200), bb2"]
    lines = ['kernel "k"', "input workitem %v0", "bb0:", *addresses, "s_branch bb1(%v0)", "bb1(%vs0):", *body]
    function = parse_function("\n".join([*lines, "bb2:", "s_endpgm"]))
    asm = compile_function(function, Options(max_vgprs=34, check_allocation=True)).asm
    loop = asm.partition(".Lblock1:")[2]
    assert 0 < loop.count("scratch_load") <= 4
    assert loop[loop.rindex("scratch_load") : loop.index("vmcnt")].count("v_mul_lo_u32") >= 150
