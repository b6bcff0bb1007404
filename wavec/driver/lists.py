"""Programs of kernels that take lists. Each tensor in one is an argument, so its length is compiled in."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wavec.driver.specializing import KernelProgram
from wavec.driver.units import Classes, KernelUnit
from wavec.errors import CompileError, LaunchError
from wavec.lazy import itemsize
from wavec.runtime.arrays import is_array
from wavec.runtime.binary import Binary
from wavec.runtime.launch import Launch, Report
from wavec.signature import TensorClass, list_of

if TYPE_CHECKING:
    from wavec.lang.kernel import Kernel

_LAUNCH_KEYWORDS = {"grid", "block", "lds_bytes", "stream", "settings"}
_MOST_TENSORS = 4096 // 8  # more pointers than a kernel's arguments hold


def kernel_program(
    kernel: "Kernel", target: str, defines: Mapping[str, Any], large: bool = True
) -> KernelProgram:
    has_lists = any(parameter.kind == "list" for parameter in kernel.arguments)
    return (_ListProgram if has_lists else KernelProgram)(kernel, target, defines, large)


def flattened(values: Mapping[str, Any], kernel: "Kernel | None") -> dict[str, Any]:
    """Values by argument, with a list's under the names `name[0]`, `name[1]` and so on."""
    lists = {parameter.name for parameter in kernel.arguments if parameter.kind == "list"} if kernel else ()
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_list = name in lists and isinstance(value, list | tuple)
        flat |= {f"{name}[{at}]": each for at, each in enumerate(value)} if is_list else {name: value}
    return flat


def _launch_keywords(named: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of a launch's named arguments."""
    return {name: named.pop(name) for name in _LAUNCH_KEYWORDS & named.keys()}


class _ListProgram(KernelProgram):
    usual_classes = None

    def __init__(self, kernel: "Kernel", target: str, defines: Mapping[str, Any], large: bool) -> None:
        super().__init__(kernel, target, defines, large)
        self._options = target, defines, large
        self._lists = [parameter.name for parameter in kernel.arguments if parameter.kind == "list"]
        self._by_lengths: dict[tuple[int, ...], KernelProgram] = {}
        self._last: KernelProgram | None = None

    @property
    def binary(self) -> Binary:
        return self._last.binary if self._last else self.compile_usual()

    def usual_unit(self) -> KernelUnit:
        return self._usual_program.usual_unit()

    def compile_usual(self) -> Binary:
        return self._usual_program.compile_usual()

    @cached_property
    def _usual_program(self) -> KernelProgram:
        if self.kernel.inputs is None:
            problem = "depends on the lengths of its lists: declare inputs=, or launch it first"
            raise CompileError(f"the code of {self.name} {problem}", self.kernel.location)
        sizes = self.kernel.problem_sizes(self.sizes, large=False)
        inputs = self.kernel.declared_arrays("inputs", sizes | self.constants)
        program, arguments = self.resolved((), dict.fromkeys(self.parameters) | dict(inputs))
        program.usual_classes = program.classes_of_samples(
            dict(zip(program.parameters, arguments, strict=True))
        )
        return program

    def launch(self, /, *args: Any, **named: Any) -> Report:
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            return super().launch(*args, **named)  # Dynamo cannot trace the making of a program
        keywords = _launch_keywords(named)
        program, arguments = self.resolved(args, named)
        return program.launch(*arguments, **keywords)

    def bind(self, /, *args: Any, **named: Any) -> Launch:
        keywords = _launch_keywords(named)
        program, arguments = self.resolved(args, named)
        return program.bind(*arguments, **keywords)

    def resolved(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[KernelProgram, Sequence[Any]]:
        flat, lengths = [], {}
        for name, value in zip(self.parameters, self.arrange(args, named), strict=True):
            if name not in self._lists:
                flat.append(value)
            elif (
                isinstance(value, list | tuple)
                and 0 < len(value) <= _MOST_TENSORS
                and all(map(is_array, value))
            ):
                flat += value
                lengths[name] = len(value)
            else:
                problem = f"expected a list of 1 to {_MOST_TENSORS} arrays"
                raise LaunchError(f"argument {name} of {self.name}: {problem}", self.kernel.location)
        if (key := tuple(lengths.values())) not in self._by_lengths:
            self._by_lengths[key] = _FlatProgram(self.kernel.with_lengths(lengths), *self._options)
        self._last = self._by_lengths[key]
        return self._last, flat


class _FlatProgram(KernelProgram):
    """The tensors of a list are the arguments `name[0]`, `name[1]` and so on."""

    usual_classes = None

    def classes_of(self, arguments: Mapping[str, object]) -> Classes:
        classes, common = super().classes_of(arguments), dict[str, TensorClass]()
        for name, found in classes.items():
            if found and (owner := list_of(name)):
                other = common.setdefault(owner, found)
                if (other.dtype, len(other.axes)) != (found.dtype, len(found.axes)):
                    problem = f"its type and rank must be those of {owner}[0]"
                    raise LaunchError(f"argument {name} of {self.name}: {problem}", self.kernel.location)
                common[owner] = _weaker(other, found)
        return {name: common.get(list_of(name), found) for name, found in classes.items()}

    def declared_values(self, arguments: Mapping[str, object]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in super().declared_values(arguments).items():
            if owner := list_of(name):
                values.setdefault(owner, []).append(value)
            else:
                values[name] = value
        return values


def _weaker(one: TensorClass, other: TensorClass) -> TensorClass:
    axes = "".join(mine if mine == theirs else "a" for mine, theirs in zip(one.axes, other.axes, strict=True))
    alignment = min(one.alignment, other.alignment)
    if one.axes.find("u") != other.axes.find("u"):  # all else that is known of strides rests on that axis
        axes, alignment = "a" * len(axes), itemsize(one.dtype)
    return replace(
        one, axes=axes, alignment=alignment, long=one.long or other.long, reach=one.reach or other.reach
    )
