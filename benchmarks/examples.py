"""Compares the kernels of `examples/`, as they are, with Triton's best: `python -m benchmarks.examples`."""

import argparse
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import wavec
from benchmarks.cache import ROOT
from benchmarks.cases import compare, foreign_launch
from benchmarks.figures import LATENCY_SCALES, model
from benchmarks.peers.triton_configs import Config
from benchmarks.peers.triton_files import code_object
from benchmarks.problems import TOLERANCE, Arrays
from wavec.driver.sources import Source, import_kernel
from wavec.runtime.launch import Launch
from wavec.targets import TARGET_NAMES

Sizes = Mapping[str, int]

_MFMA_CHOICES = ((4, 16), (8, 16), (8, 32))  # waves, and the side of the matrix instruction


class Example(NamedTuple):
    checked: Sizes  # a problem that the emulator runs whole, and that Triton's tiles divide
    configs: Sequence[Config]
    grid: Callable[[Sizes, Sequence[int]], tuple[int, int, int]]
    scalars: Callable[[Sizes], Sequence[int]]
    constants: Callable[[Sizes], dict[str, int]] = lambda _: {}


def _gemm(tiles: Sequence[tuple[int, int, int]]) -> Example:
    return Example(
        {"M": 256, "N": 256, "K": 256},
        [Config(tile, waves, 2, 0, side) for tile in tiles for waves, side in _MFMA_CHOICES],
        lambda sizes, tile: (sizes["M"] // tile[0], sizes["N"] // tile[1], 1),
        lambda sizes: (sizes["N"], sizes["K"]),
    )


EXAMPLES = {
    "vector_add": Example(
        {"N": 8192},
        [Config((block,), 4) for block in (1024, 4096)],
        lambda sizes, tile: (sizes["N"] // tile[0], 1, 1),
        lambda sizes: (sizes["N"],),
    ),
    "softmax": Example(
        {"ROWS": 4, "COLUMNS": 4096},
        [Config((4096,), waves) for waves in (4, 8)],
        lambda sizes, _: (sizes["ROWS"], 1, 1),
        lambda sizes: (sizes["COLUMNS"],),
    ),
    "gemm": _gemm([(256, 128, 64), (256, 256, 64)]),
    "swiglu": _gemm([(256, 64, 64), (256, 128, 64)]),
    "paged_decode": Example(
        {"B": 2, "H": 64, "HKV": 8, "S": 150},
        [Config((keys,), waves, 2) for keys in (32, 64) for waves in (2, 4)],
        lambda sizes, _: (sizes["HKV"], sizes["B"], 1),
        lambda sizes: (-(-sizes["S"] // 64),),
        lambda sizes: {"HKV": sizes["HKV"], "GROUP": sizes["H"] // sizes["HKV"]},
    ),
}


def times(name: str, target: str) -> tuple[list[float], list[float]]:
    """wavec's and Triton's modelled microseconds at each latency scale. Every result is checked first."""
    example, kernel = EXAMPLES[name], import_kernel(Source.parse(str(ROOT / "examples" / f"{name}.py")))

    def measure(bind: Callable[[Sizes, Arrays], Launch]) -> list[float]:
        def inputs(sizes: Sizes) -> Any:
            return kernel.call(kernel.inputs, {**kernel.bind({}), **sizes})

        arrays, large = inputs(example.checked), {size: pair[1] for size, pair in kernel.sizes.items()}
        with wavec.use("emulator"):
            bind(example.checked, arrays).run()
        expected: Any = kernel.call(kernel.reference, arrays)
        compare(arrays, expected, TOLERANCE)
        return list(model(bind(large, inputs(large)))["microseconds"])

    def triton(config: Config) -> Callable[[Sizes, Arrays], Launch]:
        def bind(sizes: Sizes, arrays: Arrays) -> Launch:
            path, lds_bytes = code_object(name, target, config, example.constants(sizes))
            arguments = (*arrays.values(), *example.scalars(sizes), None, None)
            grid = example.grid(sizes, config.tile)
            return foreign_launch(path, arguments, grid, 64 * config.num_warps, lds_bytes)

        return bind

    theirs = []
    for config in example.configs:
        with contextlib.suppress(wavec.LaunchError):  # it needs more LDS or registers than there are
            theirs.append(measure(triton(config)))
    ours = measure(lambda _, arrays: wavec.compile(kernel, target=target).bind(**arrays))
    return ours, [min(each) for each in zip(*theirs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--example", action="append", choices=EXAMPLES, help="may be repeated")
    parser.add_argument("--target", action="append", choices=TARGET_NAMES, help="may be repeated")
    arguments = parser.parse_args()
    scales = ", ".join(f"×{scale}" for scale in LATENCY_SCALES)
    print(f"| Example | Target | wavec, modelled µs | Triton | Triton ÷ wavec, with latencies {scales} |")
    print("|---|---|--:|--:|---|")
    for name in arguments.example or EXAMPLES:
        for target in arguments.target or reversed(TARGET_NAMES):
            ours, theirs = times(name, target)
            ratios = ", ".join(f"{their / our:.2f}" for our, their in zip(ours, theirs, strict=True))
            print(f"| {name} | {target} | {ours[0]:,.1f} | {theirs[0]:,.1f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
