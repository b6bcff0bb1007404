"""Instruction selection: from per-thread upstream MLIR to machine IR."""

from math import prod

from wavec.dialect.build import ancestors
from wavec.dialect.mlir import ir
from wavec.errors import CompileError

# Importing a module registers its lowerings.
from wavec.lowering.select import (  # noqa: F401
    arguments,
    atomics,
    control,
    conversions,
    functions,
    lanes,
    launch,
    matrix,
    ordering,
)
from wavec.lowering.select.kernel_ir import KernelIR, OpNode, blame, text_of
from wavec.lowering.select.selector import Selector
from wavec.lowering.select.uniformity import mark_divergent
from wavec.machine.ir import Function
from wavec.machine.targets import Target
from wavec.usage import CompileUsageError, UnknownBlockSize

GIVEN_BLOCK = "wavec.block"  # on the module: the size that the caller gave
_BLOCK_ATTRIBUTES = ("known_block_size", "gpu.known_block_size", "rocdl.reqd_work_group_size")
_MAX_BLOCK_THREADS = 1024


def select_instructions(kernel: ir.Operation, target: Target) -> Function:
    kernel_ir = KernelIR(kernel.operation)
    mark_divergent(kernel_ir)
    node = kernel_ir.kernel
    try:
        b = Selector(_declare(node, _block_size(node), target), kernel_ir)
        launch.define_inputs(b)
        values = arguments.load_arguments(b)
        values += arguments.allocate_lds(b, node.regions[0].arguments[len(values) :])
        b.lower(node.regions[0], values)
    except CompileError as error:
        raise blame(error, node.name, node.location) from None
    b.branch("s_endpgm")
    arguments.mark_constant_arguments(b)
    function = b.function
    vars(b).clear()  # its values refer back to it, and the collector would take longer over those cycles
    return function


def _block_size(kernel: OpNode) -> tuple[int, int, int]:
    *_, module = ancestors(kernel.op)
    given = [int(size) for size in text_of(module.attributes, GIVEN_BLOCK).split()]
    stated = [
        list(size)
        for name in _BLOCK_ATTRIBUTES
        if isinstance(size := kernel.attribute(name), ir.DenseI32ArrayAttr)
    ]
    if not (stated or given):
        raise UnknownBlockSize(
            "the file gives no block size: add known_block_size to the kernel, "
            "or give --block X,Y,Z (in Python, block= to wavec.compile or to the launch)"
        )
    size = stated[0] if stated else given
    if given not in ([], size):
        raise CompileUsageError(f"the file fixes the block at {tuple(size)}, so it cannot be {tuple(given)}")
    if len(size) != 3 or min(size) < 1 or prod(size) > _MAX_BLOCK_THREADS:
        raise CompileError(
            f"a block has from 1 to {_MAX_BLOCK_THREADS} threads, not {' × '.join(map(str, size))}"
        )
    return size[0], size[1], size[2]


def _declare(kernel: OpNode, block_size: tuple[int, int, int], target: Target) -> Function:
    return Function(
        kernel.text("sym_name"),
        target,
        block_size,
        waves_per_simd=kernel.number("wavec.waves_per_simd", 0),
        no_spills=kernel.attribute("wavec.no_spills") is not None,
        location=kernel.location,
    )
