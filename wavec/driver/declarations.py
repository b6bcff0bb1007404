"""The problem that a kernel declares: its `sizes=`, `inputs=` and `reference=`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wavec.errors import CompileError

if TYPE_CHECKING:
    from wavec.lang.kernel import Kernel


def problem_sizes(kernel: "Kernel", given: Mapping[str, Any], large: bool) -> dict[str, Any]:
    return {name: given.get(name, defaults[large]) for name, defaults in kernel.sizes.items()}


def declared_inputs(kernel: "Kernel", values: Mapping[str, Any]) -> Mapping[str, Any]:
    return _by_argument(kernel, "inputs", values)


def declared_results(kernel: "Kernel", values: Mapping[str, Any]) -> Mapping[str, Any]:
    return _by_argument(kernel, "reference", values)


def _by_argument(kernel: "Kernel", declaration: str, values: Mapping[str, Any]) -> Mapping[str, Any]:
    result = kernel.call(getattr(kernel, declaration), values)
    names = [parameter.name for parameter in kernel.arguments]
    if not (isinstance(result, Mapping) and result and set(result) <= set(names)):
        found = f"the keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
        raise CompileError(
            f"{declaration}= must give a dict with keys among {names}, not {found}", kernel.location
        )
    return result
