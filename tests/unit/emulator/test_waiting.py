"""Waves that wait: for another workgroup's flag, or for the host."""

import struct

import numpy as np
import pytest

import wavec
from tests.unit.emulator.machine import SETTLE, build, run
from wavec.emulator.hostcall import format_message

START = f"s_load_dwordx2 s[4:5], s[0:1], 0; s_lshl_b32 s6, s2, 2; v_mov_b32 v1, s6; {SETTLE}"
# Each puts the next workgroup's flag in s8.
POLLS = (
    f"global_load_dword v2, v1, s[4:5] offset:4 sc1; {SETTLE}; v_readfirstlane_b32 s8, v2",
    f"global_atomic_umin v2, v1, v9, s[4:5] offset:4 sc0; {SETTLE}; v_readfirstlane_b32 s8, v2",
    f"s_load_dword s8, s[4:5], s6 offset:4 glc; {SETTLE}",
    f"s_dcache_inv; s_load_dword s8, s[4:5], s6 offset:4; {SETTLE}",
)


def relay(poll):
    """Each workgroup waits for the next one's flag, and sets its own to one more."""
    wait = f"1: {poll}; s_cmp_eq_u32 s8, 0; s_cbranch_scc1 1b"
    return f"{START}; {wait}; s_add_u32 s8, s8, 1; s_store_dword s8, s[4:5], s6 glc"


@pytest.mark.parametrize("threads", [1, 2])
def test_workgroups_that_spin_on_later_ones_make_progress(threads):
    for kernel in build(map(relay, POLLS), bare=True):
        flags = np.zeros(41, np.uint32)
        flags[40] = 1
        run(kernel, memory=flags, grid=(40, 1, 1), threads=threads, max_instructions=100_000)
        assert flags.tolist() == list(range(41, 0, -1))


def test_a_deadlock_reaches_the_limit():
    (kernel,) = build([relay(POLLS[0])], bare=True)
    with pytest.raises(wavec.KernelFault, match="has not ended"):
        run(kernel, memory=np.zeros(41, np.uint32), grid=(40, 1, 1), max_instructions=500_000)


@pytest.mark.parametrize(
    ("form", "arguments", "text"),
    [
        ("%u %i %lli %llu", [-1, -1, -1, -1], "4294967295 -1 -1 18446744073709551615"),
        ("[%*u] %08x %016llx 100%%", [3, 7, 255, 1 << 40], "[  7] 000000ff 0000010000000000 100%"),
        ("%s: %f %.1e %p %c", ["12345678", 1.5, 250.0, 16, 65], "12345678: 1.500000 2.5e+02 0x10 A"),
    ],
)
def test_printf(form, arguments, text):
    def packed(value):
        if isinstance(value, str):
            return value.encode().ljust(len(value) // 8 * 8 + 8, b"\0")
        return struct.pack("<d" if isinstance(value, float) else "<q", value)

    assert format_message(b"".join(map(packed, [form, *arguments]))) == text
