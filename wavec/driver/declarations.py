"""Runs the Python that users write around a kernel, such as `inputs=` and `grid=`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wavec.errors import CompileError, users_code

if TYPE_CHECKING:
    from wavec.lang.kernel import Kernel


def evaluate(kernel: "Kernel", declaration: Any, values: Mapping[str, Any]) -> Any:
    with users_code(kernel.location):
        return kernel.call(declaration, values)


def problem_sizes(kernel: "Kernel", given: Mapping[str, Any], large: bool) -> dict[str, Any]:
    return {name: given.get(name, defaults[large]) for name, defaults in kernel.sizes.items()}


def declared_inputs(kernel: "Kernel", values: Mapping[str, Any]) -> Mapping[str, Any]:
    return _by_argument(kernel, "inputs", evaluate(kernel, kernel.inputs, values))


def declared_results(kernel: "Kernel", values: Mapping[str, Any]) -> Mapping[str, Any]:
    return _by_argument(kernel, "reference", evaluate(kernel, kernel.reference, values))


def _by_argument(kernel: "Kernel", declaration: str, result: object) -> Mapping[str, Any]:
    names = [parameter.name for parameter in kernel.arguments]
    if not (isinstance(result, Mapping) and result and set(result) <= set(names)):
        found = f"the keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
        raise CompileError(
            f"{declaration}= must give a dict with keys among {names}, not {found}", kernel.location
        )
    return result
