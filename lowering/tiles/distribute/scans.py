"""Lowers scans and folds within a wave.

The digits of the axis form levels, lowest first: runs of elements in one thread, and runs of lanes. Each
level is scanned, the levels above scan its totals, and what they carry in is combined from the left.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from wavec.dialect import axis_ops, types
from wavec.dialect.build import create
from wavec.dialect.layout import LANE_BITS, Coordinate, Layout, digits, layout_of, lowest_bit, with_axis
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import lanes
from wavec.lowering.tiles.distribute.fragments import of_elements
from wavec.lowering.tiles.distribute.lanes import ROW, Move
from wavec.lowering.tiles.distribute.thread import Thread, lower
from wavec.targets import WAVE_SIZE

_Item = Sequence[ir.Value]  # an element of each tile
_Level = int | range  # so many of a thread's own elements, or these bits of the lane's number


class _Prefix(NamedTuple):
    """What precedes an element. There is no identity to stand in where nothing does."""

    item: _Item
    exists: ir.Value


def _levels(layout: Layout, axis: int, length: int) -> list[_Level]:
    """Of the first `length` elements along an axis."""
    found: list[_Level] = []
    for digit in (digit for digit in digits(layout.shape, axis) if digit.step < length):
        last = found[-1] if found else None
        if digit not in layout.lanes:
            found[-1 if isinstance(last, int) else len(found) :] = [2 * last if isinstance(last, int) else 2]
        elif isinstance(last, range) and last.stop == layout.lanes.index(digit):
            found[-1] = range(last.start, last.stop + 1)
        else:
            found.append(range(bit := layout.lanes.index(digit), bit + 1))
    return found + [length // lowest_bit(length)] * (length != lowest_bit(length))


def _field(bits: range) -> int:
    return sum(1 << bit for bit in bits)


def _runs(items: list[_Item], length: int) -> list[list[_Item]]:
    return [items[first : first + length] for first in range(0, len(items), length)]


def _chosen(condition: ir.Value, chosen: _Item, otherwise: _Item) -> _Item:
    return [scalars.choose(condition, *pair) for pair in zip(chosen, otherwise, strict=True)]


class _Line:
    """Combines the elements along an axis. In reverse, elements and lanes are both counted from the end."""

    def __init__(self, op: axis_ops.Scan | axis_ops.Fold, thread: Thread) -> None:
        self.op, self.thread, self.layout = op, thread, layout_of(op.tiles[0])
        self.direction = -1 if op.reverse else 1
        self.lane = scalars.exclusive_or(thread.id, (WAVE_SIZE - 1) * op.reverse)

    def starts(self) -> list[Coordinate]:
        """The first coordinate of each line of which thread 0 holds a part."""
        return self.layout.resized(with_axis(self.layout.shape, self.op.axis, 1)).with_vector([]).chunks

    def items(self, tiles: Sequence[ir.Value], start: Coordinate, positions: Iterable[int]) -> list[_Item]:
        fragments = [self.thread.fragments[tile] for tile in tiles]
        return [[each.at(with_axis(start, self.op.axis, at)) for each in fragments] for at in positions]

    def parts(self, length: int) -> Iterator[tuple[int, list[int]]]:
        """The number and positions of each part of this length of which thread 0 holds any."""
        positions = self.layout.positions(self.op.axis)[:: self.direction]
        return ((number, list(own)) for number, own in itertools.groupby(positions, lambda at: at // length))

    def bind(self, found: dict[Coordinate, _Item]) -> None:
        for number, result in enumerate(self.op.op.results):
            elements = {at: item[number] for at, item in found.items()}
            self.thread.fragments[result] = of_elements(layout_of(result), elements.__getitem__)

    def combine(self, earlier: _Item, later: _Item) -> _Item:
        callee = {"callee": ir.FlatSymbolRefAttr.get(self.op.combine)}
        operands, kinds = [*earlier, *later, *self.op.captured], [each.type for each in later]
        return list(create("func.call", operands, kinds, callee).results)

    def after(self, prefix: _Prefix | None, item: _Item) -> _Item:
        return item if prefix is None else _chosen(prefix.exists, self.combine(prefix.item, item), item)

    def fold(self, items: list[_Item], levels: Sequence[_Level]) -> _Item:
        """Every lane ends with the same bits."""
        for level in levels:
            if isinstance(level, int):
                items = [functools.reduce(self.combine, run) for run in _runs(items, level)]
                continue
            for bit in level:
                is_later = self._any_of(1 << bit)
                pairs = [(own, [lanes.exchanged(each, 1 << bit) for each in own]) for own in items]
                items = [self.combine(_chosen(is_later, b, a), _chosen(is_later, a, b)) for a, b in pairs]
        return items[0]

    def scan(self, items: list[_Item], levels: Sequence[_Level], carry: _Prefix | None) -> list[_Item]:
        if not levels:
            return [self.after(carry, items[0])]
        level, *above = levels
        if isinstance(level, range):
            scanned, carries = self._scan_lanes(items, level, above, carry)
            return list(map(self.after, carries, scanned))
        return [item for _, run in self._scan_runs(items, level, above, carry) for item in run]

    def _prefixes(
        self, items: list[_Item], levels: Sequence[_Level], carry: _Prefix | None
    ) -> list[_Prefix | None]:
        """The exclusive scan."""
        if not levels:
            return [carry]
        level, *above = levels
        found: list[_Prefix | None] = []
        if isinstance(level, int):
            for before, run in self._scan_runs(items, level, above, carry):
                found += [before, *(_Prefix(item, scalars.materialize(1, 1)) for item in run[:-1])]
            return found
        follows, shift = self._any_of(_field(level)), self._from_previous(level)
        for item, before in zip(*self._scan_lanes(items, level, above, carry), strict=True):
            own = _Prefix(list(map(shift, item)), follows)
            if before is not None:
                both = _chosen(follows, self.after(before, own.item), before.item)
                own = _Prefix(both, scalars.binary("ori", follows, before.exists))
            found.append(own)
        return found

    def _scan_runs(
        self, items: list[_Item], length: int, above: Sequence[_Level], carry: _Prefix | None
    ) -> Iterator[tuple[_Prefix | None, list[_Item]]]:
        """What precedes each run of a thread's elements, and its inclusive scan."""
        runs = _runs(items, length)
        totals = [functools.reduce(self.combine, run) for run in runs] if above else []
        for before, (first, *rest) in zip(self._prefixes(totals, above, carry), runs, strict=True):
            yield before, list(itertools.accumulate(rest, self.combine, initial=self.after(before, first)))

    def _scan_lanes(
        self, items: list[_Item], bits: range, above: Sequence[_Level], carry: _Prefix | None
    ) -> tuple[list[_Item], list[_Prefix | None]]:
        """The inclusive scan within each run of lanes, and what precedes the run."""
        for bit in bits:
            exists, move = self._step(bits, bit)
            items = [self.after(_Prefix(list(map(move, item)), exists), item) for item in items]
        whole = _field(bits) == WAVE_SIZE - 1
        last = self._from(_field(bits) if whole else scalars.binary("ori", self.lane, _field(bits)))
        return items, self._prefixes([list(map(last, item)) for item in items if above], above, carry)

    def _step(self, bits: range, bit: int) -> tuple[ir.Value, Move]:
        """The lanes that take part in one step, and where they find the earlier value.

        Within a row it is Hillis and Steele's scan, and across rows Sklansky's.
        """
        distance = 1 << bit
        if distance < ROW:
            return self._any_of(_field(bits) & ROW - distance), self._along_row(distance)
        if bit == bits.start:
            move = functools.partial(lanes.exchanged, bits=distance)
        elif bits.start == 0 and not self.op.reverse:
            move = functools.partial(lanes.by_dpp, control=f"row_bcast_{distance - 1}")
        else:
            lower = scalars.binary("andi", self.lane, ~distance)
            return self._any_of(distance), self._from(
                scalars.binary("ori", lower, _field(range(bits.start, bit)))
            )
        return self._any_of(distance), move

    def _from_previous(self, bits: range) -> Move:
        if 1 << bits.stop <= ROW:
            return self._along_row(1 << bits.start)
        if bits.start == 0:
            return functools.partial(lanes.by_dpp, control="wave_shl" if self.op.reverse else "wave_shr")
        return self._from(scalars.add(self.lane, -1 << bits.start))

    def _along_row(self, distance: int) -> Move:
        control = "row_shl" if self.op.reverse else "row_shr"
        return functools.partial(lanes.by_dpp, control=control, distance=distance)

    def _from(self, lane: scalars.Number) -> Move:
        flipped = (WAVE_SIZE - 1) * self.op.reverse
        if isinstance(lane, int):
            return functools.partial(lanes.from_lane, lane=lane ^ flipped)
        source = scalars.binary("andi", scalars.exclusive_or(lane, flipped), WAVE_SIZE - 1)
        return functools.partial(lanes.from_lane, lane=source)

    def _any_of(self, bits: int) -> ir.Value:
        return scalars.compare("ne", scalars.binary("andi", self.lane, bits), 0)

    def carries(self, totals: list[_Item], length: int) -> Callable[[int], _Prefix]:
        """For one of thread 0's parts, what precedes the part that this wave holds in its place."""
        steps = [d.step // length if d and d.axis == self.op.axis else 0 for d in self.layout.waves]
        own = self.thread.wave_weighted([0] * LANE_BITS + steps)
        order = range(len(totals))[:: self.direction]
        running = itertools.accumulate((totals[number] for number in order[:-1]), self.combine)
        before = dict(zip(order[1:], running, strict=True))

        def carry(part: int) -> _Prefix:
            first, *others = (number for number in before if number & ~sum(steps) == part)
            item = before[first]
            for number in others:
                item = _chosen(scalars.compare("eq", own, number - part), before[number], item)
            return _Prefix(item, scalars.compare("ne", own, order[0] - part))

        return carry


@lower.register
def _scan(op: axis_ops.Scan, thread: Thread) -> None:
    line, axis = _Line(op, thread), op.axis
    count = types.shape_of(op.totals[0])[axis] if op.totals else 1
    length = line.layout.shape[axis] // count
    levels, found = _levels(line.layout, axis, length), dict[Coordinate, _Item]()
    for start in line.starts():
        carry = line.carries(line.items(op.totals, start, range(count)), length) if op.totals else None
        for part, positions in line.parts(length):
            scanned = line.scan(
                line.items(op.tiles, start, positions), levels, carry(part) if carry else None
            )
            found |= {with_axis(start, axis, at): item for at, item in zip(positions, scanned, strict=True)}
    line.bind(found)


@lower.register
def _fold(op: axis_ops.Fold, thread: Thread) -> None:
    line = _Line(op, thread)
    length = line.layout.shape[op.axis] // op.parts
    levels = _levels(line.layout, op.axis, length)
    line.bind(
        {
            with_axis(start, op.axis, part): line.fold(line.items(op.tiles, start, positions), levels)
            for start in line.starts()
            for part, positions in line.parts(length)
        }
    )
