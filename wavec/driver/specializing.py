"""Programs of DSL kernels, which compile once for each class of arguments."""

import inspect
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from wavec.driver.units import Classes, KernelUnit, split_options
from wavec.errors import CompileError, LaunchError
from wavec.lang.parameters import REQUIRED, Parameter
from wavec.lazy import np, numpy_dtype
from wavec.runtime.arrays import Array, describe, is_array
from wavec.runtime.binary import Binary
from wavec.runtime.geometry import Dimensions
from wavec.runtime.parameters import accepts, class_of, forbidden_overlaps
from wavec.runtime.program import Program
from wavec.signature import WIDE_ALIGNMENT, TensorClass

if TYPE_CHECKING:
    from wavec.lang.kernel import Kernel


class KernelProgram(Program):
    def __init__(self, kernel: "Kernel", target: str, defines: Mapping[str, Any], large: bool = True) -> None:
        """`defines` holds constants, problem sizes and options. A constant that is a size defaults as one."""
        super().__init__(kernel.name, target, _grid_takes_numbers(kernel))
        self.kernel = kernel
        self.parameters = tuple(parameter.name for parameter in kernel.arguments)
        self.defaults = {each.name: each.default for each in kernel.arguments if each.default is not REQUIRED}
        constant_names = {parameter.name for parameter in kernel.constants}
        self.options, rest = split_options({n: v for n, v in defines.items() if n not in constant_names})
        self.sizes = {name: value for name, value in defines.items() if name in kernel.sizes}
        sizes = kernel.problem_sizes(self.sizes, large)
        self.constants = kernel.bind(
            {name: value for name, value in (sizes | dict(defines)).items() if name in constant_names}
            | {name: value for name, value in rest.items() if name not in sizes}
        )
        self.usual_arguments: Mapping[str, object] | None = None  # by default, as the kernel declares them
        self._tensors = [parameter for parameter in kernel.arguments if parameter.kind == "tensor"]
        self._binaries: dict[Hashable, Binary] = {}
        self._latest: Binary | None = None

    @property
    def binary(self) -> Binary:
        """The code for the usual arguments or, if the kernel does not say what those are, the latest."""
        if self.usual_classes is None and self._latest:
            return self._latest
        return self.compile_usual()

    def compile_usual(self) -> Binary:
        return self._binary(self.usual_unit().classes, overlap=False)

    @cached_property
    def usual_classes(self) -> Classes | None:
        if self.usual_arguments is not None:
            return self._regular(self.classes_of(self.usual_arguments))
        annotated = {tensor.name: _annotated_class(tensor) for tensor in self._tensors}
        is_known = all(annotated[tensor.name] or tensor.default is None for tensor in self._tensors)
        if self.kernel.inputs is None or (all(annotated.values()) and not self.sizes):
            return annotated if is_known else None
        sizes = self.kernel.problem_sizes(self.sizes, large=False)
        inputs = {**self.defaults, **self.kernel.declared_arrays("inputs", sizes | self.constants)}
        return self.classes_of_samples(inputs)

    def classes_of_samples(self, inputs: Mapping[str, object]) -> Classes:
        """Those of the kernel's declared `inputs`."""
        classes = self.classes_of({n: describe(v) if is_array(v) else v for n, v in inputs.items()})
        # The small problem is often ragged on purpose.
        return self._regular(classes, alignment=1 if self.sizes else WIDE_ALIGNMENT)

    def usual_unit(self) -> KernelUnit:
        if self.usual_classes is None:
            raise CompileError(
                f"the code of {self.name} depends on its tensors' types and ranks: annotate each, as in "
                "wl.Tensor[wl.f32, 2], or declare inputs=, or launch it first",
                self.kernel.location,
            )
        return self.unit(self.usual_classes)

    def unit(self, classes: Classes, overlap: bool = False) -> KernelUnit:
        return KernelUnit(None, self.target, self.options, self.kernel, self.constants, classes, overlap)

    def classes_of(self, arguments: Mapping[str, object]) -> Classes:
        return {tensor.name: self._class_of(tensor, arguments.get(tensor.name)) for tensor in self._tensors}

    def binary_for(self, arguments: Mapping[str, object]) -> Binary:
        """Code for regular strides serves any strides on the axes that no tile spans, so it comes first."""
        classes = self.classes_of(arguments)
        binary = self._binary(self._regular(classes), overlap=False)
        if accepts(binary.parameters, arguments):
            classes = self._regular(classes)
        self._latest = self._binary(classes, overlap=any(forbidden_overlaps(binary.parameters, arguments)))
        return self._latest

    def declared_grid(self, arguments: Mapping[str, object]) -> Dimensions | None:
        values = self.declared_values(arguments)
        return cast(Dimensions | None, self.kernel.call(cast(Any, self.kernel.grid), values))

    def declared_values(self, arguments: Mapping[str, object]) -> dict[str, Any]:
        """What the kernel's `grid` may ask for."""
        shapes = {  # without the data, which may be on a GPU
            name: np.broadcast_to(np.zeros((), numpy_dtype(value.dtype)), value.shape)
            for name, value in arguments.items()
            if isinstance(value, Array)
        }
        return {**self.sizes, **self.constants, **arguments, **shapes}

    def _binary(self, classes: Classes, overlap: bool) -> Binary:
        key = *classes.values(), overlap
        if key not in self._binaries:
            self._binaries[key] = self.unit(classes, overlap).binary()
        return self._binaries[key]

    def _regular(self, classes: Classes, alignment: int = 1) -> Classes:
        def regular(found: TensorClass) -> TensorClass:
            axes, reach = found.axes.replace("a", "r"), found.reach * found.long
            return replace(found, axes=axes, alignment=max(found.alignment, alignment), reach=reach)

        return {t.name: (found := classes[t.name]) and t.cap(regular(found)) for t in self._tensors}

    def _class_of(self, tensor: Parameter, value: object) -> TensorClass | None:
        if value is None:
            return None
        if not isinstance(value, Array):
            problem = f"expected an array, not {type(value).__name__}"
        elif tensor.dtype and tensor.dtype.numpy != value.dtype:
            problem = f"expected an array of {tensor.dtype.numpy}, not {value.dtype}"
        elif tensor.rank not in (None, len(value.shape)):
            problem = f"expected {tensor.rank} axes, not the shape {value.shape}"
        else:
            return tensor.cap(class_of(value)[0])
        raise LaunchError(f"argument {tensor.name} of {self.name}: {problem}", self.kernel.location)


def _annotated_class(tensor: Parameter) -> TensorClass | None:
    if tensor.dtype is None or tensor.rank is None or tensor.default is None:
        return None
    return tensor.cap(TensorClass.common(tensor.dtype.numpy, tensor.rank))


def _grid_takes_numbers(kernel: "Kernel") -> bool:
    scalars = {parameter.name for parameter in kernel.arguments if parameter.kind == "scalar"}
    taken = inspect.signature(kernel.grid).parameters.values() if callable(kernel.grid) else ()
    return any(each.name in scalars or each.kind is each.VAR_KEYWORD for each in taken)
