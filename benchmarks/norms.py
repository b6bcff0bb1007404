"""Models the norms, with and without a residual and quantising, against the time that their bytes need."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.suites.rows import modelled
from benchmarks.tables import markdown
from wavec import ops, samples
from wavec.emulator.timing.parameters import HARDWARE
from wavec.targets import TARGET_NAMES

VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "residual": {"residual": bfloat16},
    "FP4": {"quantize": "fp4"},
    "FP4, shuffled": {"quantize": "fp4", "shuffled_scales": True},
    "FP8": {"quantize": "fp8_e4m3"},
    "FP6": {"quantize": "fp6_e2m3"},
    "float32 residual, FP4, shuffled": {"residual": np.float32, "quantize": "fp4", "shuffled_scales": True},
}


def shares(norm: Callable[..., Any], target: str, shape: tuple[int, int], keywords: dict[str, Any]) -> str:
    """The time, and the share of HBM's sustained and peak rates, with the launch cost counted against it."""
    inputs = {"input": samples.normal(shape, bfloat16, 1), "weight": samples.normal(shape[1:], bfloat16, 2)}
    if "residual" in keywords:
        inputs["residual"] = samples.normal(shape, keywords["residual"], 3)
    call, results = partial(norm, normalized_shape=shape[1], **keywords | inputs), []
    time, _ = modelled(target, repr((shape, keywords)), lambda: results.append(call()))
    outputs = results[0] if isinstance(results[0], tuple) else results
    hardware = HARDWARE[target]
    peak = sum(each.nbytes for each in (*inputs.values(), *outputs)) / hardware.hbm_terabytes / 1e6
    sustained = peak / hardware.calibration.hbm_efficiency
    return f"{time.microseconds:.1f} ({sustained / time.microseconds:.0%}, {peak / time.microseconds:.0%})"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.norms", description=__doc__)
    parser.add_argument("--target", choices=TARGET_NAMES, default="gfx950")
    parser.add_argument("--rows", type=int, default=32768)
    parser.add_argument("--columns", type=int, nargs="+", default=[2880, 4096, 7168])
    arguments = parser.parse_args()
    rows = [
        [f"`{norm.__name__}`, {name}"]
        + [
            shares(norm, arguments.target, (arguments.rows, columns), keywords)
            for columns in arguments.columns
        ]
        for norm in (ops.rms_norm, ops.layer_norm)
        for name, keywords in VARIANTS.items()
    ]
    print(
        "Modelled microseconds (the share of HBM's sustained rate, and of its peak). Nothing ran on a GPU.\n"
    )
    print(*markdown([f"{arguments.rows} rows of", *map(str, arguments.columns)], rows, 1), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
