"""Plan builders, registered by the kind of back end and the problem's signature.

A builder either returns stages or raises `Unsupported`. It compiles nothing, so asking whether a back end
applies is the same call as building its plan, and the two cannot disagree.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, Generic, TypeVar

from wavec.errors import Unsupported
from wavec.options import Options
from wavec.plans.problems.base import Problem, Signature
from wavec.plans.stages import Stage
from wavec.plans.views import View, Workspace

ProblemType_co = TypeVar("ProblemType_co", bound=Problem[Any], covariant=True)


@dataclass(frozen=True)
class Request(Generic[ProblemType_co]):
    """What a builder is asked for."""

    problem: ProblemType_co
    tensors: Mapping[str, View]  # its inputs and outputs, as `Problem.arrange` leaves them
    workspace: Workspace
    backend: str
    target: str
    overrides: Mapping[str, Any]  # compiler options, and tuning columns that replace those of the chosen rows


Builder = Callable[[Request[Any]], Sequence[Stage]]

# The emulator runs the very plans that the GPU runs.
KINDS = {"hip": "gpu", "emulator": "gpu", "cpu": "host", "reference": "host"}

COMPILER_OPTIONS = tuple(field.name for field in fields(Options))

_builders: dict[tuple[str, Signature], Builder] = {}


def register(kind: str, problem: type[Problem[Any]], *dtypes: Sequence[str]) -> Callable[[Builder], Builder]:
    """Make a function the builder for each combination of these types of the problem's keyed inputs."""

    def add(builder: Builder) -> Builder:
        for combination in itertools.product(*dtypes):
            _builders[kind, Signature(problem.op, combination)] = builder
        return builder

    return add


def build_stages(request: Request[Any]) -> Sequence[Stage]:
    kind, signature = KINDS[request.backend], request.problem.signature
    import_module(f"wavec.plans.{kind}")
    if (kind, signature) not in _builders:
        served = ["/".join(key.dtypes) for where, key in _builders if (where, key.op) == (kind, signature.op)]
        raise Unsupported(
            f"{signature.op} has no kernel for {'/'.join(signature.dtypes)}, only for {', '.join(served)}"
        )
    return _builders[kind, signature](request)
