"""What the host builders share."""

import math
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from wavec.errors import Unsupported
from wavec.plans.builders import Request
from wavec.plans.stages import HostStage

Arrays = Mapping[str, Any]

_PACKAGES = {"cpu": "wavec.cpu", "reference": "wavec.references"}


def implementation(request: Request[Any], module: str) -> ModuleType:
    """The back end's module of this name. A library that it lacks is a refusal, made before anything runs."""
    try:
        return import_module(f"{_PACKAGES[request.backend]}.{module}")
    except ImportError as error:
        raise Unsupported(f"a library that it needs cannot be imported: {error}") from error


def one_stage(request: Request[Any], function: Callable[[Arrays], None]) -> list[HostStage]:
    return [HostStage(request.problem.op, function, request.tensors)]


def as_matrix(x: NDArray[Any], axes: int = 1) -> NDArray[Any]:
    """`x` with its last `axes` axes as columns and the others as rows."""
    return x.reshape(math.prod(x.shape[:-axes]), math.prod(x.shape[-axes:]))


def store(arrays: Arrays, names: tuple[str, ...], results: tuple[NDArray[Any], ...]) -> None:
    for name, result in zip(names, results, strict=True):
        arrays[name][...] = result.reshape(arrays[name].shape)
