"""Which compiler made a kernel, as far as that changes what the checks may demand of it."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavec.runtime.codeobject import Kernel

# No other compiler spells the type of an argument so.
_TENSOR, _MEMREF = re.compile(r"\w+\[.*\]@\d+"), re.compile(r"memref<")


def is_from_dsl(kernel: "Kernel") -> bool:
    """The DSL promises program order among a workgroup's atomics and coherent accesses."""
    return any(_TENSOR.match(slot.type_name) for slot in kernel.arguments)


def is_from_wavec(kernel: "Kernel") -> bool:
    return is_from_dsl(kernel) or any(_MEMREF.match(slot.type_name) for slot in kernel.arguments)
