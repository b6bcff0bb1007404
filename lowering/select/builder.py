"""Emits machine instructions: numbers values, hoists them out of loops, and makes operands legal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, cast

from wavec.errors import CompileError, Location
from wavec.machine.ir import Bank, Block, Edge, Function, Instruction, Operand, Special, Value
from wavec.machine.opcodes import OPCODES, Opcode

ONES = 0xFFFFFFFF
SIGN = 0x80000000
S, V = Bank.S, Bank.V

# Bit patterns that an instruction holds without a literal: small integers, and ±0.5, ±1, ±2 and ±4.
_INLINE_FLOATS = [sign | exponent << 23 for sign in (0, SIGN) for exponent in range(126, 130)]
INLINE = frozenset([*(number & ONES for number in range(-16, 65)), *_INLINE_FLOATS])


@dataclass(slots=True, eq=False)
class Scope:
    """A stretch of code whose values may be reused until it closes."""

    open: bool = True


class Word(Value):
    """A value, with what selection knows of it. These facts hold wherever it is defined."""

    __slots__ = ("bits", "depth", "limit", "origin", "scope", "serial", "uniform")

    def __init__(self, bank: Bank, scope: Scope, depth: int, uniform: bool, serial: int) -> None:
        self.bank = bank
        self.register = -1
        self.scope = scope
        self.depth = depth  # loops around its definition
        self.uniform = uniform  # every lane holds the same, which a VGPR can do too
        self.serial = serial
        self.bits = ONES  # those that may be set
        self.limit = ONES  # its largest value, read as unsigned
        self.origin: tuple[Any, ...] = ("",)  # the opcode and sources that made it, if it has no modifiers


Dword = Word | int
Pair = tuple[Dword, Dword]
Words = tuple[Word, ...]
Source = Dword | tuple[Dword, ...]
Shape = tuple[tuple[Bank, int], ...]  # the bank and size of each result


class Step(NamedTuple):
    """One of a run of scalar instructions that pass SCC along."""

    name: str
    results: int
    sources: tuple[Source, ...]


@dataclass(slots=True)
class _Loop:
    preheader: Block  # it ends in a lone branch
    scope: Scope
    hoists: bool


class MachineBuilder:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.generation = function.target.generation
        self.location: Location | None = function.location
        self.block = Block()
        function.blocks.append(self.block)
        self.scope = Scope()
        self.wave_ordered: Word | None = None  # the thread's number, if it counts 64 for each wave
        self.narrowed = False  # whether lanes have been turned off here
        self.totals: dict[Any, Word] = {}  # sums that were added up, by their terms
        self._loops: list[_Loop] = []
        self._pinned = 0  # loops that nothing is hoisted out of from here
        self._known: dict[Any, Words] = {}
        self._serials = count()

    def opcode(self, name: str) -> Opcode:
        opcode = OPCODES[name]
        if not opcode.exists_on(self.generation):
            raise CompileError(f"{self.function.target.name} has no {opcode.mnemonic or name}")
        return opcode

    def has(self, name: str) -> bool:
        return name in OPCODES and OPCODES[name].exists_on(self.generation)

    @property
    def depth(self) -> int:
        return len(self._loops)

    def fresh(self, bank: Bank, size: int = 1, uniform: bool = False) -> Words:
        """Values for an instruction or a block parameter that stands at the current place."""
        facts = bank, self.scope, len(self._loops), uniform or bank is S
        return tuple([Word(*facts, next(self._serials)) for _ in range(size)])

    def emit(
        self, name: str, defs: Sequence[Operand] = (), uses: Sequence[Operand] = (), modifiers: str = ""
    ) -> Instruction:
        """Emits an instruction where it stands: it has effects, or depends on the lanes that are on."""
        instruction = Instruction(self.opcode(name), tuple(defs), tuple(uses), modifiers, self.location)
        self.block.instructions.append(instruction)
        return instruction

    # Instructions that are functions of their operands. Each is emitted once, outside loops if it can be.

    def salu(self, name: str, *sources: Source) -> Word:
        return self.salu_run(Step(name, 1, sources))[0]

    def salu_run(self, *steps: Step) -> Words:
        """The results of all the steps, which stay next to each other."""
        known = self._known.get(steps)
        if known is not None and known[0].scope.open:
            return known
        uses = [self.scalar_operands(step.sources) for step in steps]
        depth, _ = _depth_and_uniformity(operand for operands in uses for operand in operands)
        results: Words = ()
        for step, operands in zip(steps, uses, strict=True):
            shape = ((S, step.results),) if step.results else ()
            defined = cast(Words, self._place(self.opcode(step.name), shape, operands, depth, True).writes)
            if step.results:
                defined[0].origin = (step.name, *step.sources)
            results += defined
        self._known[steps] = results
        return results

    def valu(self, name: str, *sources: Source, mask: Words = (), modifiers: str = "") -> Word:
        return self.valu_into(_ONE_VECTOR, name, sources, mask, modifiers=modifiers)[0]

    def valu_into(
        self,
        shape: Shape,
        name: str,
        sources: tuple[Source, ...],
        mask: Words = (),
        negate: int = 0,
        absolute: int = 0,
        modifiers: str = "",
    ) -> Words:
        """`mask` is a last operand that must stay scalar."""
        plain = not (negate or absolute or modifiers or mask)
        key = (name, *sources) if plain else (name, sources, mask, negate, absolute, modifiers)
        known = self._known.get(key)
        if known is not None and known[0].scope.open:
            return known
        opcode = self.opcode(name)
        uses = self._vector_operands(opcode, sources, plain, mask)
        depth, uniform = _depth_and_uniformity(uses)
        instruction = self._place(opcode, shape, uses, depth, uniform and not mask)
        results = cast(Words, instruction.writes)
        self._known[key] = results
        if plain:
            results[0].origin = key
        else:
            instruction.modifiers, instruction.negate, instruction.absolute = modifiers, negate, absolute
        return results

    def _place(
        self, opcode: Opcode, shape: Shape, uses: tuple[Operand, ...], needed: int, uniform: bool
    ) -> Instruction:
        """A new instruction, as far out of loops as its operands allow: they are `needed` loops deep."""
        loops = self._loops
        depth = len(loops)
        while depth > needed and depth > self._pinned and loops[depth - 1].hoists:
            depth -= 1
        is_hoisted = depth < len(loops)
        scope = loops[depth].scope if is_hoisted else self.scope
        defs: tuple[Words, ...] = ()
        for bank, size in shape:
            words: Words = ()
            while len(words) < size:
                words += (Word(bank, scope, depth, uniform or bank is S, next(self._serials)),)
            defs += (words,)
        instruction = Instruction(opcode, defs, uses, "", self.location)
        if is_hoisted:
            loops[depth].preheader.instructions.insert(-1, instruction)
        else:
            self.block.instructions.append(instruction)
        return instruction

    # Operands.

    def vgpr(self, dword: Dword) -> Word:
        if isinstance(dword, int):
            return self.valu("v_mov_b32", dword)
        if dword.bank is V:
            return dword
        if dword.origin[0] == "v_readfirstlane_b32":
            source: Word = dword.origin[1]
            return source
        return _inherit(self.valu("v_mov_b32", dword), dword)

    def sgpr(self, dword: Dword) -> Word:
        """The caller knows the value to be uniform."""
        if isinstance(dword, int):
            return self.salu("s_mov_b32", dword)
        if dword.bank is S:
            return dword
        if not dword.uniform:  # it is so only among the lanes that are on here
            return self.first_lane(dword)
        return _inherit(self.valu_into(((S, 1),), "v_readfirstlane_b32", (dword,))[0], dword)

    def first_lane(self, word: Word) -> Word:
        result = self.fresh(S)
        self.emit("v_readfirstlane_b32", [result], [(word,)])
        return _inherit(result[0], word)

    def vgprs(self, dwords: Iterable[Dword]) -> Words:
        return tuple([w if isinstance(w, Word) and w.bank is V else self.vgpr(w) for w in dwords])

    def sgprs(self, dwords: Iterable[Dword]) -> Words:
        return tuple(map(self.sgpr, dwords))

    def scalar_operands(self, sources: Iterable[Source]) -> tuple[Operand, ...]:
        operands: list[Operand] = []
        literal = None
        for source in sources:
            if isinstance(source, tuple):
                inline = _inline_pair(source)
                operands.append(self.sgprs(source) if inline is None else inline)
            elif isinstance(source, int) and (source in INLINE or literal in (None, source)):
                literal = literal if source in INLINE else source
                operands.append(source)
            else:
                operands.append((self.sgpr(source),))
        return tuple(operands)

    def _vector_operands(
        self, opcode: Opcode, sources: tuple[Source, ...], plain: bool, mask: Words
    ) -> tuple[Operand, ...]:
        """One scalar or literal fits on the constant bus, and only the short encoding takes a literal."""
        if opcode.commutes and plain and is_scalar(sources[1]):
            sources = sources[1], sources[0]
        operands: list[Operand] = []
        bus: Source | None = mask or None
        for source in sources:
            if isinstance(source, Word) and source.bank is V:
                operands.append((source,))
            elif opcode.vgprs_only:
                operands.append(self.vgprs(source if isinstance(source, tuple) else (source,)))
            elif isinstance(source, tuple):
                inline = _inline_pair(source)
                if inline is not None:
                    operands.append(inline)
                elif bus is None and is_scalar(source):
                    bus = source
                    operands.append(self.sgprs(source))
                else:
                    operands.append(self.vgprs(source))
            elif source in INLINE and (source == 0 or not opcode.reads_halves):
                operands.append(source)
            elif bus is not None and (bus is not source or isinstance(source, int)):
                operands.append((self.vgpr(source),))
            else:
                bus = source
                literal = opcode.short and plain and not operands and not any(map(is_scalar, sources[1:]))
                keep = isinstance(source, int) and literal and not opcode.reads_halves
                operands.append(source if isinstance(source, int) and keep else (self.sgpr(source),))
        return (*operands, mask) if mask else tuple(operands)

    # Blocks.

    def start(self, block: Block) -> None:
        self.function.blocks.append(block)
        self.block = block

    def branch(self, name: str, *edges: Edge) -> None:
        self.emit(name)
        self.block.edges = list(edges)

    def set_exec(self, mask: Words) -> None:
        self.emit("s_mov_b64", [Special.EXEC], [mask])

    @contextmanager
    def nested(self) -> Iterator[None]:
        """For code that does not dominate what follows it, or that runs in fewer lanes."""
        outer, self.scope = self.scope, Scope()
        yield
        self.scope.open = False
        self.scope = outer

    @contextmanager
    def rarely(self) -> Iterator[None]:
        """For the current block and those it leads to. Hoisting from them would only hold registers."""
        first, outer, self._pinned = len(self.function.blocks) - 1, self._pinned, len(self._loops)
        yield
        self._pinned = outer
        for block in self.function.blocks[first:]:
            block.rare = True

    @contextmanager
    def loop(self, entry: Edge, hoists: bool) -> Iterator[None]:
        self.branch("s_branch", entry)
        self._loops.append(_Loop(self.block, self.scope, hoists))
        self.start(entry.target)
        with self.nested():
            yield
        self._loops.pop()


_ONE_VECTOR = ((V, 1),)


def is_scalar(source: Source) -> bool:
    if isinstance(source, Word):
        return source.bank is S
    return isinstance(source, int) or all(map(is_scalar, source))


def _inline_pair(source: tuple[Dword, ...]) -> int | None:
    if source == (ONES, ONES):
        return -1
    return source[0] if source[1] == 0 and isinstance(source[0], int) and source[0] <= 64 else None


def _inherit(copy: Word, original: Word) -> Word:
    copy.bits, copy.limit = original.bits, original.limit
    return copy


def _depth_and_uniformity(operands: Iterable[Any]) -> tuple[int, bool]:
    depth, uniform = 0, True
    for operand in operands:
        if type(operand) is tuple:
            for word in operand:
                if word.depth > depth:
                    depth = word.depth
                uniform &= word.uniform
    return depth, uniform
