"""The host cost of a repeated launch, through hip-python into a stand-in HIP runtime that does nothing.

Run `python -m benchmarks.launch_cost`. It needs torch and a C compiler.
"""

import time
import timeit
from collections.abc import Callable

import numpy as np

import wavec
import wavec.lang as wl
from tests import standin
from tests.standin.tensors import rocm_torch, torch_tensor

_CALLS, _ROUNDS = 200, 50


@wl.kernel(waves=1)
def three(a: wl.Tensor, b: wl.Tensor, out: wl.Tensor, n: wl.i32) -> None:
    wl.store(out.tile(n, 0, (8, 8)), wl.load(a.tile(0, 0, (8, 8))) + wl.load(b.tile(0, 0, (8, 8))))


@wl.kernel(waves=1)
def six(
    a: wl.Tensor, b: wl.Tensor, c: wl.Tensor, d: wl.Tensor, e: wl.Tensor, out: wl.Tensor, n: wl.i32
) -> None:
    first = wl.load(a.tile(0, 0, (8, 8))) + wl.load(b.tile(0, 0, (8, 8))) + wl.load(c.tile(0, 0, (8, 8)))
    wl.store(out.tile(n, 0, (8, 8)), first + wl.load(d.tile(0, 0, (8, 8))) + wl.load(e.tile(0, 0, (8, 8))))


def microseconds(call: Callable[[], object]) -> float:
    """CPU time, in the best of several rounds."""
    call()
    return min(timeit.repeat(call, timer=time.thread_time, number=_CALLS, repeat=_ROUNDS)) / _CALLS * 1e6


def measure(gpus: int) -> dict[str, float]:
    with standin.installed(*["gfx942"] * gpus, launches_do_nothing=True), rocm_torch([0].__getitem__):
        tensors = [torch_tensor(np.zeros((8, 8), np.float32)) for _ in range(6)]
        a, b, out = tensors[:3]
        small, large = wavec.compile(three), wavec.compile(six)
        bound = large.bind(*tensors, 0, grid=1)
        return {
            "Program.launch, 3 tensors and a number": microseconds(
                lambda: small.launch(a, b, out, 0, grid=(4, 1, 1))
            ),
            "Program.launch, the same with two keywords": microseconds(
                lambda: small.launch(a, b, out=out, n=0, grid=4)
            ),
            "Program.launch, 6 tensors and a number": microseconds(
                lambda: large.launch(*tensors, 0, grid=(4, 1, 1))
            ),
            "Launch.run, 6 tensors and a number": microseconds(bound.run),
        }


def main() -> None:
    one, eight = measure(gpus=1), measure(gpus=8)
    print("| Microseconds | One GPU | Eight GPUs |\n|---|---|---|")
    for name in one:
        print(f"| {name} | {one[name]:.1f} | {eight[name]:.1f} |")


if __name__ == "__main__":
    main()
