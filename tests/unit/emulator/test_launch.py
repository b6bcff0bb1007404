"""The start of a wave, the order of work, traces, the cache of machine code and `wavec check`."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import wavec
from tests.unit.emulator.machine import SETTLE, assembly, build, run
from wavec.cli import main
from wavec.emulator import native
from wavec.emulator.decode import decode_kernel

# Each thread stores its workgroup's number in the next free dword.
TAKE_TURNS = f"""
s_load_dwordx2 s[4:5], s[0:1], 0; v_mov_b32 v1, 0; v_mov_b32 v2, 4; v_lshl_add_u32 v3, s2, 8, v0
s_mov_b64 exec, 1; {SETTLE}; global_atomic_add v1, v1, v2, s[4:5] sc0; {SETTLE}
global_store_dword v1, v3, s[4:5] offset:4
"""


def test_thread_ids_are_packed_and_a_partial_wave_has_lanes_off():
    body = f"s_load_dwordx2 s[4:5], s[0:1], 0; v_mov_b32 v1, 0; v_mov_b32 v2, 4; {SETTLE}"
    body += (
        f"; global_atomic_add v1, v1, v2, s[4:5] sc0; {SETTLE}; global_store_dword v1, v0, s[4:5] offset:4"
    )
    memory = np.zeros(128, np.uint32)
    run(*build([body], bare=True, system_vgpr_workitem_id=2), memory=memory, block=(5, 7, 2))
    assert memory[0] == 4 * 70
    assert sorted(memory[1:71]) == [
        x | y << 10 | z << 20 for z in range(2) for y in range(7) for x in range(5)
    ]


def test_the_descriptor_decides_what_the_first_sgprs_hold():
    """The dispatch packet, the arguments, two of them preloaded, and then the workgroup's x and z."""
    skipped = "s_trap 2; .fill 63, 4, 0xbf800000"
    stores = "; ".join(
        f"v_mov_b32 v1, s{n}; global_store_dword v2, v1, s[4:5] offset:{4 * n - 24}" for n in range(6, 10)
    )
    body = f"{skipped}; s_load_dword s8, s[0:1], 12; s_load_dword s9, s[0:1], 4"
    body += f"; v_mov_b32 v2, 0; {SETTLE}; {stores}"
    directives = {
        "user_sgpr_dispatch_ptr": 1,
        "user_sgpr_kernarg_preload_length": 2,
        "system_sgpr_workgroup_id_z": 1,
    }
    memory = np.zeros(4, np.uint32)
    run(*build([body], bare=True, **directives), memory=memory, grid=(3, 1, 5), workgroups=((2, 0, 4),))
    assert memory.tolist() == [2, 4, 3 * 64, 1 << 16 | 64]


def test_a_seed_varies_the_order_of_workgroups_and_waves():
    (kernel,) = build([TAKE_TURNS], bare=True)

    def order(seed):
        memory = np.zeros(33, np.uint32)
        run(kernel, memory=memory, grid=(8, 1, 1), block=(256, 1, 1), seed=seed)
        return memory[1:].tolist()

    assert order(None) == list(range(0, 2048, 64))
    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == order(None)
    assert [each % 256 for each in order(1)] != [each % 256 for each in order(None)]


def test_reports_and_traces():
    body = "s_lshl_b32 s2, s2, 1; 1: ds_write_b32 v1, v0; s_sub_u32 s2, s2, 1; s_cbranch_scc0 1b"
    (kernel,) = build([f"v_lshlrev_b32 v1, 2, v0; {body}"], bare=True)
    report = run(kernel, grid=(3, 1, 1), block=(96, 1, 1), trace=True, seed=3).report
    assert report.work.tolist() == [12, 24, 36]
    assert (report.instructions, report.opcodes["ds_write_b32"]) == (72, 18)
    trace = report.traces[1, 0, 0][1]
    assert trace.instructions.tolist() == [0, 1, *[2, 3, 4] * 3, 5]
    assert (trace.lanes.tolist(), trace.addresses[2, 1]) == ([2**32 - 1] * 3, 4 * 65)

    path = frozenset(line.index for line in decode_kernel(kernel) if line.unit in ("salu", "control"))
    sliced = run(kernel, grid=(3, 1, 1), block=(96, 1, 1), only=path).report
    assert (sliced.work.tolist(), "ds_write_b32" in sliced.opcodes) == ([12, 24, 36], False)


def test_v249_is_not_taken_for_the_code_of_sdwa():
    (kernel,) = build(["v_mov_b32 v23, v249; s_mov_b32 s7, s7"], bare=True)
    assert decode_kernel(kernel)[0].text == "v_mov_b32_e32 v23, v249"


def test_running_past_the_end_of_the_code():
    with pytest.raises(wavec.KernelFault, match="does not land on an instruction"):
        run(*build(["s_branch 1"], bare=True))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"workgroups": ((1, 0, 0),)}, "inside the grid"), ({"grid": (2**20, 2**20, 1)}, "the limit is")],
)
def test_launches_past_a_limit_are_refused(settings, message):
    with pytest.raises(wavec.LaunchError, match=message):
        run(*build([""], bare=True), **settings)


def test_ctrl_c_stops_a_long_launch(request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    (kernel,) = build(["1: s_branch 1b"], bare=True)
    threads = threading.active_count()
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        run(kernel, grid=(4, 1, 1), max_instructions=10**15)
    timer.join()
    assert threading.active_count() == threads


# Stands in for the Python that runs `-P -m wavec.emulator.build PART FILE`, whose result it has at hand.
BUILDER = """#!/bin/sh
cd "$(dirname "$0")" && echo "$4" >> builds && sleep 1 && cp "$4.built" "$5"
"""


def test_processes_share_one_build_and_replace_a_damaged_one(tmp_path):
    native.routine_address("run")
    for part in "alu", "core":
        path = native.cache_folder() / native._file_name(part)
        (tmp_path / path.name).write_bytes(path.read_bytes()[: -100 if part == "alu" else None])
        (tmp_path / f"{part}.built").write_bytes(native._read(path))
    (builder := tmp_path / "builder").write_text(BUILDER)
    builder.chmod(0o700)
    script = f"import sys; sys.executable = '{builder}'; from wavec.emulator.native import routine_address"
    script += "; routine_address('run'); print('numba' in sys.modules)"
    options = {"env": os.environ | {"WAVEC_EMULATOR_CACHE": str(tmp_path)}, "text": True}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    racing = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(2)]
    outputs = [process.communicate() for process in racing]
    assert [out for out, _ in outputs] == ["False\n"] * 2
    assert any("compiling the emulator" in errors for _, errors in outputs)
    assert subprocess.Popen([sys.executable, "-c", script], **options).communicate() == ("False\n", "")
    assert (tmp_path / "builds").read_text() == "alu\n"


def test_a_bare_listing_is_checked_with_its_own_line_numbers(tmp_path, capsys):
    path = tmp_path / "bare.s"
    path.write_bytes(b"; reciprocal\r\nstart: v_rcp_f32 v0, v1\r\n\r\n  v_add_f32 v0, 1.0, v0\r\n")
    assert main(["check", str(path), "--target", "gfx90a"]) == 0
    assert main(["check", str(path), "--target", "gfx942"]) == 1
    assert capsys.readouterr().err.startswith(
        f"{path}:4:1: error: v0 is used too soon after it is written by"
    )
    path.write_text("s_nop 0\nv_nonsense v0\n")
    assert main(["check", str(path)]) == 1
    assert capsys.readouterr().err.startswith(f"{path}:2:1: error: invalid instruction")


def test_the_check_command(tmp_path, capsys):
    good, bad, broken = tmp_path / "good.s", tmp_path / "bad.s", tmp_path / "broken.co"
    good.write_text(
        assembly(["ds_read_b32 v1, v0; s_waitcnt lgkmcnt(0); v_mov_b32 v2, v1"], "gfx942", bare=True)
    )
    bad.write_text(good.read_text().replace("lgkmcnt", "vmcnt"))
    broken.write_bytes(b"\x7fELF")
    assert main(["check", str(good)]) == 0
    assert capsys.readouterr().out == f"{good}: 0 findings in 1 kernel\n"
    assert main(["check", str(broken), str(bad)]) == 1
    errors = capsys.readouterr().err
    assert "truncated" in errors
    assert "v1 is read while `ds_read_b32 v1, v0`" in errors
