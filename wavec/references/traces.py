"""A traced score mod or mask mod: straight-line arithmetic on one score, and what it means in NumPy.

Its text has a step for each value, as in `score float; constant float 2.0; mul float 0 1`. A step is an op,
the type of its result, and the numbers of its operands' steps. The last is the mod's result. The text is an
option of the op and a constant of its kernels, so whatever changes the arithmetic changes every cache's key.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

from wavec.lazy import np, numpy_dtype
from wavec.references import Array
from wavec.references.derivatives import RULES

MOST_CAPTURED = 16
CAPTURED = tuple(f"captured_{slot}" for slot in range(MOST_CAPTURED))
POSITIONS = ("batch", "head", "query", "key")
FLOAT = "float"  # the type of scores

OPERATORS = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "neg", "abs")
    },
    **{name: getattr(operator, name) for name in ("xor", "invert", "lshift", "rshift")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
}
_FUNCTIONS: tuple[str, ...] = (
    "where",
    "maximum",
    "minimum",
    "floor",
    "ceil",
    "rint",
    "exp",
    "exp2",
    "log",
    "log2",
)
_FUNCTIONS += ("sqrt", "rsqrt", "tanh", "sin", "cos", "erf")
_HIDDEN, _PARTIAL, _FULL = range(3)


class Step(NamedTuple):
    op: str
    dtype: str
    operands: tuple[int, ...] = ()
    number: Any = None  # a constant's value, or the slot of the tensor that a load reads

    def __str__(self) -> str:
        return " ".join(
            map(str, [self.op, self.dtype, *[self.number] * (self.number is not None), *self.operands])
        )


def parse(text: str) -> list[Step]:
    steps = []
    for op, dtype, *words in map(str.split, text.split(";") if text else ()):
        number = (
            (float if (op, dtype) == ("constant", FLOAT) else int)(words.pop(0))
            if op in ("constant", "load")
            else None
        )
        steps.append(Step(op, dtype, tuple(map(int, words)), number))
    return steps


def reads_each_score(steps: Sequence[Step]) -> bool:
    """Whether it loads a number for each score, and not only for each query or each key."""
    axes: list[set[str]] = []
    for step in steps:
        own = {"query", "key"} if step.op == "score" else {step.op} & {"query", "key"}
        axes.append(own.union(*(axes[index] for index in step.operands)))
    return any(step.op == "load" and len(found) == 2 for step, found in zip(steps, axes, strict=True))


def compute(xp: Any, steps: Sequence[Step], step: Step, values: Sequence[Any]) -> Any:
    """An arithmetic step, with the functions of NumPy or of the DSL."""
    operands = [values[index] for index in step.operands]
    if step.op == "cast":  # the caller converts every result
        return operands[0]
    if step.op not in OPERATORS:
        return getattr(xp, step.op)(*operands)
    if step.dtype != "bool" and len(operands) == 2 and (right := steps[step.operands[1]]).op == "constant":
        operands[1] = right.number  # which lets the DSL divide by shifting
    return OPERATORS[step.op](*operands)


@dataclass(frozen=True, eq=False)
class Mods:
    """What `flex_attention` does to scores. `places` are their `POSITIONS`, as arrays that broadcast."""

    score_mod: list[Step]
    mask_mod: list[Step]
    captured: Sequence[Any]
    gradients: Mapping[int, Array]  # of captured tensors, by slot; `pull_back` adds to them
    blocks: Array | None = None  # from `block_states`
    block_size: tuple[int, int] = (1, 1)

    def apply(self, scores: Array, places: Sequence[Any]) -> Array:
        """Hidden scores become minus infinity."""
        seen = self._evaluate(self.mask_mod, scores, places)[-1] if self.mask_mod else True
        if self.blocks is not None:
            states = self._states(places)
            seen = (states == _FULL) | ((states == _PARTIAL) & seen)
        modified = self._evaluate(self.score_mod, scores, places)[-1] if self.score_mod else scores
        return np.broadcast_to(np.where(seen, modified, -np.inf), scores.shape)

    def hides(self, places: Sequence[Any]) -> bool:
        """Whether the block mask leaves none of these scores."""
        batch, head, *tile = places
        rows, columns = (
            np.unique(each // size) * size for each, size in zip(tile, self.block_size, strict=True)
        )
        return self.blocks is not None and not self._states((batch, head, rows[:, None], columns)).any()

    def pull_back(self, scores: Array, places: Sequence[Any], gradient: Array) -> Array:
        """The gradient of `scores`, given that of what `apply` makes of them."""
        if not (steps := self.score_mod):
            return gradient
        values, found = self._evaluate(steps, scores, places), np.zeros_like(gradient)
        gradients, counts = {len(steps) - 1: gradient}, gradient != 0  # where hidden, a derivative may be NaN
        for index in reversed(range(len(steps))):
            step, own = steps[index], gradients.pop(index, None)
            if own is None or "float" not in step.dtype:
                continue
            operands = [values[each] for each in step.operands]
            if step.op == "score":
                found = np.where(counts, own, 0)
            elif step.op == "load" and step.number in self.gradients:
                _scatter(self.gradients[step.number], operands, np.where(counts, own, 0))
            for each, rule in zip(step.operands, RULES.get(step.op, ()), strict=False):
                if rule and each in self._varying:
                    gradients[each] = gradients.get(each, 0) + rule(np, own, values[index], *operands)
        return found

    @cached_property
    def _varying(self) -> set[int]:
        """The steps of the score mod that depend on something that gets a gradient."""
        found = set[int]()
        for index, step in enumerate(self.score_mod):
            is_source = step.op == "score" or (step.op == "load" and step.number in self.gradients)
            found |= {index} if is_source or not found.isdisjoint(step.operands) else set()
        return found

    def _states(self, places: Sequence[Any]) -> Any:
        assert self.blocks is not None
        (batch, head, query, key), (rows, columns) = places, self.block_size
        return self.blocks[batch, head, query // rows, key // columns]

    def _evaluate(self, steps: list[Step], scores: Array, places: Sequence[Any]) -> list[Any]:
        inputs, values = dict(zip(POSITIONS, places, strict=True), score=scores), list[Any]()
        for step in steps:
            if step.op == "load":
                tensor = self.captured[step.number]
                index, inside = _wrapped(tensor, [values[each] for each in step.operands])
                value = np.where(inside, tensor[index] if tensor.size else False, tensor.dtype.type(0))
            elif step.operands:
                value = compute(_numpy_functions(), steps, step, values)
            else:
                value = inputs.get(step.op, step.number)
            dtype = scores.dtype if step.dtype == FLOAT else numpy_dtype(step.dtype)
            values.append(np.asarray(value).astype(dtype, copy=False))
        return values


def block_states(shape: tuple[int, ...], *lists: Any) -> Array:
    """Whether each block is hidden, partial or full, from the counts and indices of the last two kinds."""
    states = np.full(shape, _HIDDEN, np.int8)
    for state, (counts, indices) in ((_PARTIAL, lists[:2]), (_FULL, lists[2:])):
        if counts is not None:
            listed = (np.arange(indices.shape[3]) < counts[..., None]) & (indices >= 0) & (indices < shape[3])
            states[(*listed.nonzero()[:3], indices[listed])] = state
    return states


@cache
def _numpy_functions() -> Any:
    own = {"erf": np.vectorize(math.erf, otypes=[float]), "rsqrt": lambda x: 1 / np.sqrt(x)}
    return SimpleNamespace(**{name: own.get(name) or getattr(np, name) for name in _FUNCTIONS})


def _wrapped(tensor: Array, indices: Sequence[Any]) -> tuple[tuple[Any, ...], Any]:
    """Negative indices count from the end. One still out of range reads zero, and gets no gradient."""
    inside, safe = np.True_, list[Any]()
    for index, size in zip(indices, tensor.shape, strict=True):
        fits = (-size <= index) & (index < size)
        inside, safe = inside & fits, [*safe, np.where(fits, index, 0)]
    return tuple(safe), inside


def _scatter(total: Array, indices: Sequence[Any], terms: Array) -> None:
    index, inside = _wrapped(total, indices)
    shape = (1,) * (terms.ndim - np.ndim(inside)) + np.shape(inside)
    terms = terms.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
    if total.size:
        np.add.at(total[None], (np.zeros(shape, int), *index), np.where(inside, terms, 0))
