"""The loops of a function, read off its layout, and the values that flow between its blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from heapq import heappop, heappush
from typing import TypeVar

from wavec.machine.ir import READS, WRITES, Block, Edge, Function, Value

_S = TypeVar("_S")


@dataclass(slots=True, eq=False)
class Loop:
    first: int  # block numbers, inclusive
    last: int
    parent: Loop | None
    depth: int
    preheader: int | None  # the only block that enters the loop, if there is just one


class Flow:
    """Block numbers, incoming edges, and the innermost loop around each block."""

    def __init__(self, function: Function) -> None:
        self.blocks = function.blocks
        self.number = {block: index for index, block in enumerate(self.blocks)}
        self.incoming: list[list[tuple[int, Edge]]] = [[] for _ in self.blocks]
        for index, block in enumerate(self.blocks):
            for edge in block.edges:
                self.incoming[self.number[edge.target]].append((index, edge))
        self.loops: list[Loop] = []
        self.loop_of: list[Loop | None] = []
        loop = None
        for index, edges in enumerate(self.incoming):
            while loop and loop.last < index:
                loop = loop.parent
            last = max((source for source, _ in edges), default=-1)
            if last >= index:
                entries = [source for source, _ in edges if source < index]
                preheader = entries[0] if len(entries) == 1 else None
                loop = Loop(index, last, loop, loop.depth + 1 if loop else 1, preheader)
                self.loops.append(loop)
            self.loop_of.append(loop)

    def depth(self, index: int) -> int:
        loop = self.loop_of[index]
        return loop.depth if loop else 0

    def frequency(self, index: int) -> int:
        """A guess at how often a block runs."""
        return (1 << 4 * self.depth(index)) >> 3 * self.blocks[index].rare or 1

    def body(self, loop: Loop) -> list[Block]:
        return self.blocks[loop.first : loop.last + 1]


class Dominators:
    def __init__(self, flow: Flow) -> None:
        self.parents = [0]  # each block's immediate dominator
        for index, edges in enumerate(flow.incoming[1:], 1):
            self.parents.append(reduce(self.common, [source for source, _ in edges if source < index] or [0]))

    def common(self, first: int, second: int) -> int:
        while first != second:
            first, second = min(first, second), self.parents[max(first, second)]
        return first


def live_sets(function: Function, flow: Flow) -> list[set[Value]]:
    """The values live at the end of each block, its edges' arguments included."""
    live_in: list[set[Value]] = [set() for _ in function.blocks]
    live_out: list[set[Value]] = [set() for _ in function.blocks]
    for index in reversed(range(len(function.blocks))):
        block, live = function.blocks[index], live_out[index]
        for edge in block.edges:
            live |= live_in[flow.number[edge.target]]
            live.update(edge.values())
        live_in[index] = live.union(*map(READS, block.instructions))
        live_in[index].difference_update(block.parameters, *map(WRITES, block.instructions))
    for loop in flow.loops:  # what is live into a loop is live all through it
        for index in range(loop.first, loop.last + 1):
            live_out[index] |= live_in[loop.first]
    return live_out


def to_fixed_point(
    function: Function,
    start: _S,
    run: Callable[[int, _S], _S],
    join: Callable[[_S, _S], _S],
    cross: Callable[[Edge, _S], _S] = lambda _, state: state,
) -> None:
    """Forward dataflow: runs each block, by its number, until the state in which it is entered is stable."""
    numbers = {block: index for index, block in enumerate(function.blocks)}
    states, work = {0: start}, [0]
    while work:
        index = heappop(work)
        leaving = run(index, states[index])
        for edge in function.blocks[index].edges:
            target, arriving = numbers[edge.target], cross(edge, leaving)
            joined = join(states.get(target, arriving), arriving)
            if joined != states.get(target):
                states[target] = joined
                if target not in work:
                    heappush(work, target)
