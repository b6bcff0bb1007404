"""The axes along which an op's problem falls into independent parts, as `Op.axes` names them."""

import string
from typing import Any, NamedTuple

from wavec.plans.op import Op
from wavec.plans.views import BY_VALUE


class Partition(NamedTuple):
    """Inputs that are not `divided` serve every part whole, and such outputs are sums over the parts."""

    letter: str
    extent: int
    axes: dict[str, int]  # counted from the end, in each tensor that has this axis or broadcasts along it
    divided: dict[str, int]  # the length of the axis in those that do not broadcast


def labels(op: Op[Any]) -> dict[str, str]:
    """The letters of each tensor's axes. It is empty unless the record knows them all."""
    known, names = op.axes(), [name for name, spec in (op.inputs | op.outputs).items() if spec != BY_VALUE]
    return {name: known[name] for name in names} if known.keys() >= set(names) else {}


def partitions(op: Op[Any]) -> list[Partition]:
    shapes = {name: spec.shape for name, spec in (op.inputs | op.outputs).items()}
    named = labels(op)
    leading = {
        name: shapes[name][: len(shapes[name]) + 1 - len(label)]
        for name, label in named.items()
        if label.startswith("*")
    }
    outer = next(iter(leading.values()), ())
    if any(shape != outer for shape in leading.values()):
        return []
    named = {name: label.replace("*", string.ascii_uppercase[: len(outer)]) for name, label in named.items()}
    found = []
    for letter in dict.fromkeys("".join(named.values()).replace(".", "")):
        axes = {name: label.index(letter) - len(label) for name, label in named.items() if letter in label}
        sizes = {name: shapes[name][axis] for name, axis in axes.items() if -axis <= len(shapes[name])}
        divided = {name: size for name, size in sizes.items() if size != 1} or sizes
        if divided:
            found.append(Partition(letter, next(iter(divided.values())), axes, divided))
    return found
