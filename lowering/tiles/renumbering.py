"""Renumbers workgroups, so that those that load the same data run on one chiplet and share its L2.

Workgroups can order their accesses only through atomics and coherent accesses. A kernel with neither cannot
learn when or where another workgroup runs: each computes a function of its coordinates and of the memory at
launch, or else the kernel has a data race. So any bijection of the grid gives the same results.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from wavec import orders
from wavec.dialect import ops, types
from wavec.dialect.build import attribute, blocks, replace, users, value, walk
from wavec.dialect.definition import Effect, Op, has_effect
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.facts import Facts, constant_of
from wavec.lowering.tiles.kernel import pointers_of, wave_count
from wavec.lowering.tiles.sharing import AXES, CASTS, Grain, Sharing, axes_of, axis_of
from wavec.machine.budget import SIMDS
from wavec.machine.targets import Target
from wavec.targets import Topology

_CHIPLETS = "wavec.chiplets"  # on a kernel: among how many the GPU deals out its workgroups
_ROWS_ABREAST = 4  # of uneven rows: enough to keep long workgroups ahead of short ones, few enough to share

Order = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]  # from coordinates and sizes, to coordinates


def renumber_workgroups(kernel: ir.Operation, target: Target) -> None:
    body, chiplets = walk(kernel), attribute(kernel, _CHIPLETS, 1)
    if _CHIPLETS in kernel.attributes:
        del kernel.attributes[_CHIPLETS]
    reads = [op for op in body if op.name == "gpu.block_id"]
    if chiplets == 1 or not reads or any(map(_can_tell, body)):
        return
    if any(_picks_its_chiplet(read.result, chiplets) for read in reads if axis_of(read) == 0):
        return
    usual = Topology.of(target.name)
    resident = usual.compute_units // usual.chiplets * (2 if wave_count(kernel) <= SIMDS else 1)
    if chosen := _choose(Sharing(kernel), max(map(axis_of, reads)) + 1, chiplets, resident):
        _apply(kernel, reads, *chosen)


def _can_tell(op: ir.Operation) -> bool:
    if not (has_effect(op, Effect.READS_GLOBAL | Effect.WRITES_GLOBAL) and pointers_of(op)):
        return False
    access = Op.of(op)
    return not isinstance(access, ops.GlobalAccess) or access.coherent


def _picks_its_chiplet(number: ir.Value, chiplets: int) -> bool:
    """Whether a kernel takes its number modulo the chiplets: it then relies on the hardware's order."""
    for user in users(number):
        if user.name in CASTS and _picks_its_chiplet(user.result, chiplets):
            return True
        is_modulo = user.name in ("arith.remui", "arith.remsi", "arith.andi")
        modulus = is_modulo and constant_of(user.operands[1])
        if modulus and (modulus + (user.name == "arith.andi")) % chiplets == 0:
            return True
    return False


def _choose(sharing: Sharing, rank: int, chiplets: int, resident: int) -> tuple[int, Order] | None:
    """How many axes to renumber, and their order. Each chiplet must keep its fair share of the work."""
    even = min(sharing.uneven - {0}, default=rank)  # the axes before this one, but for x, are even
    rows_share_all = sharing.traffic and all(0 not in axes_of(each) for each in sharing.traffic)
    if rows_share_all and sharing.uneven and rank > 1:
        reverses = sharing.grows_along(0)
        if even == 1:
            return rank, partial(_rows_in_turn, chiplets, reverses)
        return even, partial(_rows_in_ranges, chiplets, reverses)
    if 0 in sharing.uneven:
        return None
    shared = {axis: sharing.bytes_shared_along(axis) for axis in range(even)}
    if not any(shared.values()):
        return None
    axes = sorted(shared, key=lambda axis: -shared[axis])
    group = 0
    if even > 1:  # as in a GEMM, each of two axes may share what the other does not
        first, second = (_bytes_only_along(sharing, *pair) for pair in (axes[:2], axes[1::-1]))
        group = 1 << round(math.log2(max(resident * first / second, 1)) / 2) if first and second else 0
    return even, partial(_in_ranges, chiplets, axes, group)


def _bytes_only_along(sharing: Sharing, axis: int, other: int) -> int:
    loads = sharing.traffic.items()
    return sum(size for on, size in loads if axes_of(on, Grain.FINE) & {axis, other} == {other})


def _flat(place: Sequence[Any], sizes: Sequence[Any]) -> Any:
    """The first axis changes fastest, as in the hardware's order."""
    return place[0] + sizes[0] * _flat(place[1:], sizes[1:]) if len(place) > 1 else place[0]


def _coordinates(number: Any, sizes: Sequence[Any]) -> list[Any]:
    return [number % sizes[0], *_coordinates(number // sizes[0], sizes[1:])] if len(sizes) > 1 else [number]


def _in_ranges(
    chiplets: int, axes: Sequence[int], group: int, place: Sequence[Any], sizes: Sequence[Any]
) -> list[Any]:
    """Each chiplet gets one range of the order in which `axes` change, the first fastest."""
    number = orders.by_chiplet(_flat(place, sizes), math.prod(sizes), chiplets, _minimum)
    sizes = [sizes[axis] for axis in axes]
    if group:
        within, *rest = _coordinates(number, [sizes[0] * sizes[1], *sizes[2:]])
        found = [*orders.in_groups(within, sizes[0], sizes[1], group, _minimum), *rest]
    else:
        found = _coordinates(number, sizes)
    return [found[axes.index(axis)] for axis in range(len(axes))]


def _rows_in_ranges(chiplets: int, reverses: bool, place: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
    """Rows along x are uneven, but alike. Each chiplet gets equally many, and what is left stays."""
    number, each = _flat(place, sizes), math.prod(sizes[1:]) // chiplets
    moves = number // chiplets < each * sizes[0]
    turn = _where(moves, number // chiplets, 0)
    row, x = orders.in_groups(turn, _maximum(each, 1), sizes[0], _ROWS_ABREAST, _minimum)
    return _whole_rows(moves, x, number % chiplets * each + row, reverses, place, sizes)


def _rows_in_turn(chiplets: int, reverses: bool, place: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
    """Rows along x differ. The chiplets take them in turn, if they are many or short enough to even out."""
    number, each = _flat(place, sizes), math.prod(sizes[1:]) // chiplets
    x, turn = _coordinates(number // chiplets, [sizes[0], each])
    each = _where((sizes[0] < chiplets + 1) | (each > chiplets - 1), each, 0)
    return _whole_rows(turn < each, x, turn * chiplets + number % chiplets, reverses, place, sizes)


def _whole_rows(
    moves: Any, x: Any, row: Any, reverses: bool, place: Sequence[Any], sizes: Sequence[Any]
) -> list[Any]:
    """`reverses` starts the longest workgroups first, so that the short ones fill the gaps at the end."""
    moved = [x, *_coordinates(row, sizes[1:])]
    x, *rest = (_where(moves, new, old) for new, old in zip(moved, place, strict=True))
    return [sizes[0] - 1 - x if reverses else x, *rest]


def _apply(kernel: ir.Operation, reads: Sequence[ir.Operation], rank: int, order: Order) -> None:
    facts = Facts()
    with ir.InsertionPoint.at_block_begin(blocks(kernel)[0]):
        given, sizes = ([_read(name, axis) for axis in range(rank)] for name in ("block_id", "grid_dim"))
        place = given
        if rank > 1:  # a grid too large for 32 bits is renumbered along x alone
            total: Any = math.prod(_Unsigned(scalars.widen(size.value)) for size in sizes)
            fits = total < 1 << 32
            place = [given[0], *(_where(fits, each, 0) for each in given[1:])]
            sizes = [sizes[0], *(_where(fits, size, 1) for size in sizes[1:])]
        x, *rest = order(place, sizes)
        found = [x, *(_where(fits, new, old) for new, old in zip(rest, given[1:], strict=True))]
        # The limit changes no value, but later analyses rely on it.
        limits = {axis_of(read): facts[read.result].high for read in reads}
        indices = {
            axis: scalars.index(_minimum(found[axis], limits[axis]).value) for axis in limits if axis < rank
        }
    for read in reads:
        if axis_of(read) < rank:
            replace(read, indices[axis_of(read)])


def _read(name: str, axis: int) -> "_Unsigned":
    dimension = scalars.parsed(f"#gpu.dim<{AXES[axis]}>")
    index = value(f"gpu.{name}", [], ir.IndexType.get(), dimension=dimension)
    return _Unsigned(value("arith.index_castui", [index], types.integer(32)))


def _operator(name: str, emit: Callable[..., ir.Value] = scalars.binary) -> Callable[[Any, Any], "_Unsigned"]:
    return lambda left, right: _Unsigned(emit(name, _plain(left), _plain(right)))


@dataclass(eq=False)
class _Unsigned:
    """A scalar with Python's operators, for the formulas of `orders`."""

    value: ir.Value
    __add__, __sub__, __floordiv__, __mod__, __or__ = map(
        _operator, ("addi", "subi", "divui", "remui", "ori")
    )
    __mul__ = __rmul__ = _operator("muli")
    __lt__, __gt__ = _operator("ult", scalars.compare), _operator("ugt", scalars.compare)


def _plain(number: _Unsigned | int) -> scalars.Number:
    return number.value if isinstance(number, _Unsigned) else number


_minimum, _maximum = _operator("minui"), _operator("maxui")


def _where(condition: _Unsigned, chosen: _Unsigned | int, otherwise: _Unsigned | int) -> _Unsigned:
    return _Unsigned(scalars.select(condition.value, _plain(chosen), _plain(otherwise)))
