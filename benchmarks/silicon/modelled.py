"""What the model says of a point. Its samples and each result are kept on disk, so that a refit is quick."""

import ast
import functools
import hashlib
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from benchmarks.cache import CACHE, ROOT, write_whole
from benchmarks.figures import remember
from benchmarks.silicon.points import Point
from wavec.emulator.timing import gpu
from wavec.emulator.timing.parameters import Hardware
from wavec.profiler import launches
from wavec.runtime.codeobject import CodeObject, Kernel

_SAMPLER = ("sampling", "accesses", "caches", "slices", "spins", "placement", "occupancy")
_SIMULATOR = ("compute_unit", "costs", "gpu", "memory", "parameters", "power")


class Sampled(NamedTuple):
    stages: list[gpu.Samples]
    other_bytes: int


def microseconds(point: Point, hardware: Hardware) -> float:
    def predict(launch: Sampled) -> float:
        stages = (gpu.estimate(stage, hardware=hardware).microseconds for stage in launch.stages)
        return sum(stages) + hardware.streaming_microseconds(launch.other_bytes)

    return float(simulated(point, hardware.calibration, predict))


def simulated(point: Point, question: object, answer: Callable[[Sampled], Any]) -> Any:
    key = _version(_SAMPLER), _version(_SIMULATOR), point.key, question
    return remember(key, lambda: answer(_sampled(point)))


@functools.lru_cache(maxsize=1)
def _sampled(point: Point) -> Sampled:
    digest = hashlib.sha256(repr((_version(_SAMPLER), *point.key)).encode()).hexdigest()
    path = CACHE / "samples" / f"{digest[:32]}.pickle"
    if not path.exists():
        case = point.build()
        stages = [launches.sample(launch) for launch in case.launches]
        stored = [
            _with_kernel(s, (s.dispatch.kernel.code_object.data, s.dispatch.kernel.name)) for s in stages
        ]
        write_whole(path, pickle.dumps((stored, case.other_bytes), pickle.HIGHEST_PROTOCOL))
    stored, other_bytes = pickle.loads(path.read_bytes())
    return Sampled([_with_kernel(s, _kernel(*s.dispatch.kernel)) for s in stored], other_bytes)


def _with_kernel(samples: gpu.Samples, kernel: Any) -> gpu.Samples:
    return replace(samples, dispatch=samples.dispatch._replace(kernel=kernel))


@functools.cache
def _kernel(data: bytes, name: str) -> Kernel:
    return CodeObject(data).kernel(name)


@functools.cache
def _version(modules: tuple[str, ...]) -> str:
    sources = ((ROOT / "emulator" / "timing" / f"{name}.py").read_text("utf-8") for name in modules)
    return hashlib.sha256("".join(ast.dump(ast.parse(source)) for source in sources).encode()).hexdigest()
