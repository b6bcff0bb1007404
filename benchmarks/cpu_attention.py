"""The CPU back end's attention beside torch's: `python -m benchmarks.cpu_attention`.

Both get the same torch tensors and the same number of threads (`OMP_NUM_THREADS`). They take turns, and each
figure is the least of its runs.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

import wavec

TOKENS = (128, 512, 2048, 8192)
TOKENS_IN_ALL_HEADS = 16384
DIM = 64
PEERS = (wavec.ops.scaled_dot_product_attention, torch.nn.functional.scaled_dot_product_attention)


def least_times(calls: Sequence[Callable[[], object]], clock: Callable[[], float], runs: int) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(runs + 1):  # the first run warms up
        for call, samples in zip(calls, times, strict=True):
            start = clock()
            call()
            samples.append(clock() - start)
    return [min(samples[1:]) for samples in times]


def passes(tokens: int, dtype: torch.dtype, causal: bool) -> dict[str, list[Callable[[], object]]]:
    """For forward and backward, a call of each peer."""
    plain = torch.randn(3, 1, TOKENS_IN_ALL_HEADS // tokens, tokens, DIM, dtype=dtype).unbind()
    leaves = [tensor.clone().requires_grad_() for tensor in plain]

    def backward(out: torch.Tensor) -> Callable[[], object]:
        return lambda: torch.autograd.grad(out, leaves, plain[0], retain_graph=True)

    def forward(attention: Callable[..., torch.Tensor]) -> Callable[[], object]:
        return lambda: attention(*plain, is_causal=causal)

    return {
        "forward": [forward(attention) for attention in PEERS],
        "backward": [backward(attention(*leaves, is_causal=causal)) for attention in PEERS],
    }


def chosen_timing(description: str | None) -> tuple[Callable[[], float], int]:
    """The clock and the number of runs that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; it adds up the threads")
    arguments = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads; ms for wavec / torch\n")
    return time.process_time if arguments.cpu_time else time.perf_counter, arguments.runs


def main() -> None:
    clock, runs = chosen_timing(__doc__)
    print("| Type | Tokens | Causal | Forward | Backward |\n|---|--:|---|--:|--:|")
    ratios: dict[tuple[str, str], list[float]] = {}
    for dtype, tokens, causal in itertools.product(("float32", "bfloat16"), TOKENS, (False, True)):
        cells = []
        with wavec.use("cpu"):
            for name, calls in passes(tokens, getattr(torch, dtype), causal).items():
                ours, theirs = least_times(calls, clock, runs)
                ratios.setdefault((dtype, name), []).append(ours / theirs)
                cells.append(f"{ours * 1e3:.1f} / {theirs * 1e3:.1f}")
        print(f"| {dtype} | {tokens:,} | {'yes' if causal else 'no'} | {' | '.join(cells)} |", flush=True)
    print()
    for (dtype, name), values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"{dtype} {name}: {mean:.2f} of torch's time, at worst {max(values):.2f}")


if __name__ == "__main__":
    main()
