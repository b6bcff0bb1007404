"""What the timing model and the code say of one contender on one row. Results are kept on disk."""

import ast
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from benchmarks.cache import CACHE, ROOT, write_whole
from benchmarks.cases import Case, CaseMaker, verify
from benchmarks.rows import Row
from wavec.emulator.settings import Settings
from wavec.emulator.timing import gpu
from wavec.emulator.timing.parameters import HARDWARE
from wavec.profiler import launches, report
from wavec.runtime.launch import Launch

LATENCY_SCALES = (1.0, 0.7, 1.3)

_MODEL_SOURCES = ("emulator/timing/*.py", "wavec/profiler/loops.py")
_KEPT = ("kernel", "resources", "waves_per_simd", "pipes", "main_loop")


class Figures(NamedTuple):
    microseconds: list[float]  # of all stages, at each of the latency scales
    stages: list[dict[str, Any]]
    other_microseconds: float  # of stages that have no code object here, taken to stream their bytes
    same_code: bool  # whether the very code objects that were modelled were checked, or other builds


def measure(build: CaseMaker, row: Row, checks: bool = False) -> Figures:
    """Raises if the result on the emulator is wrong, or with `checks` if it finds a hazard or a race."""
    case, small = build(row.problem, row.problem.inputs()), build(row.small, row.small.inputs())
    key = ("right", checks, row.small, *map(_identity, small.launches))
    remember(key, lambda: len(verify(build, row.small, Settings(checks=checks))))
    stages = [model(launch) for launch in case.launches]
    other = HARDWARE[row.target].streaming_microseconds(case.other_bytes)
    times = [other + sum(each) for each in zip(*(stage["microseconds"] for stage in stages), strict=True)]
    return Figures(times, stages, other, _code_objects(case) <= _code_objects(small))


def model(launch: Launch) -> dict[str, Any]:
    def run() -> dict[str, Any]:
        samples = launches.sample(launch)
        estimates = [gpu.estimate(samples, scale) for scale in LATENCY_SCALES]
        stage = asdict(report.summarize("", estimates[:1]).stages[0])
        return {name: stage[name] for name in _KEPT} | {
            "microseconds": [float(each.microseconds) for each in estimates]
        }

    stage: dict[str, Any] = remember(
        ("times", model_version(), LATENCY_SCALES, _KEPT, _identity(launch)), run
    )
    return stage


def _code_objects(case: Case) -> set[bytes]:
    return {launch.binary.hsaco for launch in case.launches}


def _identity(launch: Launch) -> Sequence[object]:
    """All of a launch but its addresses and data."""
    layouts = {place: (array.shape, array.strides) for place, array in launch.arrays.items()}
    arguments = [layouts.get(place, value) for place, value in enumerate(launch.values)]
    return hashlib.sha256(launch.binary.hsaco).hexdigest(), tuple(launch.geometry), arguments


@functools.cache
def model_version() -> str:
    sources = (path.read_bytes() for pattern in _MODEL_SOURCES for path in sorted(ROOT.glob(pattern)))
    return hashlib.sha256("".join(ast.dump(ast.parse(source)) for source in sources).encode()).hexdigest()


def remember(key: object, compute: Callable[[], Any]) -> Any:
    path = CACHE / "figures" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
    if not path.exists():
        write_whole(path, json.dumps(compute()).encode())
    return json.loads(path.read_text())
