"""The emulator's speed on one core, in CPU time: `python -m benchmarks.emulator_speed`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace

import wavec
from benchmarks.clock import cpu_seconds
from benchmarks.peers.aiter_cases import Aiter
from benchmarks.peers.aiter_files import binaries
from benchmarks.peers.triton_cases import Triton
from benchmarks.problems import Attention, Gemm, Problem, RmsNorm
from wavec.runtime.launch import Launch

_FORWARD = replace(Attention().small(), tokens=2048)
_PROBLEMS: dict[str, tuple[str, Problem]] = {
    "attention forward, gfx942": ("gfx942", _FORWARD),
    "attention forward, gfx950": ("gfx950", _FORWARD),
    "attention backward, gfx950": ("gfx950", replace(_FORWARD, backward=True, tokens=1024)),
    "FP4 GEMM, gfx950": ("gfx950", Gemm(1024, 1024, 4096, preshuffled=True)),
}
_START = "from wavec.emulator import launch, native; native.routine_address('run')"


def _least_seconds(action: Callable[[], object], repeats: int = 3) -> float:
    def once() -> float:
        start = time.process_time()
        action()
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def _rate(launch: Launch, checks: bool) -> float:
    with wavec.use("emulator", checks=checks, threads=1):
        instructions = launch.run().instructions
        assert instructions is not None
        return instructions / _least_seconds(launch.run)


def _start_up_seconds(cache: str) -> float:
    start = cpu_seconds()
    environment = os.environ | {"WAVEC_EMULATOR_CACHE": cache}
    subprocess.run([sys.executable, "-c", _START], env=environment, check=True, capture_output=True)
    return cpu_seconds() - start


def main() -> None:
    print("| AITER kernel | Million wave instructions a second, checks off | Checks on |\n|---|---|---|")
    for name, (target, problem) in _PROBLEMS.items():
        (launch,) = Aiter(target, binaries())(problem, problem.inputs()).launches
        print(f"| {name} | {_rate(launch, False) / 1e6:.1f} | {_rate(launch, True) / 1e6:.1f} |", flush=True)

    small = RmsNorm(rows=1)
    (launch,) = Triton("gfx950")(small, small.inputs()).launches
    with wavec.use("emulator"):
        print(f"\nFirst launch of a small kernel: {1e3 * _least_seconds(launch.run, 1):.1f} ms")
        print(f"Later launches: {1e3 * _least_seconds(launch.run, 20):.2f} ms")
    with tempfile.TemporaryDirectory() as cache:
        print(f"Start-up with an empty cache: {_start_up_seconds(cache):.1f} s")
        print(f"Start-up afterwards, with Python's own: {_start_up_seconds(cache):.2f} s")


if __name__ == "__main__":
    main()
