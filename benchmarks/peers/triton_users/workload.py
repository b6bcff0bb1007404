"""What every workload states, and the check of its results."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from benchmarks.cases import WrongResult

TOKENS = (2048, 4096, 8192)
WIDTHS = (3584, 4096, 5120, 7168)  # of Qwen2 7B, Llama 3 8B, Qwen3 32B and DeepSeek V3
VOCABULARIES = (32000, 128256, 151936)

_PERIOD = 1_000_003


class Call(NamedTuple):
    """Both functions take `inputs`, and give a tensor or a tuple of them. `run` may overwrite its inputs."""

    inputs: Sequence[Any]
    run: Callable[..., Any]
    reference: Callable[..., Any]  # gets the inputs that are floats in float32


class Workload(NamedTuple):
    name: str
    source: str
    build: Callable[..., Call]  # from a shape
    small: Mapping[str, int]  # a shape that the emulator runs whole
    sizes: Mapping[str, Sequence[int]]  # of real models; none leaves it out of the benchmark
    work: Callable[..., tuple[float, float]] | None = None  # a shape's matrix FLOPs and compulsory bytes
    matrix_type: str = "bf16"
    targets: Sequence[str] = ("gfx942", "gfx950")
    gradients: int = 0  # the check also differentiates by this many of the first inputs
    must_run: bool = False  # what a later launch does depends on an earlier one's results
    tolerance: float = 0.01  # of an error's norm over the reference's; rounding to bfloat16 gives 0.002

    def shape(self, seed: int) -> dict[str, int]:
        draw = random.Random(f"{seed} {self.name}")
        return {**self.small, **{name: draw.choice(choices) for name, choices in self.sizes.items()}}

    def check(self, run: Callable[..., Any] | None = None) -> float:
        """Runs the small shape, or a twin's `run` on it. Gives the largest relative error, or raises."""
        torch.manual_seed(0)
        call = self.build(**self.small)
        widened = [each.float() if each.is_floating_point() else each for each in call.inputs]
        expected = self._evaluate(call.reference, widened)
        found = self._evaluate(run or call.run, call.inputs)
        errors = [_error(*pair) for pair in zip(found, expected, strict=True)]
        if not all(error <= self.tolerance for error in errors):
            raise WrongResult(f"{self.name} is off by {errors}; the limit is {self.tolerance}")
        return max(errors)

    def _evaluate(self, function: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
        inputs = [each.clone() for each in inputs]
        leaves = [each.requires_grad_() for each in inputs[: self.gradients]]
        results = function(*(leaf.clone() for leaf in leaves), *inputs[self.gradients :])
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        kept = [result.detach().clone() for result in results]
        if leaves:
            torch.manual_seed(1)
            kept += torch.autograd.grad(results, leaves, [normal(*r.shape).to(r.dtype) for r in results])
        return kept


def workload(
    small: Mapping[str, int], sizes: Mapping[str, Sequence[int]] = {}, **options: Any
) -> Callable[[Callable[..., Call]], Workload]:
    def decorate(build: Callable[..., Call]) -> Workload:
        source = build.__module__.rpartition(".")[2]
        return Workload(
            f"{source}-{build.__name__.replace('_', '-')}", source, build, small, sizes, **options
        )

    return decorate


def normal(*shape: int, dtype: Any = torch.bfloat16, scale: float = 1.0) -> Any:
    """A large tensor repeats itself, since drawing it would take longer than modelling its kernel."""
    count = math.prod(shape)
    drawn = (scale * torch.randn(min(count, _PERIOD), device="cuda")).to(dtype)
    return torch.cat([drawn] * (count // len(drawn)) + [drawn[: count % len(drawn)]]).view(shape)


def integers(high: int, *shape: int, dtype: Any = torch.int32, low: int = 0) -> Any:
    return torch.randint(low, high, shape, dtype=dtype, device="cuda")


def indices(values: Any) -> Any:
    return torch.as_tensor(values, device="cuda").int()


def _error(found: Any, expected: Any) -> float:
    if not expected.is_floating_point():
        return 0.0 if torch.equal(found.long(), expected.long()) else math.inf
    return float((found.double() - expected.double()).norm() / expected.double().norm())
