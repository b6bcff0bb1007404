"""The emulator gives right results on other compilers' code, and raises no false alarm on it."""

import re
from itertools import chain

import pytest

import wavec
from benchmarks.cases import Unavailable
from benchmarks.peers.aiter_files import binaries
from tests.e2e.foreign.census import census
from tests.e2e.foreign.runs import RUNS, execute, name_of, serving
from tests.unit.emulator import test_alu, test_conversions, test_lanes, test_matrix, test_memory
from wavec.machine.opcodes import OPCODES

# AITER's kernels have tolerated patterns. The others run strictly, where nothing is a mere warning.
pytestmark = pytest.mark.filterwarnings("ignore::wavec.emulator.settings.KernelWarning")

# They become other instructions, or nothing, before assembly.
PSEUDO_OPCODES = {"fence", "lds_barrier", "barrier", "async_mark", "async_wait", "copy"}


def opcodes_of(run):
    try:
        return execute(run)
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize("run", RUNS, ids=name_of)
def test_foreign_kernel(run):
    assert "s_endpgm" in opcodes_of(run)


def test_every_opcode_that_the_compiler_emits_is_vouched_for(capsys):
    names = {opcode.mnemonic or opcode.name for opcode in OPCODES.values()} - PSEUDO_OPCODES
    emitted = {name.removesuffix("_dpp").removesuffix("_sdwa") for name in names}
    foreign = emitted & set(chain.from_iterable(map(opcodes_of, RUNS)))
    modules = test_alu, test_conversions, test_lanes, test_matrix, test_memory
    worked = emitted & set(chain.from_iterable(module.worked_opcodes() for module in modules))
    split = f"{len(foreign)} run in foreign kernels, {len(worked - foreign)} more have worked tests"
    with capsys.disabled():
        print(f"\n{len(emitted)} opcodes: {split}")
    assert sorted(emitted - foreign - worked) == []


def test_every_opcode_of_aiters_binaries_runs():
    """Of binaries that differ only in their tile, one stands for all. The sweep `check_aiter` takes each."""
    try:
        families = {re.sub(r"\d+x\d+", "", str(path)): path for path in sorted(binaries().rglob("*.co"))}
    except Unavailable as reason:
        pytest.skip(str(reason))
    found = census(families.values())
    assert {target: refusals for target, (_, refusals) in found.items()} == {"gfx942": [], "gfx950": []}
    assert {"s_setvskip", "s_store_dword", "s_atomic_inc"} <= found["gfx942"][0]


def test_a_real_bug_of_aiters_is_still_a_fault():
    """It waits on vmcnt for a read of LDS."""
    with pytest.raises(wavec.KernelFault, match="needs s_waitcnt lgkmcnt"):
        opcodes_of((serving, "gfx942/pa/pa_bf16_pertokenFp8_gqa16_2tg_4w"))
