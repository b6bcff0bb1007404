"""The MFMA routines for processors with AVX-512, which need not be at hand, against those for AVX2."""

import ctypes

import numpy as np
import pytest
from llvmlite import binding, ir

from wavec.emulator.alu import fp4, matrix
from wavec.emulator.alu.lanes import Lanes, concatenate
from wavec.emulator.layout import ROW
from wavec.emulator.mfma import FP4_SHAPES, Shape
from wavec.emulator.native import host_machine

D, A, B, C, SCALES, WORK = (ROW * row for row in (0, 16, 48, 80, 96, 98))


def plain_byte_dot(total, intrinsic, unsigned, signed, result):
    """What Intel's manual says that vpdpbusd does."""
    products = unsigned.to("u32") * signed.view("i8").to("i32")
    return sum((products.permute(range(byte, 64, 4)) for byte in range(4)), total)


def halved_look_up(table, intrinsic, codes):
    """pshufb works within each 16 bytes, so a wide one is two narrow ones."""
    halves = range(32), range(32, 64)
    return concatenate([table.permute(half).x86("avx2.pshuf.b", codes.permute(half)) for half in halves])


def execute(define, arguments, wave):
    module = ir.Module()
    define(module, "routine")
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), host_machine())
    step, wave = np.array([0, 0, *arguments], np.int32), wave.copy()
    routine = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(engine.get_function_address("routine"))
    routine(0, 0, wave.ctypes.data, step.ctypes.data)
    return wave[:16]


@pytest.fixture
def wave():
    random = np.random.default_rng(0)
    rows = random.standard_normal((128, 64), np.float32).view(np.uint32)
    rows[SCALES // ROW :][:2] = random.integers(120, 130, (2, 64))
    return rows


@pytest.mark.parametrize("shape", [Shape("f32", 16, 1, 4), Shape("f32", 32, 1, 2), FP4_SHAPES[1]])
def test_wider_vectors_give_the_same_sums(shape, wave):
    arguments = D, A, B, C, -1, SCALES, SCALES + ROW
    narrow, wide = (
        execute(lambda *place, flag=flag: matrix.define_mfma(*place, shape, flag), arguments, wave)
        for flag in (False, True)
    )
    np.testing.assert_array_equal(narrow, wide)


@pytest.mark.parametrize("shape", FP4_SHAPES)
def test_vnni_gives_the_same_sums_and_compiles(shape, wave, monkeypatch):
    module = ir.Module()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    fp4.define_fp4_mfma(module, "routine", shape, True)
    machine = binding.Target.from_default_triple().create_target_machine(cpu="znver4")
    assert "vpdpbusd" in machine.emit_assembly(binding.parse_assembly(str(module)))

    x86, plain = Lanes.x86, {"avx512.vpdpbusd.512": plain_byte_dot, "avx512.pshuf.b.512": halved_look_up}
    monkeypatch.setattr(
        Lanes,
        "x86",
        lambda self, name, *rest, **more: plain.get(name, x86)(self, name, *rest, **more),
    )
    arguments = D, A, B, C, -1, WORK, SCALES, 0, SCALES + ROW, 0
    narrow, wide = (
        execute(lambda *place, flag=flag: fp4.define_fp4_mfma(*place, shape, flag), arguments, wave)
        for flag in (False, True)
    )
    np.testing.assert_array_equal(narrow, wide)
    assert (narrow[:4] != wave[:4]).all()
