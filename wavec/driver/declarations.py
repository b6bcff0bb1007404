"""The problem that a kernel declares: its `sizes=`, `inputs=` and `reference=`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wavec.errors import CompileError

if TYPE_CHECKING:
    from wavec.lang.kernel import Kernel


def problem_sizes(kernel: "Kernel", given: Mapping[str, Any], large: bool) -> dict[str, Any]:
    return {name: given.get(name, defaults[large]) for name, defaults in kernel.sizes.items()}


def declared_arrays(kernel: "Kernel", declaration: str, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """What the kernel's "inputs" or "reference" gives, by argument."""
    result = kernel.call(getattr(kernel, declaration), values)
    names = [parameter.name for parameter in kernel.arguments]
    if not (isinstance(result, Mapping) and result and set(result) <= set(names)):
        found = f"the keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
        raise CompileError(
            f"{declaration}= must give a dict with keys among {names}, not {found}", kernel.location
        )
    return result
