"""Runs of kernels that we did not compile. Each checks its results, and gives the opcodes it executed."""

import re
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import wavec
from benchmarks.cases import verify
from benchmarks.peers.aiter_cases import Aiter
from benchmarks.peers.aiter_files import binaries
from benchmarks.peers.triton_cases import Triton
from benchmarks.problems import Attention, Gemm, RmsNorm
from tests.e2e.foreign import aiter_serving
from tests.e2e.foreign.llvm import compile_ir, compile_with_llvm
from tests.random_mlir import effects, generator
from wavec.emulator.settings import Settings
from wavec.emulator.static import check_kernel
from wavec.targets import TARGET_NAMES

SAMPLES = Path(__file__).parent.parent / "mlir"
PROBLEMS = {
    "forward": Attention().small(),
    "causal-forward": Attention(causal=True).small(),
    "backward": Attention(backward=True).small(),
    "causal-backward": Attention(backward=True, causal=True).small(),
    "a16-backward": Attention(backward=True, atomic32=False).small(),
    "rmsnorm": RmsNorm().small(),
    "rmsnorm-backward": RmsNorm(backward=True).small(),
    "gemm": Gemm(512, 256, 1024),
    "preshuffled-gemm": Gemm(512, 256, 1024, preshuffled=True),
}
_ATTENTION = ("forward", "causal-forward", "backward", "causal-backward")


def _opcodes(reports):
    return {opcode for report in reports for opcode in report.opcodes}


def aiter(target, problem, seed=None):
    return _opcodes(verify(Aiter(target, binaries()), PROBLEMS[problem], Settings(seed=seed)))


def serving(name):
    folder = name.split("/")[1]
    run = {"pa": aiter_serving.paged_attention, "mla": aiter_serving.mla, "fmoe": aiter_serving.moe}[folder]
    return _opcodes([run(binaries() / f"{name}.co")])


def triton(target, problem):
    return _opcodes(verify(Triton(target), PROBLEMS[problem], Settings(strict=True, seed=1)))


def _launch(program, *arguments, grid=(1, 1, 1)):
    assert check_kernel(program.binary.kernel, strict=True) == []
    with wavec.use("emulator", strict=True, seed=1):
        return set(program.launch(*arguments, grid=grid).opcodes)


def five_buffers(target):
    program = compile_with_llvm((SAMPLES / "five_buffers.mlir").read_text(), target)
    inputs = np.random.default_rng(0).integers(0, 100, (4, 8, 128)).astype(np.float32)
    out = np.zeros(128, np.float32)
    opcodes = _launch(program, *inputs, out, 3, grid=(2, 1, 1))
    np.testing.assert_array_equal(out, inputs[:, :3].sum((0, 1)))
    return opcodes


def lds_bytes(target):
    program = compile_with_llvm((SAMPLES / "lds_bytes.mlir").read_text(), target)
    small, halves = np.arange(128, dtype=np.int8), np.arange(1000, 1128, dtype=np.int16)
    opcodes = _launch(program, small, halves)
    assert (list(small), list(halves)) == (list(range(127, -1, -1)), list(range(1127, 999, -1)))
    return opcodes


def scaled_mfma(target):
    program = compile_with_llvm((SAMPLES / "scaled_mfma.mlir").read_text(), target)
    ones, out = np.full((16, 64), 0x22, np.uint8), np.zeros((16, 16), np.float32)
    opcodes = _launch(program, ones, np.zeros((16, 4), np.uint8), ones, np.full((16, 4), 254, np.uint8), out)
    assert (out == 128).all()
    return opcodes


def calls(target):
    """A recursive function, with its stack in scratch, and a call through a relocated table."""
    program = compile_ir((Path(__file__).parent / "calls.ll").read_text(), target)
    out = np.zeros(128, np.int32)
    with wavec.use("emulator", strict=True, seed=1):
        opcodes = set(program.launch(out, grid=1, block=128).opcodes)
    fibonacci = np.array([0, 1, 1, 2, 3, 5, 8, 13] * 16)
    np.testing.assert_array_equal(out, np.where(np.arange(128) % 2, -fibonacci, 3 * fibonacci))
    assert check_kernel(program.binary.kernel) == []
    return opcodes


def random_kernel(target, seed):
    """From the generator that tests our compiler, less the two ops that MLIR 22 does not lower."""
    with mock.patch.dict(effects.WAVE_STATEMENTS, {effects.wave_sum: 0}):
        kernels = map(generator.generate, range(100 * seed, 100 * seed + 100))
        kernel = next(each for each in kernels if "atomic_rmw muli" not in generator.text_of(each))
    text = generator.text_of(kernel).replace("memref<?x", f"memref<{kernel.threads}x")
    program = compile_with_llvm(re.sub(r"(amdgpu\.mfma [^:]*):", r"\1blgp = none :", text), target)
    expected = generator.evaluate(kernel)
    arguments = {name: argument for name, (_, argument) in kernel.parameters.items()}
    opcodes = _launch(program, *arguments.values(), grid=(generator.WORKGROUPS, 1, 1))
    for name, found in arguments.items():
        if isinstance(found, np.ndarray):
            np.testing.assert_array_equal(found, expected[name], name)
    return opcodes


RUNS = [
    *((aiter, target, name) for target in ("gfx942", "gfx950") for name in _ATTENTION),
    *((aiter, "gfx950", name, 1) for name in ("causal-forward", "causal-backward")),
    (aiter, "gfx942", "a16-backward"),
    (aiter, "gfx950", "gemm"),
    (aiter, "gfx950", "preshuffled-gemm"),
    (serving, "gfx942/pa/pa_bf16_noquant_gqa8_1tg_4w"),
    (serving, "gfx942/pa/pa_bf16_pertokenFp8_gqa8_2tg_4w"),
    (serving, "gfx942/mla/mla_dec_stage1_bf16_a16w16_subQ16_mqa16"),
    (serving, "gfx950/mla/mla_dec_stage1_bf16_a16w16_subQ128_mqa128"),
    (serving, "gfx942/fmoe/silu/fmoe_bf16_pertokenInt8_g1u1_vs_silu_1tg_32x256"),
    (serving, "gfx950/fmoe/silu/fmoe_bf16_pertokenFp8_g1u1_vs_silu_1tg_32x256"),
    *((triton, t, name) for t in TARGET_NAMES for name in (*_ATTENTION, "rmsnorm", "rmsnorm-backward")),
    (triton, "gfx950", "gemm"),
    *((sample, target) for sample in (five_buffers, lds_bytes, calls) for target in TARGET_NAMES),
    (scaled_mfma, "gfx950"),
    *((random_kernel, TARGET_NAMES[seed % 3], seed) for seed in range(24)),
]


def name_of(run):
    return "-".join([run[0].__name__, *map(str, run[1:])])


@cache
def execute(run):
    return run[0](*run[1:])
