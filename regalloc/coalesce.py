"""Puts values into groups, so that tuples are consecutive and loop values need no copies.

Demands are met in order of importance: results, ties, then each depth of loop from the innermost out.
An operand that cannot have its way is copied. No group ever holds two values in one register at once.
"""

from collections import defaultdict
from typing import NamedTuple

from wavec.machine.ir import SGPR, Block, Edge, Instruction, Registers, Value
from wavec.machine.opcodes import MFMA
from wavec.machine.registers import alignment
from wavec.regalloc.edits import copy, insert_before
from wavec.regalloc.groups import Group, Groups
from wavec.regalloc.liveness import ACCUMULATOR, SLOT, WRITE, Liveness


class _Site(NamedTuple):
    instruction: Instruction
    block: int
    slot: int


def coalesce(liveness: Liveness, hoist: bool) -> Groups:
    """With `hoist`, copies of values that a loop does not change are made before the loop."""
    return _Coalescer(liveness, hoist).run()


class _Coalescer:
    def __init__(self, liveness: Liveness, hoist: bool) -> None:
        self.liveness = liveness
        self.hoist = hoist
        self.groups = Groups(liveness.intervals)
        self.consecutive: set[Registers] = set()
        self.copies: dict[Instruction, list[Instruction]] = defaultdict(list)
        self.copied: dict[tuple[Registers, int], Registers] = {}

    def run(self) -> Groups:
        function, flow = self.liveness.function, self.liveness.flow
        by_depth: dict[int, list[int]] = defaultdict(list)
        sites: list[list[_Site]] = []
        for index, block in enumerate(function.blocks):
            by_depth[flow.depth(index)].append(index)
            sites.append(self._results_and_ties(index, block))
        for _, blocks in sorted(by_depth.items(), reverse=True):
            here = [site for index in blocks for site in sites[index]]
            for site in here:
                for index, operand in enumerate(site.instruction.uses):
                    if type(operand) is tuple and len(operand) > 1 and operand not in self.consecutive:
                        self._gather(site, index, None)
            # Edges that leave a loop run once, so they wait for the depth of their target.
            edges = [(source, index, edge) for index in blocks for source, edge in flow.incoming[index]]
            edges.sort(key=lambda each: (each[0] < each[1], -flow.depth(each[0])))
            entering = [edge for source, index, edge in edges if flow.depth(source) < flow.depth(index)]
            for _, _, edge in edges:
                if edge not in entering:
                    self._share(edge)
            for site in here:
                if site.instruction.opcode.unit is MFMA:
                    self._accumulate(site)
            for edge in entering:
                self._share(edge)
        insert_before(function.blocks, self.copies)
        return self.groups

    def _results_and_ties(self, index: int, block: Block) -> list[_Site]:
        """Returns the instructions that have a tuple among their operands."""
        sites = []
        for position, instruction in enumerate(block.instructions):
            for operand in instruction.defs:
                if type(operand) is tuple and len(operand) > 1:
                    group = Group(operand[0].bank, alignment(operand[0].bank, len(operand)))
                    for offset, value in enumerate(operand):
                        self.groups.add(group, offset, value)
                    self.consecutive.add(operand)
            for result, use in instruction.opcode.ties:
                tied = instruction.defs[result]
                assert type(tied) is tuple
                site = _Site(instruction, index, self.liveness.slot(index, position))
                self._gather(site, use % len(instruction.uses), self.groups.place(tied[0]))
            for operand in instruction.uses:
                if type(operand) is tuple and len(operand) > 1:
                    sites.append(_Site(instruction, index, self.liveness.slot(index, position)))
                    break
        return sites

    def _gather(self, site: _Site, index: int, tied: tuple[Group, int] | None) -> None:
        """Lines up an operand's values, on the result that it is tied to if any, and copies the rest."""
        operand = site.instruction.uses[index]
        assert type(operand) is tuple
        key = (operand, site.block)
        end = site.slot + SLOT if not tied and self._clobbers(site, index) else site.slot + WRITE
        if not tied and key in self.copied and self._prolong(operand, self.copied[key], end):
            self._replace(site.instruction, index, self.copied[key])
            return
        bank = operand[0].bank
        group, base = tied or (Group(bank, alignment(bank, len(operand))), 0)
        # The positions that each group can fill, by the offset in it at which the operand would start.
        sources: dict[tuple[Group, int], list[int]] = {}
        for position, value in enumerate(operand):
            source, offset = self.groups.place(value)
            sources.setdefault((source, offset - position), []).append(position)
        missing = set(range(len(operand)))
        for positions in sorted(sources.values(), key=len, reverse=True):
            source, offset = self.groups.places[operand[positions[0]]]
            start = offset - positions[0]
            others = missing.difference(positions) if len(sources) > 1 else ()
            if all(source.is_free(start + position, site.slot, end) for position in others) and (
                merged := self.groups.merge(group, source, base - start)
            ):
                group, base = merged[0], base + merged[1]
                missing.difference_update(positions)
        if missing:
            self._copy(site, index, sorted(missing), (group, base), end, may_hoist=not tied)
        else:
            self.consecutive.add(operand)

    def _prolong(self, operand: Registers, copied: Registers, end: int) -> bool:
        """Keeps the copies that an earlier use of the same operand made, if their registers stay free."""
        intervals = self.liveness.intervals
        fresh = [new for old, new in zip(operand, copied, strict=True) if new is not old]
        short = [(value, *self.groups.places[value]) for value in fresh if intervals[value][0][1] < end]
        if not all(group.is_free(offset, intervals[value][0][1], end) for value, group, offset in short):
            return False
        for value, group, offset in short:
            [(start, previous)] = intervals[value]
            group.take(offset, (previous, end))
            self.liveness.set_interval(value, (start, end))
        return True

    @staticmethod
    def _clobbers(site: _Site, index: int) -> bool:
        opcode = site.instruction.opcode
        return index != ACCUMULATOR if opcode.unit is MFMA else opcode.early_clobber

    def _copy(
        self,
        site: _Site,
        index: int,
        positions: list[int],
        place: tuple[Group, int],
        end: int,
        may_hoist: bool,
    ) -> None:
        operand = site.instruction.uses[index]
        assert type(operand) is tuple
        (group, base), values = place, list(operand)
        liveness, loop = self.liveness, self.liveness.flow.loop_of[site.block]
        all_hoisted = True
        for position in positions:
            interval, before = (site.slot, end), site.instruction
            if may_hoist and self.hoist and loop and loop.preheader is not None:
                whole = liveness.hoisted(loop)
                invariant = liveness.intervals[operand[position]][0][0] < whole[0]
                if invariant and group.is_free(base + position, *whole):
                    interval, before = whole, liveness.function.blocks[loop.preheader].instructions[-1]
            all_hoisted &= before is not site.instruction
            values[position] = fresh = Value(group.bank)
            liveness.set_interval(fresh, interval)
            group.take(base + position, interval)
            group.members.append(fresh)
            self.groups.places[fresh] = (group, base + position)
            self.copies[before].append(copy(fresh, operand[position], site.instruction))
        self._replace(site.instruction, index, tuple(values))
        self.consecutive.add(tuple(values))
        if may_hoist and (all_hoisted or group.bank is SGPR):  # a vector's copy holds only for one EXEC
            self.copied[operand, site.block] = tuple(values)

    @staticmethod
    def _replace(instruction: Instruction, index: int, operand: Registers) -> None:
        uses = instruction.uses
        # A scalar read twice takes the constant bus once, so it stays one.
        stays_one = operand[0].bank is SGPR and index not in instruction.tied_uses()
        same = [n for n, use in enumerate(uses) if use == uses[index]] if stays_one else []
        instruction.set_uses(tuple(operand if n == index or n in same else use for n, use in enumerate(uses)))

    def _share(self, edge: Edge) -> None:
        refused = set()
        for parameter, argument in edge.bindings():
            if isinstance(argument, Value) and argument.bank is parameter.bank:
                (group, offset), (other, other_offset) = map(self.groups.place, (parameter, argument))
                attempt = (group, other, offset - other_offset)
                if attempt not in refused and not self.groups.merge(*attempt):
                    refused.add(attempt)

    def _accumulate(self, site: _Site) -> None:
        """An MFMA's result lies exactly on its accumulator, or else clear of it."""
        result, accumulator = site.instruction.defs[0], site.instruction.uses[ACCUMULATOR]
        if type(result) is not tuple or type(accumulator) is not tuple:
            return
        (group, offset), (other, base) = map(self.groups.place, (result[0], accumulator[0]))
        if self.groups.merge(group, other, offset - base):
            return
        positions = list(range(len(result)))
        written = (site.slot + WRITE, site.slot + SLOT)
        if group is other and abs(offset - base) < len(result):
            apart = Group(group.bank, alignment(group.bank, len(result)))
            self._copy(site, ACCUMULATOR, positions, (apart, 0), written[1], may_hoist=False)
            return
        for position in positions:
            if other.is_free(base + position, *written):
                other.take(base + position, written)
