"""Inserts counted `s_waitcnt`s, after allocation and to a fixed point, so that every path is covered.

Each counter has a queue of the operations in flight, newest last. An entry is a bit mask of what the
operation stands in the way of: the registers it will write, and the tags below. An instruction waits
until no entry that meets its own mask is left. Scalar loads return in any order, so they have no queue.
"""

from collections.abc import Iterable
from functools import reduce
from itertools import chain, takewhile, zip_longest
from operator import or_
from typing import NamedTuple

from wavec.machine.flow import Flow, to_fixed_point
from wavec.machine.ir import Block, Function, Instruction
from wavec.machine.latencies import ISSUE, LDS_ROUND_TRIP
from wavec.machine.opcodes import LDS, MFMA, OPCODES, SALU, SMEM, VALU, VMEM
from wavec.machine.registers import MASK_BITS, footprint
from wavec.options import Options

MAX_VMCNT, MAX_LGKMCNT = 63, 15

_REGISTERS = (1 << MASK_BITS) - 1
_GLOBAL = 1 << MASK_BITS  # any global access that is not asynchronous
_LDS = _GLOBAL << 1  # any LDS access, and any load into LDS that is not asynchronous
_ASYNC = _LDS << 1  # an asynchronous load; shifted left by each mark that follows it
_GROUPS = 64
_ANY_ASYNC = _ASYNC * ((1 << _GROUPS) - 1)
_OLDEST_ASYNC = _ASYNC << _GROUPS - 1
_ARRAYS = _ASYNC << _GROUPS  # from here up, two bits for each LDS array: being filled, being accessed


class _State(NamedTuple):
    vector: tuple[int, ...] = ()
    lds: tuple[int, ...] = ()
    scalar: int = 0


# An instruction, the mask of what it waits for, and its entry in the queue of its unit.
_Step = tuple[Instruction, int, int]


def _join(first: _State, second: _State) -> _State:
    def overlay(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(x | y for x, y in zip_longest(reversed(a), reversed(b), fillvalue=0))[::-1]

    vector, lds = overlay(first.vector, second.vector), overlay(first.lds, second.lds)
    return _State(vector, lds, first.scalar | second.scalar)


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def _count(queue: list[int], needs: int) -> int | None:
    """How many of the newest entries may stay in flight; None if all may."""
    return next((count for count, entry in enumerate(reversed(queue)) if entry & needs), None)


def _push(queue: list[int], entry: int, most: int) -> None:
    queue.append(entry)
    if len(queue) > most:  # a count of `most` means "do not wait", so older entries share the last count
        queue[:2] = [queue[0] | queue[1]]


def _after_mark(entry: int) -> int:
    groups = entry & _ANY_ASYNC
    return entry ^ groups | groups << 1 & _ANY_ASYNC | groups & _OLDEST_ASYNC


def _wait(vmcnt: int | None, lgkmcnt: int | None, beside: Instruction) -> Instruction:
    counts = {"vmcnt": vmcnt, "lgkmcnt": lgkmcnt}
    text = " ".join(f"{name}({count})" for name, count in counts.items() if count is not None)
    return Instruction(OPCODES["s_waitcnt"], modifiers=text, location=beside.location)


def insert_waits(function: Function, options: Options) -> None:
    steps, blocks, force = _steps(function), function.blocks, options.force_waits
    _settle_before_loops(Flow(function), steps)
    to_fixed_point(function, _State(), lambda at, state: _run(blocks[at], steps[at], state, force), _join)


def _steps(function: Function) -> list[list[_Step]]:
    names = sorted({each.access.lds for each in function.instructions()} - {""})
    filled = {name: _ARRAYS << 2 * index for index, name in enumerate(names, 1)}
    filled[""] = _union(filled.values()) | _ARRAYS
    return [
        [_step(each, filled[each.access.lds]) for each in block.instructions] for block in function.blocks
    ]


def _step(instruction: Instruction, filled: int) -> _Step:
    opcode = instruction.opcode
    reads, writes = footprint(instruction)
    needs, blocks, accessed = reads | writes, writes, filled << 1
    if opcode.unit is VALU or opcode.unit is MFMA or opcode.unit is SALU:
        return instruction, needs, blocks
    if opcode.fills_lds and instruction.access.asynchronous:
        blocks |= _ASYNC
    elif opcode.fills_lds:
        needs, blocks = needs | accessed, blocks | filled | _LDS | _GLOBAL
    elif opcode.unit is VMEM:
        blocks |= _GLOBAL
    elif opcode.unit is LDS and (opcode.loads or opcode.stores):
        needs, blocks = needs | filled, blocks | accessed | _LDS
    elif opcode.name == "lds_barrier":
        needs = _LDS
    elif opcode.name == "barrier":
        needs = _LDS | _GLOBAL
    elif opcode.name == "async_wait":
        newest = instruction.uses[0]
        assert isinstance(newest, int)
        needs = _ANY_ASYNC & -(_ASYNC << min(newest + 1, _GROUPS - 1))
    elif opcode.name == "s_endpgm":  # the LDS may go to another workgroup
        needs = _ANY_ASYNC | filled
    return instruction, needs, blocks


def _settle_before_loops(flow: Flow, steps: list[list[_Step]]) -> None:
    """What a loop's first iteration needs is waited for before it, so the steady state sets the counts.

    Prefetches that each iteration issues again are left in flight, if they go to the LDS or the loop has no
    MFMA: it waits for them one by one. But not beside atomics, which those stricter counts would wait for.
    """
    for loop in flow.loops:
        if loop.preheader is None:
            continue
        body = [
            (each.opcode, needs, blocks) for each, needs, blocks in chain(*steps[loop.first : loop.last + 1])
        ]
        prefetched = _union(blocks for opcode, _, blocks in body if opcode.unit is VMEM)
        if any("atomic" in opcode.name for opcode, _, _ in body):
            prefetched = 0
        elif any(opcode.unit is MFMA for opcode, _, _ in body):
            prefetched &= _union(needs for opcode, needs, _ in body if opcode.name.startswith("ds_write"))
        before_marks = takewhile(lambda step: step[0].name != "async_mark", body)
        settled = _union(needs for _, needs, _ in body) & _REGISTERS & ~prefetched
        settled |= _union(needs for _, needs, _ in before_marks) & _ANY_ASYNC
        branch, needs, blocks = steps[loop.preheader][-1]
        steps[loop.preheader][-1] = branch, needs | settled, blocks


def _run(block: Block, steps: list[_Step], state: _State, force: bool) -> _State:
    """Rewrites a block for the state in which it is entered, and returns the state in which it is left."""
    vector, lds, scalar = list(state.vector), list(state.lds), state.scalar
    pending = _union(vector + lds) | scalar
    # When each LDS operation was. The scheduler ends blocks with none due.
    issued = [-LDS_ROUND_TRIP] * len(lds)
    clock = matrix_free = 0
    block.instructions = instructions = []
    for instruction, needs, blocks in steps:
        if needs & pending:
            vmcnt = _count(vector, needs)
            now = max(clock, matrix_free) if instruction.opcode.unit is MFMA else clock
            lgkmcnt = 0 if scalar & needs else _count(lds, needs)
            # To wait also for newer reads that have surely returned saves a wait later.
            while lgkmcnt and lgkmcnt <= len(issued) and now - issued[-lgkmcnt] >= LDS_ROUND_TRIP:
                lgkmcnt -= 1
            instructions.append(_wait(vmcnt, lgkmcnt, instruction))
            if vmcnt is not None:
                del vector[: len(vector) - vmcnt]
            if lgkmcnt is not None:
                del lds[: len(lds) - lgkmcnt]
            if lgkmcnt == 0:
                scalar = 0
            pending = _union(vector + lds) | scalar
        instructions.append(instruction)
        opcode = instruction.opcode
        if opcode.unit is MFMA:
            clock = max(clock, matrix_free)
            matrix_free = clock + max(opcode.cycles)
        clock += ISSUE
        if opcode.unit is VMEM:
            _push(vector, blocks, MAX_VMCNT)
        elif opcode.unit is LDS:
            _push(lds, blocks, MAX_LGKMCNT)
            issued.append(clock)
        elif opcode.unit is SMEM:
            scalar |= blocks
        else:
            if opcode.name == "async_mark":
                vector = list(map(_after_mark, vector))
                pending = _union(vector + lds) | scalar
            continue
        pending |= blocks
        if force:
            instructions.append(_wait(0, 0, instruction))
            vector, lds, scalar, pending = [], [], 0, 0
    return _State(tuple(vector), tuple(lds), scalar)
