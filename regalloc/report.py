"""Explains to the author why a kernel does not fit in its registers."""

from bisect import bisect_right
from collections import Counter

from wavec.errors import CompileError, Location
from wavec.machine.budget import Budget
from wavec.machine.ir import AGPR, SGPR, VGPR, Bank, Function, Value
from wavec.regalloc.liveness import SLOT, Liveness
from wavec.remarks import Remark

BANK_NAMES = {SGPR: "SGPR", VGPR: "VGPR", AGPR: "AGPR", Bank.LANE: "VGPR lane", Bank.SCRATCH: "scratch"}
_LINES_SHOWN = 6


def spill_remarks(function: Function) -> list[Remark]:
    """One for each line whose values went to scratch. A spill to another register costs only a move."""
    counts = Counter(spill.location for spill in function.spills if spill.home is Bank.SCRATCH)
    advice = "use smaller tiles, more waves or a lower `waves_per_simd`"
    return [
        Remark(
            location or function.location,
            "spill",
            f"{count} of the registers made here live in scratch memory, since a wave has too few: {advice}",
        )
        for location, count in counts.items()
    ]


def pressure_error(liveness: Liveness, bank: Bank, budget: Budget, problem: str) -> CompileError:
    """Points at the peak of the pressure, and lists the lines that made most of what is live there."""
    function, name, limit = liveness.function, BANK_NAMES[bank], budget.banks()[bank]
    pressure = liveness.pressure(bank)
    peak = max(pressure)
    point = pressure.index(peak)
    index = bisect_right(liveness.starts, point) - 1
    position = max((point - liveness.starts[index]) // SLOT - 1, 0)
    origins: dict[Value, Location | None] = {
        value: instruction.location for instruction in function.instructions() for value in instruction.writes
    }
    for block in reversed(function.blocks):  # a loop's value is named after its update
        for edge in block.edges:
            for parameter, argument in edge.bindings():
                if isinstance(argument, Value) and argument in origins:
                    origins.setdefault(parameter, origins[argument])
    live = Counter(
        f"{origin.file}:{origin.line}"
        if (origin := origins.get(value))
        else "the kernel's inputs and constants"
        for value, intervals in liveness.intervals.items()
        if value.bank is bank and any(start <= point < end for start, end in intervals)
    )
    lines = [
        f"{function.name} {problem}: its peak pressure is {peak} {name}s, here, and the budget is {limit}"
    ]
    if peak <= limit:
        lines[0] += ", which leaves too little for aligned tuples and for spill code"
    lines += [f"  {count} {name}s from {origin}" for origin, count in live.most_common(_LINES_SHOWN)]
    location = function.blocks[index].instructions[position].location
    return CompileError("\n".join(lines), location or function.location)
