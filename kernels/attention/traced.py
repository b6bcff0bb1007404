"""The mods of `flex_attention`: a trace's steps, replayed on tiles."""

from collections import namedtuple
from typing import Any

import wavec.lang as wl
from wavec.kernels.attention.mods import Positions
from wavec.kernels.attention.ramps import Ramp, compared, ramp_of
from wavec.references.attention import LARGEST_FAST_CAP
from wavec.references.traces import CAPTURED, FLOAT, POSITIONS, Step, compute, parse

# The tensors that the mods read, and for those that need one, the zeroed gradient to add to.
_NAMES = (*CAPTURED, *(f"d{name}" for name in CAPTURED))
Captured: Any = namedtuple("Captured", _NAMES, defaults=[None] * len(_NAMES))  # type: ignore[misc]
Captured.__annotations__ = dict.fromkeys(_NAMES, wl.Tensor)

_TYPES = {"float": wl.f32, "float16": wl.f16, "bfloat16": wl.bf16, "bool": wl.bool_, "uint8": wl.u8}
_TYPES |= {"int8": wl.i8, "int16": wl.i16, "int32": wl.i32, "int64": wl.i64}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_JUMPS = ("floor", "ceil", "rint", "floordiv", "mod", "pow")  # a negative base needs a whole exponent


def replay(text: str, captured: Any, at: Positions, scores: Any = None, is_coarse: bool = False) -> Any:
    """With `is_coarse`, the probabilities will be rounded to 16 bits."""
    steps = parse(text)
    values: list[Any] = []
    ramps: list[Ramp] = []
    for step in steps:
        operands, dtype = [values[index] for index in step.operands], _TYPES[step.dtype]
        if step.op == "load":
            value = _load(captured, steps, step, ramps, at)
        elif step.op == "constant":
            value = wl.full((), step.number, dtype)
        elif not operands:
            value = scores if step.op == "score" else getattr(at, step.op)
        elif step.op == "div" and operands[1].shape != at.shape and not _decides(steps, len(values)):
            value = operands[0] * (1.0 / operands[1])  # few reciprocals serve many scores
        elif step.op in _COMPARISONS and (cheaper := compared(steps, step, ramps, at)) is not None:
            value = cheaper
        elif step.op == "tanh" and is_coarse and _is_small_cap(steps, len(values)):
            value = wl.tanh(operands[0], fast=True)
        else:
            value = compute(wl, steps, step, values)
        ramps.append(ramp_of(steps, step, ramps, value.to(dtype), at))
        values.append(ramps[-1].tile(at))
    return values[-1]


def _decides(steps: list[Step], index: int) -> bool:
    """Whether a step's last bit may cause a jump, as in `floor(41 / 41)`."""
    reached = {index}
    for place, step in enumerate(steps):
        if not reached.isdisjoint(step.operands):
            if step.dtype != FLOAT or step.op in _JUMPS:
                return True
            reached.add(place)
    return False


def _is_small_cap(steps: list[Step], index: int) -> bool:
    """Whether all that happens to a step is that small constants multiply it, on its way to be added."""
    users = [(place, step) for place, step in enumerate(steps) if index in step.operands]
    factors = [steps[each] for _, step in users for each in step.operands if each != index]
    are_small = all(each.op == "constant" and abs(each.number) <= LARGEST_FAST_CAP for each in factors)
    reached = {place for place, _ in users}
    for place, step in enumerate(steps):
        if any(each in reached for each in step.operands):
            reached.add(place)
            are_small &= step.op in ("add", "sub", "where")
    return are_small and all(step.op == "mul" for _, step in users)


def _load(captured: Any, steps: list[Step], step: Step, ramps: list[Ramp], at: Positions) -> Any:
    tensor, gradient = captured[step.number], captured[len(CAPTURED) + step.number]
    ops, indices = [steps[each].op for each in step.operands], []
    for op, each, size in zip(ops, step.operands, tensor.shape, strict=True):
        index, may_be_negative = ramps[each].tile(at), op not in POSITIONS and ramps[each].low < 0
        indices.append(wl.where(index < 0, index + size, index) if may_be_negative else index)
    spanned = [op for op, index in zip(ops, indices, strict=True) if index.shape]
    if at.tokens is None and spanned in (["query"], ["key"], ["query", "key"]):  # a window gets wide loads
        view = tensor[tuple(slice(None) if index.shape else index for index in indices)]
        axes = [int(op == "key") for op in spanned]
        window = view.tile(*[(at.row, at.column)[axis] for axis in axes], [at.shape[axis] for axis in axes])
        tile = wl.load(window).reshape([size if axis in axes else 1 for axis, size in enumerate(at.shape)])
    else:  # there are registers for one gather to wait in, and it then need not pass through LDS
        tile = wl.load(tensor.at(*indices), prefetch=sum(each.op == "load" for each in steps) == 1)
    if gradient is not None and at.reads is not None:
        tile = tile.to(wl.f32).broadcast_to(at.shape)
        at.reads.append((gradient.at(*indices), tile))
    return tile


def add_gradient(place: Any, terms: Any) -> None:
    """Adds a tile to the elements that it was broadcast from."""
    for axis in wl.unroll(range(2)):
        terms = terms if place.shape and place.shape[axis] > 1 else terms.sum(axis)
    wl.atomic_add(place, terms if place.shape else terms.item())
