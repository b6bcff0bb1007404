"""Instruction selection: from per-thread upstream MLIR to machine IR."""

from math import prod

from wavec.dialect.mlir import ir
from wavec.errors import CompileError

# Importing a module registers its lowerings.
from wavec.lowering.select import (  # noqa: F401
    arguments,
    atomics,
    control,
    functions,
    lanes,
    launch,
    matrix,
    ordering,
)
from wavec.lowering.select.kernel_ir import KernelIR, OpNode, blame
from wavec.lowering.select.prepare import THREAD_PASSES, upgrade_syntax
from wavec.lowering.select.selector import Selector
from wavec.lowering.select.uniformity import mark_divergent
from wavec.machine.ir import Function
from wavec.machine.targets import Target
from wavec.options import Options

__all__ = ["THREAD_PASSES", "select_instructions", "upgrade_syntax"]

_MAX_BLOCK_THREADS = 1024


def select_instructions(kernel: ir.Operation, target: Target, options: Options) -> Function:
    kernel_ir = KernelIR(kernel.operation)
    mark_divergent(kernel_ir)
    node = kernel_ir.kernel
    try:
        b = Selector(_declare(node, target), kernel_ir)
        launch.define_inputs(b)
        values = arguments.load_arguments(b)
        values += arguments.allocate_lds(b, node.regions[0].arguments[len(values) :])
        b.lower(node.regions[0], values)
    except CompileError as error:
        raise blame(error, node.name, node.location) from None
    b.branch("s_endpgm")
    arguments.mark_constant_arguments(b)
    return b.function


def _declare(kernel: OpNode, target: Target) -> Function:
    if kernel.attribute("known_block_size") is None:
        raise CompileError("a kernel needs the attribute known_block_size")
    x, y, z = kernel.numbers("known_block_size")
    if min(x, y, z) < 1 or prod((x, y, z)) > _MAX_BLOCK_THREADS:
        raise CompileError(f"a block has from 1 to {_MAX_BLOCK_THREADS} threads, not {x} × {y} × {z}")
    return Function(
        kernel.text("sym_name"),
        target,
        (x, y, z),
        waves_per_simd=kernel.number("wavec.waves_per_simd", 1),
        no_spills=kernel.attribute("wavec.no_spills") is not None,
        location=kernel.location,
    )
