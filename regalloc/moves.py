"""The instructions that move a dword between any two places, and their order in a parallel move."""

from collections import Counter

from wavec.errors import Location
from wavec.machine.ir import (
    AGPR,
    SGPR,
    VGPR,
    WRITES_EXEC,
    Access,
    Bank,
    Function,
    Instruction,
    Operand,
    Special,
)
from wavec.machine.opcodes import OPCODES
from wavec.machine.registers import register
from wavec.targets import WAVE_SIZE

Place = tuple[Bank, int]
Source = Place | int

_SCRATCH_WINDOW = 4096  # bytes that the immediate offset reaches
_SCRATCH = Access(buffer="<scratch>")
_DIRECT: dict[tuple[Bank, Bank | None], str] = {  # by destination and source; None is a constant
    (SGPR, SGPR): "s_mov_b32",
    (SGPR, None): "s_mov_b32",
    (VGPR, VGPR): "v_mov_b32",
    (VGPR, SGPR): "v_mov_b32",
    (VGPR, None): "v_mov_b32",
    (VGPR, AGPR): "v_accvgpr_read_b32",
    (AGPR, AGPR): "v_accvgpr_mov_b32",
    (AGPR, VGPR): "v_accvgpr_write_b32",
    (AGPR, SGPR): "v_accvgpr_write_b32",
}
_CONSTANT_MOVES = {"s_mov_b32", "v_mov_b32", "v_accvgpr_write_b32"}


def constant_of(instruction: Instruction) -> int | None:
    """The bit pattern that an instruction moves into a value, if that is all it does."""
    if instruction.opcode.name in _CONSTANT_MOVES and type(instruction.defs[0]) is tuple:
        source = instruction.uses[0]
        return source if type(source) is int else None
    return None


def is_inline(bits: int) -> bool:
    return -16 <= bits <= 64


class Mover:
    """Emits moves. Spare registers, and the VGPRs that hold lanes, lie above those that values have."""

    def __init__(self, function: Function, counts: dict[Bank, int], lane_vgprs: int) -> None:
        """Scalars beyond the lanes of `lane_vgprs` registers go to scratch."""
        self.lanes = min(counts[Bank.LANE], lane_vgprs * WAVE_SIZE)
        self.vector_slots = counts[Bank.SCRATCH]
        self.scratch_bytes = 4 * (self.vector_slots + counts[Bank.LANE] - self.lanes)
        self.generation = function.target.generation
        self.guards_exec = self.lanes < counts[Bank.LANE] and any(map(WRITES_EXEC, function.instructions()))
        self.first_lanes = counts[VGPR]
        self.needs = {  # how many registers, with the spares used so far
            SGPR: counts[SGPR],
            VGPR: counts[VGPR] - (-self.lanes // WAVE_SIZE),
        }
        self.spares: dict[tuple[Bank, str], Place] = {}
        self.location: Location | None = None

    def _spare(self, bank: Bank, purpose: str = "transit") -> Place:
        if (bank, purpose) not in self.spares:
            self.spares[bank, purpose] = (bank, self.needs[bank])
            self.needs[bank] += 1
        return self.spares[bank, purpose]

    def _make(self, name: str, defs: tuple[Operand, ...], *uses: Operand) -> Instruction:
        return Instruction(OPCODES[name], defs, uses, location=self.location)

    def move(self, to: Place, source: Source) -> list[Instruction]:
        if to == source:
            return []
        bank, origin = to[0], None if isinstance(source, int) else source[0]
        inline = isinstance(source, int) and is_inline(source)
        name = _DIRECT.get((bank, SGPR if inline else origin))
        if name:
            operand = source if isinstance(source, int) else register(*source)
            return [self._make(name, (register(*to),), operand)]
        if not isinstance(source, int):
            if {bank, origin} == {Bank.LANE, SGPR} and (to if bank is Bank.LANE else source)[1] >= self.lanes:
                return self._through_scratch(to, source)
            if (bank, origin) == (Bank.LANE, SGPR):
                lanes, lane = self._lane(to)
                return [self._make("v_writelane_b32", (lanes,), register(*source), lane, lanes)]
            if (bank, origin) == (SGPR, Bank.LANE):
                return [self._make("v_readlane_b32", (register(*to),), *self._lane(source))]
            if bank is Bank.SCRATCH and origin in (VGPR, AGPR):
                return self._scratch("scratch_store_dword", (), (register(*source),), to[1])
            if origin is Bank.SCRATCH and bank in (VGPR, AGPR):
                return self._scratch("scratch_load_dword", (register(*to),), (), source[1])
        transit = self._spare(SGPR if Bank.LANE in (bank, origin) else VGPR)
        return self.move(transit, source) + self.move(to, transit)

    def _through_scratch(self, to: Place, source: Place) -> list[Instruction]:
        """A scalar must get through even when EXEC is zero, so lane 0 is turned on for it."""
        vector = self._spare(VGPR)
        if to[0] is Bank.LANE:
            slot = (Bank.SCRATCH, self.vector_slots + to[1] - self.lanes)
            moves = self.move(vector, source) + self.move(slot, vector)
        else:
            moves = self.move(vector, (Bank.SCRATCH, self.vector_slots + source[1] - self.lanes))
            moves.append(self._make("v_readfirstlane_b32", (register(*to),), register(*vector)))
        if not self.guards_exec:
            return moves
        halves = [(register(*self._spare(SGPR, half)), half) for half in (Special.EXEC_LO, Special.EXEC_HI)]
        return [
            *(self._make("s_mov_b32", (spare,), half) for spare, half in halves),
            self._make("s_mov_b64", (Special.EXEC,), 1),
            *moves,
            *(self._make("s_mov_b32", (half,), spare) for spare, half in halves),
        ]

    def _lane(self, place: Place) -> tuple[Operand, int]:
        number, lane = divmod(place[1], WAVE_SIZE)
        return register(VGPR, self.first_lanes + number), lane

    def _scratch(
        self, name: str, defs: tuple[Operand, ...], data: tuple[Operand, ...], slot: int
    ) -> list[Instruction]:
        offset = 4 * slot % _SCRATCH_WINDOW
        base: Operand = Special.OFF
        setup = []
        if offset != 4 * slot or self.generation == 2:  # CDNA2 has no form without an address register
            spare = self._spare(SGPR)
            base, setup = register(*spare), self.move(spare, 4 * slot - offset)
        uses = (Special.OFF, *data, base)
        return [*setup, Instruction(OPCODES[name], defs, uses, f"offset:{offset}", self.location, _SCRATCH)]

    def without_repeated_bases(self, instructions: list[Instruction]) -> list[Instruction]:
        """Neighbouring scratch accesses share one setting of the spare register that holds their base."""
        if not self.scratch_bytes or (SGPR, "transit") not in self.spares:
            return instructions
        spare, kept = (register(*self._spare(SGPR)),), []
        held: int | None = None
        for instruction in instructions:
            if instruction.defs == spare:
                previous, held = held, constant_of(instruction)
                if held is not None and held == previous:
                    continue
            kept.append(instruction)
        return kept

    def parallel(self, moves: dict[Place, Source]) -> list[Instruction]:
        """Gives each place what its source held before any of the moves."""
        pending = {to: source for to, source in moves.items() if to != source}
        readers = Counter(pending.values())
        ready = [to for to in reversed(pending) if not readers[to]]
        instructions = []
        while pending:
            if not ready:  # only cycles are left
                to, source = next(iter(pending.items()))
                assert not isinstance(source, int)
                spare = self._spare(SGPR if source[0] in (SGPR, Bank.LANE) else VGPR, "cycle")
                instructions += self.move(spare, source)
                pending[to] = spare
                ready.append(source)
            to = ready.pop()
            source = pending.pop(to)
            instructions += self.move(to, source)
            readers[source] -= 1
            if not readers[source] and not isinstance(source, int) and source in pending:
                ready.append(source)
        return instructions
