"""What a caller passes to a kernel, as read from the code object's metadata."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from wavec.errors import LaunchError
from wavec.runtime.arrays import Array, overlap
from wavec.runtime.codeobject import Argument, Kernel
from wavec.runtime.memrefs import MemRef
from wavec.signature import TensorClass, classify

_DERIVED = re.compile(r"(.+)\.((?:shape|stride|element_stride)\d+)")
_PADDING = re.compile(r"_*pad(ding)?_*\d*")


@dataclass
class Parameter:
    name: str
    slot: Argument
    derived: dict[str, Argument] = field(default_factory=dict)  # its sizes and strides, as in `shape0`

    def __post_init__(self) -> None:
        self.is_pointer = self.slot.kind == "global_buffer"
        self.type = TensorClass.parse(self.slot.type_name) or MemRef.parse(self.slot.type_name)

    def fit(self, array: Array) -> Mapping[str, int]:
        """Checks that the code is right for `array`, and gives the values of the derived arguments."""
        if isinstance(self.type, MemRef):
            return self.type.fit(array)
        if self.type is None:
            return {}
        found, strides = class_of(array)
        if not self.type.accepts(found):
            raise LaunchError(_difference(self.type, found, array))
        if problem := self.type.unmergeable(array.itemsize, array.shape, array.strides):
            raise LaunchError(f"{problem} (shape {array.shape}, strides of {array.strides} bytes)")
        if not (array.writable or self.slot.is_const):
            raise LaunchError("the kernel writes this array, but it is read-only")
        return {
            **{f"shape{axis}": size for axis, size in enumerate(array.shape)},
            **{f"stride{axis}": stride for axis, stride in enumerate(strides)},
        }


def read_parameters(kernel: Kernel) -> tuple[Parameter, ...]:
    """Leaves out hidden arguments, padding, and the sizes and strides that follow from an array."""
    parameters: dict[str, Parameter] = {}
    for slot in sorted(kernel.arguments, key=lambda slot: slot.offset):
        is_padding = slot.kind == "by_value" and not slot.type_name and _PADDING.fullmatch(slot.name)
        derived = _DERIVED.fullmatch(slot.name)
        if derived and derived[1] in parameters:
            parameters[derived[1]].derived[derived[2]] = slot
        elif slot.kind in ("by_value", "global_buffer"):
            name = slot.name if slot.name and slot.name not in parameters else f"arg{len(parameters)}"
            parameters |= {} if is_padding else {name: Parameter(name, slot)}
        elif not slot.kind.startswith("hidden_"):
            raise LaunchError(f"{kernel.name} has an argument of kind {slot.kind}, which is not supported")
    return tuple(parameters.values())


def class_of(array: Array) -> tuple[TensorClass, tuple[int, ...]]:
    return classify(array.dtype, array.itemsize, array.address, array.shape, array.strides)


def accepts(parameters: Sequence[Parameter], arguments: Mapping[str, object]) -> bool:
    """Whether code from the DSL has a parameter for each array, and is right for its class."""
    needed = {each.name: each.type for each in parameters if isinstance(each.type, TensorClass)}
    found = {name: class_of(value)[0] for name, value in arguments.items() if isinstance(value, Array)}
    return needed.keys() == found.keys() and all(needed[name].accepts(found[name]) for name in needed)


def forbidden_overlaps(
    parameters: Sequence[Parameter], arguments: Mapping[str, object]
) -> Iterator[tuple[str, str]]:
    """The pairs of arrays that share memory although the code assumes that they do not.

    Code from the DSL also assumes that no two elements of an array that it writes share memory.
    """
    arrays = [(p, array) for p in parameters if isinstance(array := arguments.get(p.name), Array)]
    for index, (first, one) in enumerate(arrays):
        is_written = isinstance(first.type, TensorClass) and not first.slot.is_const
        if is_written and first.slot.is_restrict and _may_overlap_itself(one):
            yield f"elements of {first.name}", "their neighbours"
        for second, other in arrays[:index]:
            assumed_apart = first.slot.is_restrict or second.slot.is_restrict
            if assumed_apart and not (first.slot.is_const and second.slot.is_const) and overlap(one, other):
                yield second.name, first.name


def _may_overlap_itself(array: Array) -> bool:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return 0 not in array.shape
        reach += stride * (size - 1)
    return False


def _difference(needed: TensorClass, found: TensorClass, array: Array) -> str:
    if needed.dtype != found.dtype:
        return f"expected an array of {needed.dtype}, not {found.dtype}"
    if len(needed.axes) != len(found.axes):
        return f"expected {len(needed.axes)} axes, not the shape {array.shape}"
    return (
        f"the code was compiled for {needed}, but the array is {found}: shape {array.shape}, "
        f"strides of {array.strides} bytes, address {array.address:#x}. Launch it from its source instead"
    )
