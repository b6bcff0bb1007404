"""Runs random tilings that the scaled GEMM's estimate may choose, on the emulator, against the reference."""

import argparse
import random
import sys

import wavec
from wavec.plans.records import gemm_tiling
from wavec.references.mx import FORMATS
from wavec.targets import Topology
from wavec.workloads.cases import Case


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.sweeps.gemm", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("count", type=int, help="random problems, each with a random one of its tilings")
    arguments = parser.parse_args()
    generator, failures = random.Random(arguments.seed), 0
    for _ in range(arguments.count):
        a_format, b_format = generator.choice([("fp4", "fp4"), generator.choices(list(FORMATS), k=2)])
        m, n = generator.randrange(1, 400), 16 * generator.randrange(1, 28)
        k = generator.choice((32, 256)) * generator.randrange(1, 20)
        shuffled = generator.random() < 0.6, generator.random() < 0.6
        bits = FORMATS[a_format].bits, FORMATS[b_format].bits
        problem = gemm_tiling.Problem(m, n, k, *bits, 4, *shuffled, Topology.of("gfx950"))
        defines = {"m": m, "n": n, "k": k, "a_format": a_format, "b_format": b_format}
        defines |= {"shuffled_scales": shuffled[0], "shuffled_b": shuffled[1]}
        defines |= generator.choice(gemm_tiling.ranked(problem, {}))._asdict()
        if faults := _faults(Case("scaled_gemm", defines)):
            failures += 1
            print(*(f"-D {name}={value}" for name, value in defines.items()), "\n ", *faults, flush=True)
    print(f"{failures} of {arguments.count} failed")
    return int(failures > 0)


def _faults(case: Case) -> list[str]:
    inputs = case.inputs()
    try:
        plan = case.plan("emulator", "gfx950")
        spills = any(launch.binary.stats["scratch_bytes"] for _, launch in plan.launches(**inputs))
        return case.mismatches(inputs, plan.run(**inputs), 0) + ["it spills"] * spills
    except wavec.Error as error:
        return [str(error).partition("\n")[0]]


if __name__ == "__main__":
    sys.exit(main())
