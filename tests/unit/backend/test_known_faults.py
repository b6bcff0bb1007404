"""Inputs that broke other compilers, run on the emulator with all its checks."""

import re

import numpy as np
import pytest

import wavec
from wavec import pipeline
from wavec.emulator.settings import Settings
from wavec.machine.ir import Bank, Instruction, Value
from wavec.machine.opcodes import OPCODES
from wavec.machine.parser import parse_function
from wavec.options import Options

LANES = np.arange(64)


def from_mlir(arguments, body, target, workgroup="", **options):
    text = f"""gpu.module @m {{
      gpu.func @k({arguments}) {workgroup} kernel attributes {{known_block_size = array<i32: 64, 1, 1>}} {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %lane = gpu.thread_id x
        {body}
        gpu.return
    }} }}"""
    module = pipeline.parse_mlir(text, "case.mlir")
    return pipeline.compile_module(
        module, None, target, Options(check_allocation=True, verify=True, **options)
    )


def machine_function(body, target):
    """`body` has the lane in %v0, and a buffer over the one argument in DESCRIPTOR."""
    text = f"""kernel "k" {{target="{target}"}}
    argument {{name="out", kind="global_buffer", size=8}}
    input kernarg [%s0 %s1]
    input workitem %v0
    bb0:
      [%slow %shigh] = s_load_dwordx2 [%s0 %s1], 0
      %ssize = s_mov_b32 1024
      %sformat = s_mov_b32 0x27000
      {body.replace("DESCRIPTOR", "[%slow %shigh %ssize %sformat]")}
      s_endpgm"""
    return parse_function(text)


def run(compiled, *arguments):
    wavec.load(compiled.hsaco).launch(*arguments, grid=(1, 1, 1), settings=Settings(strict=True))


def lines(template, count):
    return "\n".join(template.replace("#", str(n)).replace("@", str(n + 1)) for n in range(count))


@pytest.mark.parametrize("length", [0, 37, 64])
def test_a_masked_load_is_spilled_while_in_flight(target, length):
    load = """%r# = arith.constant # : index
        %x# = vector.maskedload %in[%r#, %lane, %c0], %mask, %other
            : memref<8x64x4xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>"""
    body = f"""%n = arith.index_cast %length : i32 to index
        %on = arith.cmpi ult, %lane, %n : index
        %mask = vector.broadcast %on : i1 to vector<4xi1>
        %other = arith.constant dense<-1.0> : vector<4xf32>
        {lines(load, 8)}
        {lines("vector.store %x#, %out[%r#, %lane, %c0] : memref<8x64x4xf32>, vector<4xf32>", 8)}"""
    arguments = "%in: memref<8x64x4xf32>, %out: memref<8x64x4xf32>, %length: i32"
    compiled = from_mlir(arguments, body, target, max_vgprs=16)
    assert compiled.stats["scratch_bytes"] >= 64
    source = np.arange(8 * 64 * 4, dtype=np.float32).reshape(8, 64, 4)
    out = np.zeros_like(source)
    run(compiled, source, out, length)
    np.testing.assert_array_equal(out, np.where((length > LANES)[:, None], source, -1))


@pytest.mark.parametrize("active", [0, 20, 64])
def test_spills_survive_divergent_branches_and_an_empty_exec(target, active):
    body = f"""{lines("%r# = arith.constant # : index", 24)}
        {lines("%x# = memref.load %in[%r#, %lane] : memref<24x64xi32>", 24)}
        %n = arith.index_cast %active : i32 to index
        %on = arith.cmpi ult, %lane, %n : index
        %s0 = scf.if %on -> i32 {{
          %t0 = arith.constant 1 : i32
          {lines("%t@ = arith.addi %t#, %x# : i32", 24)}
          memref.store %t24, %out[%c0, %lane] : memref<2x64xi32>
          scf.yield %t24 : i32
        }} else {{
          scf.yield %x3 : i32
        }}
        {lines("%s@ = arith.xori %s#, %x# : i32", 24)}
        memref.store %s24, %out[%c1, %lane] : memref<2x64xi32>"""
    compiled = from_mlir(
        "%in: memref<24x64xi32>, %out: memref<2x64xi32>, %active: i32", body, target, max_vgprs=12
    )
    assert compiled.stats["scratch_bytes"] > 0
    source = np.random.default_rng(0).integers(0, 1 << 20, (24, 64), np.int32)
    out = np.zeros((2, 64), np.int32)
    run(compiled, source, out, active)
    total = source.sum(0) + 1
    np.testing.assert_array_equal(out[0], np.where(active > LANES, total, 0))
    np.testing.assert_array_equal(
        out[1], np.where(active > LANES, total, source[3]) ^ np.bitwise_xor.reduce(source)
    )


def test_eight_buffers_under_a_low_sgpr_limit(target):
    step = """%x# = memref.load %in#[%i, %lane] : memref<2x64xi32>
        %s@ = arith.addi %s#, %x# : i32"""
    body = f"""%zero = arith.constant 0 : i32
        %rows = arith.index_cast %n : i32 to index
        %sum = scf.for %i = %c0 to %rows step %c1 iter_args(%s0 = %zero) -> i32 {{
          {lines(step, 8)}
          scf.yield %s8 : i32
        }}
        memref.store %sum, %out[%lane] : memref<64xi32>"""
    arguments = lines("%in#: memref<2x64xi32>,", 8) + "%out: memref<64xi32>, %n: i32"
    compiled = from_mlir(arguments, body, target, max_sgprs=12)
    assert compiled.stats["sgprs"] <= 12
    assert {site["to"] for site in compiled.stats["spill_sites"]} == {"VGPR lane"}
    out = np.zeros(64, np.int32)
    run(compiled, *(np.full((2, 64), n, np.int32) for n in range(8)), out, 1)
    np.testing.assert_array_equal(out, 28)


@pytest.mark.parametrize("lanes", [0, 1 << 40])
def test_scalars_beyond_the_lanes_go_to_scratch_under_any_exec(target, lanes):
    body = f"""%sx0 = s_and_b32 %ssize, 1024
      {lines("%sx@ = s_add_u32 %sx#, 1", 100)}
      [%son %sonhigh] = s_mov_b64 exec
      %smask = s_mov_b32 0
      %smaskhigh = s_mov_b32 {lanes >> 32}
      exec = s_mov_b64 [%smask %smaskhigh]
      %sy0 = s_mov_b32 0
      {lines("%sy@ = s_add_u32 %sy#, %sx#", 100)}
      exec = s_mov_b64 [%son %sonhigh]
      %vat = v_lshlrev_b32 2, %v0
      %vsum = v_mov_b32 %sy100
      buffer_store_dword %vsum, %vat, DESCRIPTOR, 0 "offen"
    """
    options = Options(check_allocation=True, max_sgprs=16, max_vgprs=8)
    compiled = pipeline.compile_function(machine_function(body, target), options)
    assert compiled.stats["scratch_bytes"] >= 4 * 20
    out = np.zeros(64, np.int32)
    run(compiled, out)
    np.testing.assert_array_equal(out, sum(range(1024, 1124)))


def lds_arrays(count, order, target, **options):
    shared = "memref<64xi32, #gpu.address_space<workgroup>>"
    fill = (
        "%r# = arith.constant # : index\namdgpu.gather_to_lds %in[%r#, %lane], %lds#[%c0] : i32, IN, SHARED"
    )
    body = lines(fill, count).replace("IN", f"memref<{count}x64xi32>").replace("SHARED", shared)
    body += "\n%s0 = arith.constant 0 : i32\n%ten = arith.constant 11 : i32"
    for step, array in enumerate(order):
        body += f"""
            %x{step} = memref.load %lds{array}[%lane] : {shared}
            %m{step} = arith.muli %s{step}, %ten : i32
            %s{step + 1} = arith.addi %m{step}, %x{step} : i32"""
    body += f"\nmemref.store %s{len(order)}, %out[%lane] : memref<64xi32>"
    arrays = ", ".join(f"%lds{n}: {shared}" for n in range(count))
    arguments = f"%in: memref<{count}x64xi32>, %out: memref<64xi32>"
    compiled = from_mlir(arguments, body, target, f"workgroup({arrays})", **options)
    source = np.random.default_rng(1).integers(0, 1 << 30, (count, 64), np.int32)
    out, expected = np.zeros(64, np.int32), np.zeros(64, np.int32)
    for array in order:
        expected = expected * 11 + source[array]
    run(compiled, source, out)
    np.testing.assert_array_equal(out, expected)
    return compiled.asm


def test_two_loads_into_lds_each_have_their_own_m0(target):
    lds_arrays(2, [1, 0], target)


def test_each_of_ten_lds_arrays_waits_for_its_own_fill(target):
    asm = lds_arrays(10, range(10), target)
    assert re.findall(r"vmcnt\((\d+)\)", asm) == [str(count) for count in reversed(range(10))]
    lds_arrays(10, range(9, -1, -1), target)


def test_force_waits_drains_after_every_access(target):
    statements = re.findall(r"^  ([a-z].*)", lds_arrays(3, range(3), target, force_waits=True), re.MULTILINE)
    accesses = [n for n, each in enumerate(statements) if re.match("s_load|ds_|global_|buffer_", each)]
    assert len(accesses) >= 8
    assert {statements[n + 1] for n in accesses} == {"s_waitcnt vmcnt(0) lgkmcnt(0)"}


@pytest.mark.parametrize("offset", ["0", "%szero"])
def test_a_wide_store_keeps_data_that_is_overwritten_next(target, offset):
    body = f"""%vat = v_lshlrev_b32 4, %v0
      %szero = s_mov_b32 0
      {lines("%vd# = v_add_u32 #, %v0", 4)}
      buffer_store_dwordx4 [%vd0 %vd1 %vd2 %vd3], %vat, DESCRIPTOR, {offset} "offen"
      fence
      %vnew = v_fmac_f32 2.0, %vat, %vd1
      buffer_store_dword %vnew, %vat, DESCRIPTOR, 0 "offen offset:1024"
    """  # the second store is out of range
    compiled = pipeline.compile_function(machine_function(body, target), Options(check_allocation=True))
    assert re.search(r"buffer_store_dwordx4 .*\n  s_nop \d\n  v_fmac_f32", compiled.asm)
    out = np.zeros((64, 4), np.int32)
    run(compiled, out)
    np.testing.assert_array_equal(out, LANES[:, None] + np.arange(4))


def test_two_different_mfmas_share_an_accumulator(target):
    mfma = "amdgpu.mfma 16x16x{} {} + {} : {}, vector<4xf32>"
    body = f"""%halves = arith.constant dense<1.0> : vector<4xf16>
        %single = arith.constant 2.0 : f32
        %zero = arith.constant dense<0.0> : vector<4xf32>
        %first = {mfma.format(16, "%halves * %halves", "%zero", "vector<4xf16>, vector<4xf16>")}
        %second = {mfma.format(4, "%single * %single", "%first", "f32, f32")}
        vector.store %second, %out[%lane, %c0] : memref<64x4xf32>, vector<4xf32>"""
    out = np.zeros((64, 4), np.float32)
    run(from_mlir("%out: memref<64x4xf32>", body, target), out)
    np.testing.assert_array_equal(out, 16 + 4 * 4)


def test_a_fast_reciprocal_is_used_at_once(target):
    body = """%one = arith.constant 1.0 : f32
        %x = memref.load %out[%lane] : memref<64xf32>
        %r = arith.divf %one, %x fastmath<arcp> : f32
        %y = arith.addf %r, %one : f32
        memref.store %y, %out[%lane] : memref<64xf32>"""
    compiled = from_mlir("%out: memref<64xf32>", body, target)
    assert "v_div_" not in compiled.asm
    out = np.full(64, 2, np.float32)
    run(compiled, out)
    np.testing.assert_array_equal(out, 1.5)


def test_a_64_bit_value_after_an_odd_number_of_singles_is_aligned(target):
    body = f"""{lines("%r# = arith.constant # : index", 3)}
        {lines("%x# = memref.load %small[%r#, %lane] : memref<3x64xi32>", 3)}
        %wide = memref.load %out[%lane] : memref<64xf64>
        %twice = arith.addf %wide, %wide : f64
        memref.store %twice, %out[%lane] : memref<64xf64>
        {lines("memref.store %x#, %small[%c0, %lane] : memref<3x64xi32>", 3)}"""
    compiled = from_mlir("%small: memref<3x64xi32>, %out: memref<64xf64>", body, target)
    firsts = re.findall(r"v\[(\d+):", compiled.asm)
    assert firsts
    assert all(int(first) % 2 == 0 for first in firsts)
    out = LANES.astype(np.float64)
    run(compiled, np.zeros((3, 64), np.int32), out)
    np.testing.assert_array_equal(out, 2 * LANES)


def test_a_loop_longer_than_a_branch_reaches():
    steps = 17_000  # of 8 bytes each
    body = """s_branch bb1(%v0, 0)
    bb1(%vx0, %si):
      %snext = s_add_i32 %si, 1
      s_cmp_lt_i32 %snext, 3
      s_cbranch_scc1 bb1(%vx0, %snext), bb2
    bb2:
      %vat = v_lshlrev_b32 2, %v0
      buffer_store_dword %vx0, %vat, DESCRIPTOR, 0 "offen"
    """
    function = machine_function(body, "gfx942")
    loop, after = function.blocks[1:]
    total = (loop.parameters[0],)
    for _ in range(steps):
        previous, total = total, (Value(Bank.V),)
        loop.instructions.insert(-2, Instruction(OPCODES["v_add_u32"], (total,), (1000, previous)))
    loop.edges[0].arguments[0] = total[0]
    after.instructions[1].set_uses((total, *after.instructions[1].uses[1:]))
    out = np.zeros(64, np.int32)
    run(pipeline.compile_function(function), out)
    np.testing.assert_array_equal(out, LANES + 3 * steps * 1000)


def test_print_after_all_shows_every_pass(capsys):
    from_mlir(
        "%out: memref<64xindex>",
        "memref.store %lane, %out[%lane] : memref<64xindex>",
        "gfx950",
        print_after_all=True,
    )
    shown = re.findall(r"// ----- after (\S+)", capsys.readouterr().err)
    assert list(dict.fromkeys(shown)) == [*pipeline.MLIR_PASSES, pipeline.SELECT, *pipeline.MACHINE_PASSES]


def test_scratch_accesses_in_a_row_share_their_base():
    body = lines("%r# = arith.constant # : index\n%x# = memref.load %x[%r#, %lane] : memref<40x64xi32>", 40)
    body += lines("\nmemref.store %x#, %x[%r#, %c0] : memref<40x64xi32>", 40)
    asm = from_mlir("%x: memref<40x64xi32>", body, "gfx90a", max_vgprs=12).asm
    (base,) = set(re.findall(r"scratch_\w+ .*, (s\d+)", asm))
    assert asm.count(f"s_mov_b32 {base},") == 1 < asm.count("scratch_store")
