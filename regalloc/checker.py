"""Proves an allocation right by running it on symbols. It shares no logic with the allocator.

The state says which SSA values and constants each register, lane and scratch slot is known to hold.
Moves carry those sets along, joins intersect them, and each instruction of the original program must
find its operands where the allocated one reads. What EXEC does to lanes is left to the emulator.
"""

from collections.abc import Iterator

from wavec.errors import CompileError
from wavec.machine.flow import to_fixed_point
from wavec.machine.ir import SGPR, Bank, Edge, Instruction, Operand, Value
from wavec.machine.opcodes import MFMA
from wavec.machine.snapshot import Snapshot

_Symbol = Value | int
_Place = tuple[str, int] | tuple[str, int, int]
_State = dict[_Place, frozenset[_Symbol]]
_NOTHING: frozenset[_Symbol] = frozenset()
_MOVES = {"copy", "s_mov_b32", "v_mov_b32", "v_accvgpr_read_b32", "v_accvgpr_write_b32", "v_accvgpr_mov_b32"}
_LANES = Value(Bank.LANE)  # held by a VGPR that was last written lane by lane
_VCC = (106, 107)


def check_allocation(original: Snapshot, budget: dict[Bank, int]) -> None:
    _Checker(original, budget).run()


def _places(operand: Operand) -> list[_Place]:
    return [(value.bank, value.register) for value in operand] if isinstance(operand, tuple) else []


def _pairs(before: tuple[Operand, ...], after: tuple[Operand, ...]) -> Iterator[tuple[Value, _Place]]:
    for old, new in zip(before, after, strict=True):
        if isinstance(old, tuple):
            yield from zip(old, _places(new), strict=True)


def _join(known: _State, arriving: _State) -> _State:
    return {place: both for place, held in known.items() if (both := held & arriving.get(place, _NOTHING))}


class _Checker:
    def __init__(self, original: Snapshot, budget: dict[Bank, int]) -> None:
        self.original, self.budget = original, budget
        self.function = original.function
        self.operands = dict(
            zip(original.instructions, zip(original.defs, original.uses, strict=True), strict=True)
        )
        self.same_as: dict[Value, _Symbol] = {}  # a move's result is the same symbol as its source
        self.moves: set[Instruction] = set()
        for instruction, (defs, uses) in self.operands.items():
            if instruction.opcode.name in _MOVES and isinstance(defs[0], tuple):
                source = uses[0]
                if isinstance(source, tuple | int):
                    self.same_as[defs[0][0]] = self._symbol(
                        source[0] if isinstance(source, tuple) else source
                    )
                    self.moves.add(instruction)

    def _symbol(self, value: _Symbol) -> _Symbol:
        return self.same_as.get(value, value) if isinstance(value, Value) else value

    def _fail(self, instruction: Instruction, problem: str) -> CompileError:
        message = f"internal error in register allocation: {instruction.opcode.name} {problem}"
        return CompileError(message, instruction.location)

    def run(self) -> None:
        self._check_completeness()
        arrivals = _pairs(tuple(self.original.inputs.values()), tuple(self.function.inputs.values()))
        start: _State = {place: frozenset([value]) for value, place in arrivals}
        # States only shrink, so a failure on the way is a failure at the fixed point.
        to_fixed_point(self.function, start, self._run_block, _join, self._cross)

    def _check_completeness(self) -> None:
        for block, (_, instructions, _) in self.original.blocks.items():
            wanted = [each for each in instructions if each not in self.moves]
            if wanted != [each for each in block.instructions if self._is_original(each)]:
                raise self._fail(wanted[-1], "ends a block whose instructions have changed")

    def _is_original(self, instruction: Instruction) -> bool:
        return instruction in self.operands and instruction not in self.moves

    def _cross(self, edge: Edge, state: _State) -> _State:
        if edge not in self.original.arguments:
            return state
        parameters = self.original.blocks[edge.target][0]
        gains: dict[_Symbol, list[Value]] = {}
        for parameter, argument in zip(parameters, self.original.arguments[edge], strict=True):
            gains.setdefault(self._symbol(argument), []).append(parameter)
        stale, affected = frozenset(parameters), {*parameters, *gains}
        return state | {
            place: (held - stale).union(*[gains[symbol] for symbol in held if symbol in gains])
            for place, held in state.items()
            if not held.isdisjoint(affected)
        }

    def _run_block(self, number: int, entering: _State) -> _State:
        # A value from an earlier iteration cannot be mistaken for this one's: it is absent on the
        # way into the loop, and the join at the loop's start intersects it away.
        state = dict(entering)
        for instruction in self.function.blocks[number].instructions:
            self._check_registers(instruction)
            if not self._is_original(instruction):
                self._run_move(instruction, state)
                continue
            defs, uses = self.operands[instruction]
            self._check_constraints(instruction)
            for value, place in _pairs(uses, instruction.uses):
                if place[0] != value.bank or self._symbol(value) not in state.get(place, _NOTHING):
                    raise self._fail(instruction, f"reads {place[0]}{place[1]}, which holds something else")
            for value, place in _pairs(defs, instruction.defs):
                if place[0] != value.bank:
                    raise self._fail(instruction, "writes to the wrong bank")
                state[place] = frozenset([value])
        return state

    def _run_move(self, instruction: Instruction, state: _State) -> None:
        def held(operand: Operand) -> frozenset[_Symbol]:
            if isinstance(operand, int):
                return frozenset([operand])
            return state.get(_places(operand)[0], _NOTHING) if _places(operand) else _NOTHING

        def lane(vector: Operand) -> _Place:
            assert isinstance(uses[1], int)
            return "lane", _places(vector)[0][1], uses[1]

        def slot() -> _Place:
            bases = [each for each in held(uses[-1]) if isinstance(each, int)] if _places(uses[-1]) else [0]
            if len(bases) != 1:
                raise self._fail(instruction, "has an unknown address")
            return "scratch", bases[0] + int(instruction.modifiers.removeprefix("offset:"))

        name, defs, uses = instruction.opcode.name, instruction.defs, instruction.uses
        if defs and not _places(defs[0]):  # EXEC, around a scalar's way through scratch
            return
        if name in _MOVES or name == "v_readfirstlane_b32":
            state[_places(defs[0])[0]] = held(uses[0])
        elif name == "v_writelane_b32":
            state[lane(defs[0])], state[_places(defs[0])[0]] = held(uses[0]), frozenset([_LANES])
        elif name == "v_readlane_b32":
            intact = _LANES in held(uses[0])
            state[_places(defs[0])[0]] = state.get(lane(uses[0]), _NOTHING) if intact else _NOTHING
        elif name == "scratch_store_dword":
            state[slot()] = held(uses[1])
        elif name == "scratch_load_dword":
            state[_places(defs[0])[0]] = state.get(slot(), _NOTHING)
        elif name != "s_branch":
            raise self._fail(instruction, "was added, and is not a move")

    def _check_registers(self, instruction: Instruction) -> None:
        for operand in instruction.defs + instruction.uses:
            if isinstance(operand, tuple):
                bank, first, width = operand[0].bank, operand[0].register, len(operand)
                if width > 1 and first % (4 if bank is SGPR and width > 2 else 2):
                    raise self._fail(instruction, f"has a misaligned tuple at {bank}{first}")
                if first + width > self.budget[bank] and not (bank is SGPR and first in _VCC):
                    raise self._fail(instruction, f"uses {bank}{first + width - 1}, which is over the budget")

    def _check_constraints(self, instruction: Instruction) -> None:
        opcode, defs, uses = instruction.opcode, instruction.defs, list(instruction.uses)
        written = [place for operand in defs for place in _places(operand)]
        if len(set(written)) != len(written):
            raise self._fail(instruction, "has results that overlap")
        for result, use in opcode.ties:
            if defs[result] != uses[use]:
                raise self._fail(instruction, "has a tied operand apart from its result")
            uses[use] = 0
        if opcode.unit is MFMA and uses[2] == defs[0]:
            uses[2] = 0
        read = {place for operand in uses for place in _places(operand)}
        if (opcode.early_clobber or opcode.unit is MFMA) and read.intersection(written):
            raise self._fail(instruction, "overwrites an operand that it still reads")
