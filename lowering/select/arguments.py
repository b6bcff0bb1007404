"""A kernel's arguments and its LDS: where each lies, and the loads that fetch the arguments."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from wavec.errors import CompileError
from wavec.lowering.select import dwords, elements, launch, memrefs, sums
from wavec.lowering.select.builder import SIGN, Dword, S
from wavec.lowering.select.kernel_ir import OpNode, Var, blame, text_of
from wavec.lowering.select.selector import Memref, Packed, Selected, Selector, lowers
from wavec.lowering.select.sums import Sum
from wavec.lowering.select.types import MemrefType
from wavec.machine.ir import Access, Argument, Input, Operand
from wavec.signature import reached_through

_LDS_ALIGNMENT = 16
_MAX_ARGUMENT_BYTES = 4096  # HIP's limit


def _declared_bytes(b: Selector) -> int:
    rows = b.function.arguments
    return rows[-1].offset + rows[-1].size if rows else 0


def _declare(b: Selector, name: str, kind: str, size: int, type_name: str = "", alignment: int = 0) -> None:
    offset = _round_up(_declared_bytes(b), alignment or min(1 << (size - 1).bit_length(), 16))
    b.function.arguments.append(Argument(name, kind, offset, size, type_name))


def _load_all(b: Selector) -> dict[str, list[Dword]]:
    """The dwords of each argument. Loads that turn out not to be needed are removed later."""
    if (total := _declared_bytes(b)) > _MAX_ARGUMENT_BYTES:
        raise CompileError(f"the arguments take {total} bytes, and a launch can pass {_MAX_ARGUMENT_BYTES}")
    count = -(-total // 4)
    words: list[Dword] = []
    while len(words) < count:
        words += _load(b, 4 * len(words), next(size for size in (4, 2, 1) if size <= count - len(words)))
    return {row.name: dwords.of_bytes(b, words, row.offset, row.size) for row in b.function.arguments}


def _load(b: Selector, offset: Operand, count: int) -> list[Dword]:
    words, name = b.fresh(S, count), "s_load_dword" + f"x{count}" * (count > 1)
    b.emit(name, [words], [b.function.inputs[Input.KERNARG], offset]).access = Access(readonly=True)
    return list(words)


def _round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def _dynamic_axes(name: str, kind: MemrefType) -> Iterator[tuple[str, int]]:
    yield from ((f"{name}.shape{axis}", 4) for axis, size in enumerate(kind.sizes) if size is None)
    yield from (
        (f"{name}.element_stride{axis}", 8) for axis, stride in enumerate(kind.strides) if stride is None
    )


def load_arguments(b: Selector) -> list[Selected]:
    kernel = b.kernel_ir.kernel
    variables = kernel.regions[0].arguments[: len(kernel.attribute("function_type").value.inputs)]
    listed = kernel.attribute("arg_attrs")
    attributes: list[Any] = [{}] * len(variables) if listed is None else list(listed)
    names = [text_of(given, "wavec.name") or f"arg{index}" for index, given in enumerate(attributes)]
    for name, var, given in zip(names, variables, attributes, strict=True):
        kind = var.any_type
        if not isinstance(kind, MemrefType):
            _declare(b, name, "by_value", -(-kind.bits // 8), text_of(given, "wavec.type") or str(kind))
            continue
        if kind.space != "global":
            raise CompileError(
                f"the argument {kind.text} is not in global memory, which is all that a launch can pass: "
                "make it with memref.alloc or amdgpu.fat_raw_buffer_cast in the kernel"
            )
        _declare(b, name, "global_buffer", 8, text_of(given, "wavec.type") or kind.text)
        b.function.arguments[-1] = b.function.arguments[-1]._replace(is_restrict="llvm.noalias" in given)
        for part, size in _dynamic_axes(name, kind):
            _declare(b, part, "by_value", size, f"i{8 * size}")
    for axis in launch.AXES if "gpu.grid_dim" in b.kernel_ir.nodes_named else "":
        _declare(b, f"grid_dim.{axis}", f"hidden_block_count_{axis}", 4, alignment=8 if axis == "x" else 4)
    if len({row.name for row in b.function.arguments}) < len(b.function.arguments):
        raise CompileError("two arguments have the same name")
    loaded = _load_all(b)
    b.builtins |= {name: words[0] for name, words in loaded.items() if name.startswith("grid_dim.")}
    return [
        _memref(b, name, var.any_type, given, loaded)
        if isinstance(var.any_type, MemrefType)
        else _scalar(name, var, loaded)
        for name, var, given in zip(names, variables, attributes, strict=True)
    ]


def _scalar(name: str, var: Var, loaded: dict[str, list[Dword]]) -> Selected:
    words = loaded[name]
    if ".shape" in name and var.type.name == "i32" and not isinstance(words[0], int):
        dwords.bounded(words[0], SIGN - 1)  # a launch fills it in from an array
    return Packed(words)


def _memref(b: Selector, name: str, kind: MemrefType, given: Any, loaded: dict[str, list[Dword]]) -> Memref:
    def number(part: str, known: int | None) -> Sum:
        if known is not None:
            return sums.constant(known)
        words = loaded[name + part]
        if len(words) == 2:
            return elements.as_sum(b, (words[0], words[1]), 64)
        assert not isinstance(words[0], int)
        return sums.of_dword(b, dwords.bounded(words[0], SIGN - 1))

    sizes = [number(f".shape{axis}", size) for axis, size in enumerate(kind.sizes)]
    strides = [number(f".element_stride{axis}", stride) for axis, stride in enumerate(kind.strides)]
    alone = "llvm.noalias" in given
    access = Access(buffer=name if alone else "", readonly=alone and "llvm.readonly" in given)
    return Memref(kind, number("", None), sums.constant(kind.offset or 0), sizes, strides, (), access, name)


@lowers("wavec.listed")
def _listed(b: Selector, node: OpNode) -> Selected:
    """Loads the argument `list[number]part`. The operands are `list[0]part` and the number."""
    rows = {row.name: row for row in b.function.arguments}
    first, second = (rows.get(f"{node.text('list')}[{number}]{node.text('part')}") for number in (0, 1))
    if first is None:
        raise CompileError(f"the kernel has no list {node.text('list')!r}")
    step = (second or first).offset - first.offset
    offset = sums.dword(b, sums.scale(b.sum(node.operands[1]), step, 32).plus(first.offset))
    place = offset if isinstance(offset, int) else b.sgprs([offset])
    return _scalar(first.name, node.result, {first.name: _load(b, place, first.size // 4)})


@lowers("wavec.binding")
def _binding(b: Selector, node: OpNode) -> Selected:
    """A dense view at an offset in bytes. An offset in the result's type restates that one."""
    pointer, distance, *sizes = node.operands
    whole, kind = b.memref(pointer), node.result.memref_type
    if kind.space != "global":
        raise CompileError(f"the binding {kind.text} is not in global memory")
    start = sums.add(b, whole.base, b.sum(distance), 64)
    start = start.plus(-(kind.offset or 0) * kind.element.stored_bits // 8)
    view = memrefs.dense(b, replace(kind, row_major=kind.row_major or None in kind.strides), start, sizes)
    return replace(view, access=whole.access, argument=whole.argument)


@lowers("util.assume.int", "llvm.intr.assume", "memref.distinct_objects")
def _assumption(b: Selector, node: OpNode) -> None:
    b.bind(node.results, [b.values[operand] for operand in node.operands[: len(node.results)]])


def mark_constant_arguments(b: Selector) -> None:
    rows = b.function.arguments
    for index, row in enumerate(rows):
        if row.kind == "global_buffer" and b.written.isdisjoint({reached_through(row.name), ""}):
            rows[index] = row._replace(is_const=True)


def allocate_lds(b: Selector, attributions: list[Var]) -> list[Selected]:
    """Places every LDS array, one after another, and returns those of the kernel's own signature."""
    kernel_ir, function = b.kernel_ir, b.function
    owners: list[tuple[object, Var, OpNode]] = [(var, var, kernel_ir.kernel) for var in attributions]
    for name in ("memref.alloc", "memref.alloca", "memref.get_global"):
        owners += [(node.text("name") or node, node.result, node) for node in kernel_ir.nodes_named[name]]
    placed: dict[object, Memref] = {}
    for key, var, node in owners:
        try:
            placed[key] = placed.get(key) or _allocate(
                b, var.memref_type, f"lds{len(placed)}", node.number("alignment")
            )
        except CompileError as error:
            raise blame(error, node.name, node.location) from None
        b.values[var] = placed[key]
    for node in kernel_ir.nodes_named["gpu.dynamic_shared_memory"]:
        function.lds_bytes = _round_up(function.lds_bytes, _LDS_ALIGNMENT)
        rest = sums.constant(function.target.lds_bytes - function.lds_bytes)
        base, kind = sums.constant(function.lds_bytes), node.result.memref_type
        b.values[node.result] = Memref(
            kind, base, sums.ZERO, [rest], [sums.constant(1)], access=Access(lds="dynamic")
        )
    return [b.values[var] for var in attributions]


def _allocate(b: Selector, kind: MemrefType, name: str, alignment: int) -> Memref:
    function, target = b.function, b.function.target
    if kind.space != "lds" or kind.span is None:
        raise CompileError(f"a kernel can allocate only workgroup memory of a fixed size, not {kind.text}")
    start = _round_up(function.lds_bytes, max(alignment, _LDS_ALIGNMENT))
    function.lds_bytes = start + (kind.offset or 0) * kind.element.stored_bits // 8 + kind.span
    if function.lds_bytes > target.lds_bytes:
        raise CompileError(
            f"the kernel needs {function.lds_bytes} bytes of LDS, and {target.name} has {target.lds_bytes}"
        )
    return replace(memrefs.dense(b, kind, sums.constant(start)), access=Access(lds=name))
