"""Copies long-lived values out of the tuples that they were loaded in.

A tuple of which one dword lives on leaves a hole that no other tuple can use. This is the allocator's
first answer to a bank that has room, but not in the right places.
"""

from collections import defaultdict

from wavec.machine.ir import SGPR, Bank, Instruction, Value
from wavec.regalloc.edits import copy, insert_before, renamed
from wavec.regalloc.liveness import SLOT, Liveness

_LONG = 32 * SLOT


def split_tuples(liveness: Liveness, bank: Bank) -> None:
    """The copies stand outside loops, before the tuple's first use, where its load is waited for anyway."""
    function = liveness.function
    whole = {
        value
        for instruction in function.instructions()
        for operand in instruction.uses
        if type(operand) is tuple and len(operand) > 2
        for value in operand
        if bank is not SGPR
    }
    copies: dict[Instruction, list[Instruction]] = defaultdict(list)
    names: dict[Value, Value] = {}
    for index, block in enumerate(function.blocks):
        unread: dict[Value, Instruction] = {}
        for position, instruction in enumerate(block.instructions):
            is_last = instruction is block.instructions[-1] or instruction.writes_exec
            for due in list(unread) if is_last else instruction.reads:
                load = unread.get(due)
                for value in load.writes if load else ():
                    del unread[value]
                    long = liveness.intervals[value][-1][1] > liveness.slot(index, position) + _LONG
                    if long and value.bank is bank and value not in whole:
                        names[value] = Value(bank)
                        copies[instruction].append(copy(names[value], value, instruction))
            if not names.keys().isdisjoint(instruction.reads):
                instruction.set_uses(renamed(instruction.uses, names))
            if instruction.opcode.loads and len(instruction.writes) > 1 and not liveness.flow.depth(index):
                unread.update(dict.fromkeys(instruction.writes, instruction))
        for edge in block.edges:
            edge.rename(names)
    insert_before(function.blocks, copies)
