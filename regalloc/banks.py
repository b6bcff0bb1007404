"""Chooses which values live in AGPRs. Only MFMAs and memory instructions can name those."""

from dataclasses import dataclass, field
from itertools import chain, filterfalse

import numpy as np

from wavec.machine.budget import GRANULE, HEADROOM, Budget
from wavec.machine.ir import AGPR, VGPR, Bank, Block, Function, Instruction, Operand, Value
from wavec.machine.opcodes import LDS, MFMA, VMEM
from wavec.machine.registers import ADDRESSABLE
from wavec.regalloc.edits import copy, renamed
from wavec.regalloc.liveness import ACCUMULATOR, Liveness
from wavec.regalloc.moves import constant_of

_ROOM = HEADROOM + GRANULE  # VGPRs that should stay free: for the scheduler, and for gaps between tuples
_FLEXIBLE = {MFMA, LDS, VMEM}  # the units that can name AGPRs
_REUSE = 64  # instructions for which a VGPR copy of an AGPR is kept


@dataclass(slots=True, eq=False)
class _Web:
    """Values that are in one bank or the other together."""

    values: list[Value]
    pin: Bank | None = None
    accumulates: bool = False
    frequency: int = 0  # of its busiest MFMA
    copies: list[int] = field(default_factory=list)  # the frequency of each that AGPRs would call for

    def cost(self) -> int:
        """Copies that run as often as its MFMAs do."""
        return sum(frequency for frequency in self.copies if frequency >= self.frequency)


def _flexible_uses(instruction: Instruction) -> tuple[int, ...]:
    """The uses that may be AGPRs. The first def may be too, if the unit is any but the ALUs."""
    opcode = instruction.opcode
    if opcode.unit is MFMA:
        return 0, 1, ACCUMULATOR
    return (*opcode.data, *instruction.tied_uses()) if opcode.unit in _FLEXIBLE else ()


def _defines_flexibly(instruction: Instruction) -> bool:
    return instruction.opcode.unit is MFMA or instruction.opcode.loads


def choose_banks(function: Function, budget: Budget) -> None:
    mfmas = [each for each in function.instructions() if each.opcode.unit is MFMA]
    agprs = budget.vectors - ADDRESSABLE[VGPR]
    pinned = any(each.pin is AGPR for each in mfmas)
    if not pinned and not (mfmas and agprs > 0):
        return
    liveness = Liveness(function)
    vgprs = np.array(liveness.pressure(VGPR))
    if pinned or vgprs.max() > ADDRESSABLE[VGPR] - _ROOM:
        _move_webs(liveness, vgprs, agprs)
        moved = {value for value in liveness.intervals if value.bank is AGPR}
        for block in function.blocks:
            _insert_copies(block, moved)


def _move_webs(liveness: Liveness, vgprs: np.ndarray, limit: int) -> None:
    """Accumulators go first, then whatever evens the two banks out, the cheapest first."""
    agprs = np.zeros_like(vgprs)
    webs = [web for web in _webs(liveness) if web.frequency and web.pin is not VGPR]
    webs.sort(key=lambda web: (not web.pin, web.cost() / len(web.values), not web.accumulates))
    for web in webs:
        is_optional = not web.pin and (web.cost() or not web.accumulates)
        if is_optional and agprs[liveness.intervals[web.values[0]][0][0]] >= limit - GRANULE:
            continue
        intervals = np.array([each for value in web.values for each in liveness.intervals[value]])
        start, end = intervals.min(), intervals.max()
        starts, ends = (np.bincount(each - start, minlength=end - start + 1) for each in intervals.T)
        live = np.cumsum(starts - ends)[:-1]
        vgpr_peak, agpr_peak = vgprs[start:end][live > 0].max(), (agprs[start:end] + live).max()
        if web.cost():
            wanted = vgpr_peak > ADDRESSABLE[VGPR] - GRANULE and agpr_peak <= limit - GRANULE
        elif web.accumulates:
            wanted = agpr_peak <= limit
        else:
            crowded = vgpr_peak > ADDRESSABLE[VGPR] - 2 * _ROOM
            wanted = crowded and limit - agpr_peak >= max(ADDRESSABLE[VGPR] - vgpr_peak, GRANULE)
        if wanted or web.pin:
            vgprs[start:end] -= live
            agprs[start:end] += live
            for value in web.values:
                value.bank = AGPR


def _webs(liveness: Liveness) -> list[_Web]:
    function = liveness.function
    web_of: dict[Value, _Web] = {}

    def join(*operands: Operand) -> None:
        values = [*chain(*[each for each in operands if type(each) is tuple and each[0].bank is VGPR])]
        webs = sorted(dict.fromkeys(filter(None, map(web_of.get, values))), key=lambda web: -len(web.values))
        largest, joining = webs[0] if webs else _Web([]), [*dict.fromkeys(filterfalse(web_of.get, values))]
        for web in webs[1:]:
            joining += web.values
        largest.values += joining
        web_of.update(dict.fromkeys(joining, largest))

    fixed = set(function.input_values())
    for block in function.blocks:
        for instruction in block.instructions:
            if instruction.opcode.unit in _FLEXIBLE:
                uses = [*map(instruction.uses.__getitem__, _flexible_uses(instruction))]
                if instruction.opcode.unit is MFMA:
                    join(uses.pop(0))
                    join(uses.pop(0))
                join(*instruction.defs[: _defines_flexibly(instruction)], *uses)
            elif not instruction.reads and constant_of(instruction) is not None:
                fixed.update(instruction.writes)
        for edge in block.edges:
            for parameter, argument in edge.bindings():
                if isinstance(argument, Value) and argument not in fixed:
                    join((parameter,), (argument,))
    for index, block in enumerate(function.blocks):
        _weigh(block, liveness.flow.frequency(index), web_of)
    return list(dict.fromkeys(web_of.values()))


def _weigh(block: Block, frequency: int, web_of: dict[Value, _Web]) -> None:
    copied: set[Value] = set()
    for instruction in block.instructions:
        if instruction.opcode.unit not in _FLEXIBLE:
            copied.update(instruction.reads, instruction.writes)
            continue
        flexible = _flexible_uses(instruction)
        for index, operand in enumerate(instruction.uses):
            if type(operand) is tuple and index not in flexible:
                copied.update(operand)
        if not _defines_flexibly(instruction):
            copied.update(instruction.writes)
        elif instruction.opcode.unit is MFMA:
            for operand in (*instruction.uses[:2], instruction.defs[0]):
                assert type(operand) is tuple
                web = web_of[operand[0]]
                web.frequency = max(web.frequency, frequency)
            web.accumulates, web.pin = True, instruction.pin or web.pin
    for value in copied.intersection(web_of):
        web_of[value].copies.append(frequency)


def _insert_copies(block: Block, agprs: set[Value]) -> None:
    instructions: list[Instruction] = []
    in_vgprs: dict[Value, tuple[Value, int]] = {}  # a recent copy, and where it was last used

    def read(value: Value, user: Instruction) -> Value:
        if value.bank is not AGPR:
            return value
        vgpr, position = in_vgprs.get(value, (None, 0))
        if vgpr is None or len(instructions) - position > _REUSE:
            vgpr = Value(VGPR)
            instructions.append(copy(vgpr, value, user))
        in_vgprs[value] = (vgpr, len(instructions))
        return vgpr

    for instruction in block.instructions:
        if not agprs.isdisjoint(instruction.reads):
            flexible = _flexible_uses(instruction)
            uses = tuple(
                tuple([read(value, instruction) for value in operand])
                if type(operand) is tuple and index not in flexible
                else operand
                for index, operand in enumerate(instruction.uses)
            )
            instruction.set_uses(uses)
        instructions.append(instruction)
        if not (agprs.isdisjoint(instruction.writes) or _defines_flexibly(instruction)):
            results = {value: Value(VGPR) for value in instruction.writes if value.bank is AGPR}
            instruction.set_operands(renamed(instruction.defs, results), instruction.uses)
            for value, vgpr in results.items():
                instructions.append(copy(value, vgpr, instruction))
                in_vgprs[value] = (vgpr, len(instructions))
        if instruction.writes_exec:
            in_vgprs.clear()
    block.instructions = instructions
