"""Groups: values whose registers lie at fixed distances from each other."""

from wavec.machine.ir import Bank, Value
from wavec.regalloc.liveness import Interval

_MAX_WIDTH = 32  # the widest tuple; a chain of overlapping tuples must not outgrow it


class Group:
    """`rows` says when each of the group's registers is taken, by its offset.

    Offset `phase` must fall on a multiple of `alignment`.
    """

    __slots__ = ("alignment", "bank", "members", "phase", "rows")

    def __init__(self, bank: Bank, alignment: int) -> None:
        self.bank = bank
        self.alignment = alignment
        self.phase = 0
        self.rows: dict[int, list[Interval]] = {}
        self.members: list[Value] = []

    def is_free(self, offset: int, start: int, end: int) -> bool:
        return not any(low < end and start < high for low, high in self.rows.get(offset, ()))

    def take(self, offset: int, interval: Interval) -> None:
        self.rows[offset] = sorted([*self.rows.get(offset, ()), interval])


def _union(first: list[Interval], second: list[Interval]) -> list[Interval] | None:
    """Both lists as one, or None if they overlap."""
    if first[0] > second[0]:
        first, second = second, first
    start, end = first[-1]
    if end < second[0][0]:
        return first + second
    if end == second[0][0]:
        return [*first[:-1], (start, second[0][1]), *second[1:]]
    union: list[Interval] = []
    reach = -1
    for start, end in sorted(first + second):
        if start < reach:
            return None
        union.append((union.pop()[0] if start == reach else start, end))
        reach = end
    return union


class Groups:
    """A partition of values into groups, which only ever merge."""

    def __init__(self, intervals: dict[Value, list[Interval]]) -> None:
        self.intervals = intervals
        self.places: dict[Value, tuple[Group, int]] = {}

    def add(self, group: Group, offset: int, value: Value) -> None:
        group.members.append(value)
        group.rows[offset] = self.intervals[value]
        self.places[value] = (group, offset)

    def place(self, value: Value) -> tuple[Group, int]:
        if value not in self.places:
            self.add(Group(value.bank, 1), 0, value)
        return self.places[value]

    def merge(self, group: Group, other: Group, shift: int) -> tuple[Group, int] | None:
        """Lays `other`'s offset 0 on `group`'s offset `shift`, if nothing clashes.

        Returns the merged group and the offset in it of `group`'s offset 0.
        """
        if group is other:
            return (group, 0) if shift == 0 else None
        if len(group.members) < len(other.members):
            return (other, -shift) if self._absorb(other, group, -shift) else None
        return (group, 0) if self._absorb(group, other, shift) else None

    def _absorb(self, group: Group, other: Group, shift: int) -> bool:
        if (other.phase + shift - group.phase) % min(group.alignment, other.alignment):
            return False
        rows = group.rows.copy()
        for offset, intervals in other.rows.items():
            present = rows.get(offset + shift)
            union = _union(present, intervals) if present else intervals
            if union is None:
                return False
            rows[offset + shift] = union
        if len(rows) > len(group.rows) and max(rows) - min(rows) >= _MAX_WIDTH:
            return False
        group.rows = rows
        if other.alignment > group.alignment:
            group.alignment, group.phase = other.alignment, other.phase + shift
        group.members += other.members
        places = self.places
        for value in other.members:
            places[value] = (group, places[value][1] + shift)
        return True
