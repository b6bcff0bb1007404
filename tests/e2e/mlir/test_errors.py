"""What cannot be compiled is refused with the op's name and its line."""

import pytest

import wavec
from tests.e2e.mlir.harness import BUFFER, LDS, build, kernel

ARGUMENTS = "%x: memref<64xf32>, %f: f32, %a: vector<32xf4E2M1FN>, "
ARGUMENTS += "%s: f8E8M0FNU, %h: vector<8xf16>, %c: vector<4xf32>"
KEEP = "\nvector.store %r, %x[%t] : memref<64xf32>, vector<4xf32>"
FIRST_LINE = 10

CASES = {
    "no lowering": ('gpu.printf "%f", %f : f32', r"'gpu\.printf': this op has no lowering"),
    "unregistered": ('"other.op"() : () -> ()', r"'other\.op': this op has no lowering"),
    "nested": ('scf.for %i = %c0 to %t step %c1 { "other.op"() : () -> () }', r"error: 'other\.op'"),
    "scaled MFMA": (
        "%r = amdgpu.scaled_mfma 16x16x128 (%s[0] * %a) * (%s[0] * %a) + %c"
        f" : f8E8M0FNU, vector<32xf4E2M1FN>, f8E8M0FNU, vector<32xf4E2M1FN>, vector<4xf32>{KEEP}",
        r"'amdgpu\.scaled_mfma': gfx942 has no scaled MFMA",
    ),
    "MFMA": (
        f"%r = amdgpu.mfma 16x16x32 %h * %h + %c : vector<8xf16>, vector<8xf16>, vector<4xf32>{KEEP}",
        "no 16x16x32 MFMA of vector<8xf16> .* for gfx942",
    ),
    "too much LDS": (
        f"%m = memref.alloc() : memref<16385xf32, {LDS}>\n"
        f"%r = vector.load %m[%t] : memref<16385xf32, {LDS}>, vector<4xf32>{KEEP}",
        "needs 65540 bytes of LDS, and gfx942 has 65536",
    ),
    "wide load into LDS": (
        f"%m = memref.alloc() : memref<256xf32, {LDS}> "
        f"amdgpu.gather_to_lds %x[%t], %m[%c0] : vector<4xf32>, memref<64xf32>, memref<256xf32, {LDS}>",
        "gfx942 cannot load 16 bytes a lane straight into LDS",
    ),
    "heap": (
        f"%m = memref.alloc() : memref<4xf32>\n%r = vector.load %m[%t] : memref<4xf32>, vector<4xf32>{KEEP}",
        "only workgroup memory",
    ),
    "divergent buffer": (
        "%n = arith.index_cast %t : index to i64 "
        f"%b = amdgpu.fat_raw_buffer_cast %x validBytes(%n) : memref<64xf32> to memref<64xf32, {BUFFER}>\n"
        f"memref.store %f, %b[%t] : memref<64xf32, {BUFFER}>",
        "the same in all the lanes",
    ),
    "half a byte": (
        f"%m = memref.alloc() : memref<99xi4, {LDS}> "
        f"%v = vector.load %m[%t] : memref<99xi4, {LDS}>, vector<32xi4>"
        f"\n%r = vector.bitcast %v : vector<32xi4> to vector<4xf32>{KEEP}",
        "not known to fall on a whole byte",
    ),
    "booleans": (
        f"%m = memref.alloc() : memref<99xi1, {LDS}> %v = arith.constant dense<true> : vector<8xi1> "
        f"vector.transfer_write %v, %m[%t] {{in_bounds = [true]}} : vector<8xi1>, memref<99xi1, {LDS}> "
        f'%b = memref.load %m[%c0] : memref<99xi1, {LDS}> cf.assert %b, "set"',
        "a byte for each element",
    ),
    "type": ('%r = "other.op"() : () -> i128', "the type i128 is not supported"),
    "huge vector": ('%r = "other.op"() : () -> vector<100000x100000xf32>', "more than 16384 elements"),
    "nesting": (
        "".join(f"scf.for %i{depth} = %c0 to %t step %c1 {{ " for depth in range(70))
        + "gpu.barrier"
        + "}" * 70,
        "nested more than 64 deep",
    ),
    "nesting past the parser's stack": ("scf.execute_region { " * 20_000, "nested more than 512 deep"),
    "cache hint": ('memref.store %f, %x[%t] {wavec.cache = "fast"} : memref<64xf32>', "cache hint 'fast'"),
}


@pytest.mark.parametrize("name", CASES)
def test_refused(name):
    body, message = CASES[name]
    with pytest.raises(wavec.CompileError, match=message) as caught:
        build(kernel(ARGUMENTS, body), "gfx942")
    assert caught.value.location[:2] == ("test.mlir", FIRST_LINE)


def test_a_kernel_needs_its_block_size():
    with pytest.raises(wavec.CompileError, match=r"test\.mlir:2:.*known_block_size"):
        build("gpu.module @m {\ngpu.func @k() kernel { gpu.return } }", "gfx942")


def test_a_readonly_argument_cannot_be_stored_to():
    text = kernel(
        "%x: memref<64xindex> {llvm.noalias, llvm.readonly}", "memref.store %t, %x[%t] : memref<64xindex>"
    )
    with pytest.raises(wavec.CompileError, match=r"'arg0' is marked llvm\.readonly"):
        build(text, "gfx942")


def test_recursion_is_refused():
    helper = "func.func @again() { func.call @again() : () -> () return }\ngpu.func"
    with pytest.raises(wavec.CompileError, match="'again' nest over 64 deep"):
        build(kernel("", "func.call @again() : () -> ()").replace("gpu.func", helper), "gfx942")
