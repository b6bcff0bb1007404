"""Run every attention registry row and every pair of options: `python -m tests.sweeps.attention FILE`.

Each result is a line of JSON in FILE. A second run skips the trials that passed.
"""

import argparse
import itertools
import json
import random
import sys
import time
from pathlib import Path

import wavec
from tests.e2e.ops.attention_trials import CHOICES, Trial, check, covering_pairs
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.registries import FP8_TYPES
from wavec.references.rounding import ROUNDINGS
from wavec.targets import TARGET_NAMES

REGISTRIES = (
    registries.ATTENTION_FORWARD,
    registries.ATTENTION_DECODE,
    registries.ODO,
    registries.DQDKDV,
    registries.DQ_CONVERT,
    registries.DQ,
)


def row_trials(target):
    types = {
        "bf16": "bfloat16",
        "fp16": "float16",
        "fp32": "float32",
        "fp8": next(iter(FP8_TYPES[target]), None),
    }
    rng = random.Random(target)
    for registry in REGISTRIES:
        for row in registry.rows(target):
            key = rng.choice(list(registry.usual_keys(row, target)))
            deterministic = key.get("deterministic") or registry is registries.DQ
            yield Trial(
                types[key.get("dtype", "bf16")],
                tuple(key[name] // (2 if key.get("dtype") == "fp32" else 1) for name in ("hdim_q", "hdim_v")),
                lengths=(3, 2100) if registry is registries.ATTENTION_DECODE else (300, 333),
                batch=1,
                packed=bool(key.get("mode")),
                mask=("none", "top_left", "bottom_right", "window")[key.get("mask", 0)],
                bias="bool" if key.get("bias") else "none",
                dropout="value" if key.get("dropout") else "none",
                rounding=ROUNDINGS[key.get("bf16_cvt", 0)],
                gradient="deterministic" if deterministic else "a32" if key.get("atomic32", 1) else "a16",
            )


def pair_trials(target):
    choices = CHOICES | {"dtype": ["bfloat16", "float16", "float32", *FP8_TYPES[target][:1]]}
    return [Trial(**choice) for choice in covering_pairs(choices, seed=target)]


def ck_trials():
    """These failed in Composable Kernel on gfx90a."""
    first = {"batch": 3, "heads": (2, 2), "lengths": (256, 128), "mask": "top_left"}
    first |= {"dropout": "value", "dropout_p": 0.123, "seed": 10, "offset": 123}
    second = {"batch": 4, "heads": (3, 1), "lengths": (100, 768), "mask": "bottom_right"}
    second |= {"dropout": "memory", "dropout_p": 0.5, "seed": 34534564645, "offset": 7876878876864}
    cases = (first, second, second | {"packed": True})
    return [Trial(dtype, **case) for case in cases for dtype in ("float16", "bfloat16")]


def shared_trials():
    """Problems whose query heads, or whose keys, are split among workgroups."""
    heads = {"dims": (128, 128), "lengths": (1030, 400), "heads": (2, 1), "batch": 1, "mask": "top_left"}
    return [
        Trial(**heads),
        Trial("float16", **heads, packed=True, gradient="deterministic"),
        Trial(lengths=(70, 2100), packed=True, mask="causal_window"),
    ]


def run(trial):
    """Check the results, and that aligned 16-bit heads of up to 128 elements need no scratch memory."""
    plans = []
    shares = check(trial, plans)
    if (
        max(trial.dims) <= 128
        and trial.dtype != "float32"
        and trial.strides not in ("misaligned", "transposed")
    ):
        for stage, launch in itertools.chain.from_iterable(plan.launches() for plan in plans):
            scratch = launch.binary.stats["scratch_bytes"]
            assert scratch == 0, f"{stage.name} spills {scratch} bytes"
    return shares


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--target", choices=TARGET_NAMES, action="append")
    parser.add_argument("--backend", default="emulator")
    parser.add_argument("--sample", type=int, metavar="N", help="run only so many trials for each target")
    arguments = parser.parse_args()
    with arguments.results.open("a+", encoding="utf-8") as results:
        results.seek(0)
        earlier = [json.loads(line) for line in results if line.endswith("}\n")]
        passed = {(record["target"], record["trial"]) for record in earlier if record["error"] is None}
        print(file=results)  # ends a line that an interruption may have cut short
        failures = 0
        for target in arguments.target or TARGET_NAMES:
            trials = *row_trials(target), *ck_trials(), *shared_trials(), *pair_trials(target)
            trials = list(dict.fromkeys(trials))
            for trial in random.Random(target).sample(
                trials, min(arguments.sample or len(trials), len(trials))
            ):
                if (target, name := str(trial)) in passed:
                    continue
                start, record = time.process_time(), {"target": target, "trial": name, "error": None}
                try:
                    with wavec.use(arguments.backend, target):
                        record["shares_of_bounds"] = run(trial)
                except (AssertionError, wavec.Error) as error:
                    record["error"], failures = str(error), failures + 1
                record["seconds"] = round(time.process_time() - start, 1)
                print(json.dumps(record), file=results, flush=True)
                print(target, name, "FAILED" if record["error"] else "passed", flush=True)
    print(f"{failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
