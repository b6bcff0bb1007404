"""MLIR as other compilers and other releases write it."""

import subprocess
import sys

import numpy as np
import pytest

import wavec
from tests.e2e.mlir.harness import build, kernel, launch
from wavec import pipeline

SIZELESS = """func.func @times(%a: index, %b: index) -> index {
  %c = arith.muli %a, %b : index
  return %c : index
}
func.func @number(%out: memref<256xindex>) {
  %x = gpu.thread_id x upper_bound 128
  %y = gpu.thread_id y
  %width = gpu.block_dim x
  %row = func.call @times(%y, %width) : (index, index) -> index
  %i = arith.addi %row, %x : index
  memref.store %width, %out[%i] : memref<256xindex>
  return
}"""


@pytest.fixture
def sizeless(tmp_path):
    (path := tmp_path / "number.mlir").write_text(SIZELESS)
    return path


def test_the_block_size_comes_from_each_launch(sizeless):
    program = wavec.compile(sizeless, target="gfx942")
    for block in [(32, 4), 100, [32, 4]]:
        out = np.zeros(256, np.int64)
        program.launch(out, grid=1, block=block)
        np.testing.assert_array_equal(out, np.where(np.arange(256) < np.prod(block), np.ravel(block)[0], 0))
    with pytest.raises(wavec.CompileError, match=r"no block size.*--block"):
        program.launch(out, grid=1)


def test_the_block_size_comes_from_the_command_line(sizeless):
    command = [sys.executable, "-m", "wavec", "compile", sizeless, "--block", "32,2"]
    assert "reqd_workgroup_size: [32, 2, 1]" in subprocess.check_output(command, text=True)


def test_a_block_size_that_the_file_contradicts_is_refused(sizeless):
    with pytest.raises(wavec.CompileError, match="upper_bound is 128, but the block has 256"):
        wavec.compile(sizeless, block=256)
    with pytest.raises(wavec.CompileError, match="one to three whole numbers"):
        wavec.compile(sizeless, block="wide")
    sizeless.write_text(kernel("", ""))
    with pytest.raises(wavec.CompileError, match=r"fixes the block at \(64, 1, 1\)"):
        wavec.compile(sizeless, block=128)


FLOATS, VECTOR = "memref<64xf32>", "vector<4xf32>"
MFMA_TYPES = ": vector<4xf16>, vector<4xf16>, vector<4xf32>"
SPELLINGS = {
    f"vector.store %v, %x[%t] {{alignment = 8 : i64}} : {FLOATS}, {VECTOR}": "alignment = 8",
    f'memref.store %f, %x[%t] {{nontemporal = true, wavec.cache = "coherent"}} : {FLOATS}': (
        'nontemporal(true) {wavec.cache = "coherent"}'
    ),
    "memref.alloc() {alignment = 64 : i64} : memref<4xf32, 3>": "alignment = 64",
    f"vector.extract_strided_slice %v\n{{offsets = [1], sizes = [2], strides = [1]}} "
    f": {VECTOR} to vector<2xf32>": ("offsets = [1], sizes = [2]"),
    f"vector.splat %f : {VECTOR}": "vector.broadcast",
    f"amdgpu.mfma 16x16x16 %h * %h + %v {{ blocks = 1 : i32 }} blgp = bcast_first_32 {MFMA_TYPES}": (
        "blgp(bcast_first_32)"
    ),
    f"amdgpu.mfma %h * %h + %v {{k = 16 : i32, m = 16 : i32, n = 16 : i32}} "
    f"blgp =  none {MFMA_TYPES}": "16x16x16",
    f"amdgpu.raw_buffer_load {{boundsCheck = false, indexOffset = 3 : i32}} "
    f"%x[%i] sgprOffset %i : {FLOATS}, i32 -> f32": (
        "boundsCheck(false) %arg0[%arg4] indexOffset(3) sgprOffset(%arg4)"
    ),
    f"amdgpu.raw_buffer_atomic_fadd %f -> %x[%i] : f32 -> {FLOATS}, i32": "boundsCheck(true)",
    "amdgpu.dpp %f %f row_shl(1 : i32) {bound_ctrl = true, row_mask = 10 : i32} : f32": (
        "row_mask(10) bound_ctrl(true)"
    ),
    "amdgpu.sched_barrier allow = <valu|salu>": "allow = none",
    "rocdl.sched.barrier 0": "rocdl.sched.barrier none",
    '"rocdl.sched.barrier"() <{mask = 6 : i32}> : () -> ()': "rocdl.sched.barrier none",
    '"amdgpu.sched_barrier"() <{opts = #amdgpu.sched_barrier_opt<none>}> : () -> ()': "allow = none",
}


def test_the_syntax_of_older_releases_is_read_with_its_lines_kept():
    arguments = f"%x: {FLOATS}, %f: f32, %v: {VECTOR}, %h: vector<4xf16>, %i: i32"
    text = kernel(arguments, "\n".join(SPELLINGS))
    module = pipeline.parse_mlir(text, "old.mlir")
    assert not [new for new in SPELLINGS.values() if new not in str(module)]
    assert str(pipeline.parse_mlir(str(module), "new.mlir")) == str(module)
    with pytest.raises(wavec.CompileError, match="mlir-print-op-generic") as caught:
        pipeline.parse_mlir(text.replace("gpu.return", "vector.no_such_op"), "old.mlir")
    assert caught.value.location.line == text.count("\n") - 1


def test_a_dispatch_with_bindings_constants_and_branches(target):
    binding = "#hal.pipeline.binding<storage_buffer>"
    layout = f"layout(<constants = 1, bindings = [{binding}, {binding}]>)"
    shifted = "memref<128xi32, strided<[1], offset: 2>>"
    text = f"""func.func @collatz() attributes {{gpu.known_block_size = array<i32: 64, 1, 1>}} {{
      %c0 = arith.constant 0 : index
      %c8 = arith.constant 8 : index
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %most = hal.interface.constant.load {layout} ordinal(0) : i32
      %in = hal.interface.binding.subspan {layout} binding(0) offset(%c8) : {shifted}
      %out = hal.interface.binding.subspan {layout} binding(1) : memref<2x64xi32>
      %group = hal.interface.workgroup.id[0] : index
      %lane = gpu.thread_id x
      %i = gpu.global_id x
      %start = memref.load %in[%i] : {shifted}
      cf.br ^loop(%start, %zero : i32, i32)
    ^loop(%x: i32, %steps: i32):
      %next = arith.addi %steps, %one : i32
      %goes_on = arith.cmpi ne, %x, %one : i32
      cf.cond_br %goes_on, ^body, ^done
    ^body:
      %odd = arith.trunci %x : i32 to i1
      cf.cond_br %odd, ^up, ^down
    ^up:
      %twice = arith.addi %x, %x : i32
      %thrice = arith.addi %twice, %x : i32
      %larger = arith.addi %thrice, %one : i32
      cf.br ^loop(%larger, %next : i32, i32)
    ^down:
      %half = arith.shrui %x, %one : i32
      cf.br ^loop(%half, %next : i32, i32)
    ^done:
      %few = arith.cmpi sle, %next, %most : i32
      cf.cond_br %few, ^keep, ^end
    ^keep:
      memref.store %next, %out[%group, %lane] : memref<2x64xi32>
      cf.br ^end
    ^end:
      return
    }}"""

    def length(x):
        return 1 if x == 1 else 1 + length(3 * x + 1 if x % 2 else x // 2)

    out = np.zeros(128, np.int32)
    launch(build(text, target), np.arange(-1, 129, dtype=np.int32), out, 50, grid=2)
    np.testing.assert_array_equal(out, [n * (n <= 50) for n in map(length, range(1, 129))])


LOOP_WITH_TWO_EXITS = """cf.br ^loop(%c0 : index)
^loop(%i: index):
  %more = arith.cmpi ult, %i, %t : index
  cf.cond_br %more, ^body, ^end
^body:
  %next = arith.addi %i, %c1 : index
  %again = arith.cmpi ult, %next, %g : index
  gpu.barrier
  cf.cond_br %again, ^loop(%next : index), ^end
^end:"""
REFUSED = {
    "scf dialect": kernel("", LOOP_WITH_TWO_EXITS),
    "is in the LLVM dialect": "llvm.func @k() { llvm.return }",
    "is not a kernel.*iree-convert-to-rocdl": "func.func @f(%x: f32) -> f32 { return %x : f32 }",
    "code of one thread": kernel(
        "%x: memref<4xindex>", "linalg.fill ins(%t : index) outs(%x : memref<4xindex>)"
    ),
    "waves of 32 lanes": "func.func @k() attributes {translation_info = #iree_codegen.translation_info<"
    "pipeline = None workgroup_size = [64] subgroup_size = 32>} { return }",
    "waves_per_simd must be a whole number": kernel("", "").replace(
        "{known", '{wavec.waves_per_simd = "2", known'
    ),
    "wavec.name must be a string": kernel("%x: f32 {wavec.name = [1]}", ""),
    "fast.*mlir-print-op-generic": kernel("%x: f32", "%y = arith.addf %x, %x fastmath<quick> : f32"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_cause_in_plain_words(message):
    with pytest.raises(wavec.CompileError, match=message) as caught:
        build(REFUSED[message], "gfx942")
    assert caught.value.location.file == "test.mlir"
    assert "::" not in caught.value.message


def test_a_loop_that_waits_for_a_flag_is_kept():
    body = """scf.while : () -> () {
        %flag = memref.load %flags[%c0] {wavec.cache = "coherent"} : memref<1xindex>
        %unset = arith.cmpi eq, %flag, %c0 : index
        scf.condition(%unset)
      } do { scf.yield }"""
    compiled = build(kernel("%flags: memref<1xindex>", body), "gfx942")
    launch(compiled, np.ones(1, np.int64))
    with pytest.raises(wavec.KernelFault, match=r"1,?000"):
        launch(compiled, np.zeros(1, np.int64), max_instructions=1000)
