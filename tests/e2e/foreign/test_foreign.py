"""The emulator gives right results on other compilers' code, and raises no false alarm on it."""

from itertools import chain

import pytest

from benchmarks.cases import Unavailable
from tests.e2e.foreign.runs import RUNS, execute, name_of
from tests.unit.emulator import test_alu, test_lanes, test_matrix, test_memory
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
    modules = test_alu, test_lanes, test_matrix, test_memory
    worked = emitted & set(chain.from_iterable(module.worked_opcodes() for module in modules))
    split = f"{len(foreign)} run in foreign kernels, {len(worked - foreign)} more have worked tests"
    with capsys.disabled():
        print(f"\n{len(emitted)} opcodes: {split}")
    assert sorted(emitted - foreign - worked) == []
