"""A launch of a user's kernel as a torch op, `torch.ops.wavec.launch`, which can be compiled and exported."""

import base64
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

import wavec
from wavec.runtime.arrays import Array, torch_type_name
from wavec.runtime.handles import program_of
from wavec.runtime.torch_internals import example_size, is_fake, view_root

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_SCHEMA = (
    "(Tensor(a!)[] written, Tensor[] read, Scalar[] numbers, str kinds, str program, "
    "SymInt[] grid, SymInt[] block, SymInt lds_bytes) -> ()"
)


def _run(
    written: list[Tensor],
    read: list[Tensor],
    numbers: list[Any],
    kinds: str,
    program: str,
    grid: list[int],
    block: list[int],
    lds_bytes: int,
) -> None:
    """`kinds` says which list each argument comes from: `w`, `r` or `n`, or `-` for None."""
    sources = {"w": iter(written), "r": iter(read), "n": iter(numbers), "-": iter(())}
    _program(program).launch(
        *[next(sources[kind], None) for kind in kinds],
        grid=tuple(grid) or None,
        block=tuple(block) or None,
        lds_bytes=lds_bytes,
    )


_launch = torch.library.custom_op("wavec::launch", _run, mutates_args=("written",), schema=_SCHEMA)


def is_traced(*args: Any) -> bool:
    """Whether a launch on these arguments belongs in a graph that is being traced."""
    args = tuple(each for arg in args for each in (arg if isinstance(arg, list | tuple) else [arg]))
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if not tensors or not all(arg is None or isinstance(arg, (Tensor, *_NUMBERS)) for arg in args):
        return False
    return torch.compiler.is_dynamo_compiling() or any(map(is_fake, tensors))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def launch(
    handle: str, args: Sequence[Any], named: dict[str, Any], grid: Any, block: Any, lds_bytes: int
) -> None:
    """Dynamo leaves this to the next tracer, which runs it on fake tensors. That compiles the kernel."""
    program, values = program_of(handle).resolved(args, named)
    handle, arguments = program._handle, dict(zip(program.parameters, values, strict=True))
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    if not is_traced(*tensors.values()):  # a back end that runs Dynamo's graph as it is
        program.launch(*arguments.values(), grid=grid, block=block, lds_bytes=lds_bytes)
        return
    examples = {
        name: _example(tensor, index << 44) for index, (name, tensor) in enumerate(tensors.items(), 1)
    }
    binary = program.binary_for(arguments | examples)
    constant = {parameter.name for parameter in binary.parameters if parameter.slot.is_const}
    # A tensor that is read must show the writes through any other view of its memory.
    changed = {id(view_root(tensor)) for name, tensor in tensors.items() if name not in constant}
    kinds = {name: "-" if value is None else "n" for name, value in arguments.items()}
    kinds |= {name: "w" if id(view_root(tensor)) in changed else "r" for name, tensor in tensors.items()}
    if torch.compiler.is_exporting():  # for another process, which has neither the program nor its source
        handle = f"{binary.kernel.name}={base64.b64encode(binary.hsaco).decode()}"
        grid = program.declared_grid(arguments) if grid is None else grid
    # Autograd does not see a launch, compiled or not.
    arguments |= {name: tensor.detach() for name, tensor in tensors.items() if tensor.requires_grad}
    lists = [[value for name, value in arguments.items() if kinds[name] == kind] for kind in "wrn"]
    _launch(*lists, "".join(kinds.values()), handle, _sizes(grid), _sizes(block), lds_bytes)


@cache
def _program(text: str) -> Any:
    kernel, is_embedded, code = text.partition("=")
    return wavec.load(base64.b64decode(code), kernel) if is_embedded else program_of(text)


def _example(tensor: Tensor, address: int) -> Array:
    size = tensor.element_size()
    return Array(
        address + example_size(tensor.storage_offset()) * size,
        torch_type_name(tensor.dtype),
        tuple(map(example_size, tensor.shape)),
        tuple(example_size(stride) * size for stride in tensor.stride()),
    )


def _sizes(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, Sequence) else [given]
