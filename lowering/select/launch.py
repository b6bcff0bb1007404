"""Where a thread stands in its launch."""

from math import prod

from wavec.errors import CompileError
from wavec.lowering.select import dwords, sums
from wavec.lowering.select.builder import ONES, Dword, S, V
from wavec.lowering.select.kernel_ir import OpNode
from wavec.lowering.select.selector import Selected, Selector, lowers
from wavec.lowering.select.sums import Sum
from wavec.machine.ir import Input
from wavec.targets import WAVE_SIZE

AXES = "xyz"


def define_inputs(b: Selector) -> None:
    sizes, inputs = b.function.block_size, b.function.inputs
    inputs[Input.KERNARG] = b.fresh(S, 2)
    for axis, size in zip(AXES, sizes, strict=True):
        (workgroup,) = inputs[Input(f"workgroup_{axis}")] = b.fresh(S)
        b.builtins[f"block_id.{axis}"] = dwords.bounded(workgroup, ONES // size)  # HIP's limit on a grid
    (packed,) = inputs[Input.WORKITEM] = b.fresh(V)
    for index, (axis, size) in enumerate(zip(AXES, sizes, strict=True)):
        is_whole = size == prod(sizes) == sizes[0]
        thread = 0 if size == 1 else packed if is_whole else dwords.field(b, packed, 10 * index, 10)
        if not isinstance(thread, int):
            thread.uniform = prod(sizes[:index]) % WAVE_SIZE == 0
            if index == 0 and size % WAVE_SIZE == 0:
                b.wave_ordered = thread
            thread = dwords.bounded(thread, size - 1)
        b.builtins[f"thread_id.{axis}"] = thread


def _flat_thread(b: Selector) -> Dword:
    flat, sizes = sums.ZERO, b.function.block_size
    for index, axis in enumerate(AXES):
        flat = sums.add(b, flat, sums.scale(_builtin(b, f"thread_id.{axis}"), prod(sizes[:index]), 32), 32)
    return sums.dword(b, flat)


def lane(b: Selector) -> Dword:
    whole_waves = b.function.block_size[0] % WAVE_SIZE == 0
    return dwords.and_(b, b.builtins["thread_id.x"] if whole_waves else _flat_thread(b), WAVE_SIZE - 1)


def _builtin(b: Selector, name: str) -> Sum:
    return sums.of_dword(b, b.builtins[name])


@lowers("gpu.thread_id", "gpu.block_id", "gpu.grid_dim")
def _identifier(b: Selector, node: OpNode) -> Selected:
    name = f"{node.name.removeprefix('gpu.')}.{node.keyword('dimension')}"
    word, bound = b.builtins[name], node.number("upper_bound")
    size = b.function.block_size[AXES.index(name[-1])]
    if node.name == "gpu.thread_id" and 0 < bound < size:
        raise CompileError(f"its upper_bound is {bound}, but the block has {size} threads on {name[-1]}")
    if bound and not isinstance(word, int):
        dwords.bounded(word, bound - (node.name != "gpu.grid_dim"))
    return [_builtin(b, name)]


@lowers("gpu.block_dim")
def _block_size(b: Selector, node: OpNode) -> Selected:
    return [b.function.block_size[AXES.index(node.keyword("dimension"))]]


@lowers("gpu.global_id")
def _global_thread(b: Selector, node: OpNode) -> Selected:
    axis = node.keyword("dimension")
    first = sums.scale(_builtin(b, f"block_id.{axis}"), b.function.block_size[AXES.index(axis)], 64)
    return [sums.add(b, first, _builtin(b, f"thread_id.{axis}"), 64)]


@lowers("gpu.lane_id")
def _lane(b: Selector, node: OpNode) -> Selected:
    return [sums.of_dword(b, lane(b))]


@lowers("gpu.subgroup_id")
def _wave(b: Selector, node: OpNode) -> Selected:
    wave = dwords.shift_right(b, _flat_thread(b), 6)
    return [sums.of_dword(b, wave if isinstance(wave, int) else b.sgpr(wave))]


@lowers("gpu.subgroup_size")
def _wave_size(b: Selector, node: OpNode) -> Selected:
    return [WAVE_SIZE]


@lowers("gpu.num_subgroups")
def _waves(b: Selector, node: OpNode) -> Selected:
    return [-(-prod(b.function.block_size) // WAVE_SIZE)]
