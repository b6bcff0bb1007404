"""One search over tile sizes, for Triton's kernels and for their twins alike."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from unittest import mock

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from benchmarks.suites.rows import Time

Factors = Mapping[str, float]  # by which to multiply the named sizes

_TILE_SIZE = re.compile(r"(BLOCK|TILE)\w*|B[A-Z]")
_DEFAULT_WAVES = 4


def search(sizes: Iterable[str], measure: Callable[[Factors], Time], check: Callable[[Factors], Any]) -> Time:
    """One round of coordinate descent: doubles each size, or else halves it, if that is faster and right."""
    best, factors = measure({}), dict[str, float]()
    check(factors)
    for name in list(sizes):
        for factor in (2, 0.5):
            with suppress(Exception):  # a size may not fit, may be wrong, or may be refused in any way
                if (time := measure(factors | {name: factor})).microseconds < 0.99 * best.microseconds:
                    check(factors | {name: factor})
                    best, factors[name] = time, factor
                    break
    return best


def twin_sizes(twin: Callable[..., Any]) -> dict[str, int]:
    return inspect.getfullargspec(twin).kwonlydefaults or {}


def resized_twin(twin: Callable[..., Any], factors: Factors) -> Callable[..., Any]:
    return partial(twin, **{name: int(twin_sizes(twin)[name] * factor) for name, factor in factors.items()})


@contextmanager
def resized_triton(factors: Factors, found: dict[str, None]) -> Iterator[None]:
    """Notes in `found` each size that the block's launches have. A kernel with an autotuner keeps to that.

    A tile size counts only if the grid is a function, and so can follow it.
    """
    launch, tune, tuning = JITFunction.run, Autotuner.run, []

    def tuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuning.append(tuner)
        try:
            return tune(tuner, *args, **kwargs)
        finally:
            tuning.pop()

    def resized(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if not tuning:
            sizes = {"num_warps": kwargs.get("num_warps") or _DEFAULT_WAVES}
            if callable(kwargs["grid"]):
                sizes |= {name: size for name, size in kwargs.items() if _TILE_SIZE.fullmatch(name)}
            for name, size in sizes.items():
                found[key := f"{kernel.__name__}.{name}"] = None
                if key in factors:
                    kwargs[name] = int(size * factors[key])
        return launch(kernel, *args, **kwargs)

    with mock.patch.object(JITFunction, "run", resized), mock.patch.object(Autotuner, "run", tuned):
        yield
