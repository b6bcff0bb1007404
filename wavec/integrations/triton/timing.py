"""Triton's autotuner and `do_bench`, timed by the model."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import triton.testing
from triton.runtime.autotuner import Autotuner

from wavec.integrations.triton.patching import replaced
from wavec.profiler import launches

_BENCHMARKERS = ("do_bench", "do_bench_proton", "do_bench_cudagraph", "do_bench_cudagraph_proton")
_time_configuration = Autotuner._bench


@contextmanager
def installed(autotune: bool) -> Iterator[None]:
    settled: list[object] = [None]  # the arguments of the last tuning that found a configuration that fits

    def bench(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not autotune and settled[0] is tuner.nargs:
            return [math.inf] * 3
        with launches.trial():
            times = _time_configuration(tuner, *args, **kwargs)
        if not autotune and times != [math.inf] * 3:
            settled[0] = tuner.nargs
        return times

    with ExitStack() as stack:
        stack.enter_context(replaced(Autotuner, _bench=bench, check_disk_cache=_without_disk))
        for name in _BENCHMARKERS:
            # Replacing the code reaches every `from triton.testing import do_bench`, earlier or later.
            stub = _graph_stub if "cudagraph" in name else _stub
            stack.enter_context(replaced(getattr(triton.testing, name), __code__=stub.__code__))
        yield


def benchmark(
    function: Callable[[], object],
    grad_to_none: Sequence[Any] | None,
    quantiles: Sequence[float] | None,
    return_mode: str,
) -> Any:
    """The modelled milliseconds of the kernels that one call launches, in the form that `do_bench` gives."""
    for tensor in grad_to_none or ():
        tensor.grad = None
    with launches.profile(run=launches.is_running()) as modelled:
        function()
    milliseconds = modelled.microseconds / 1000
    if not modelled and not launches.is_trial():
        warnings.warn("do_bench gives NaN for a function with no kernel to model", stacklevel=3)
        milliseconds = math.nan
    return triton.testing._summarize_statistics([milliseconds], quantiles, return_mode)


def _stub(fn: Any, warmup: Any, rep: Any, grad_to_none: Any, quantiles: Any, return_mode: Any) -> Any:
    from wavec.integrations.triton.timing import benchmark  # this code runs with Triton's globals

    return benchmark(fn, grad_to_none, quantiles, return_mode)


def _graph_stub(fn: Any, rep: Any, grad_to_none: Any, quantiles: Any, return_mode: Any) -> Any:
    from wavec.integrations.triton.timing import benchmark

    return benchmark(fn, grad_to_none, quantiles, return_mode)


def _without_disk(tuner: object, key: object, configs: object, tune: Callable[[], None]) -> bool:
    """A real GPU of the same target would take modelled results on disk for its own."""
    tune()
    return False
