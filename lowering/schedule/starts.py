"""Makes instructions of the constants that a loop's vector variables start from.

Left on an edge, they would be written after everything else. Before the test that enters the loop, the
scheduler can put them among the loads that fill a pipeline, and they serve the path that skips the loop too.
"""

from wavec.lowering.schedule.graph import scc_runs
from wavec.machine.budget import SIMDS, waves_per_workgroup
from wavec.machine.flow import Flow, Loop
from wavec.machine.ir import AGPR, VGPR, WRITES_EXEC, Function, Instruction, Value
from wavec.machine.opcodes import OPCODES, VMEM
from wavec.regalloc.moves import is_inline

_MOVES = {VGPR: OPCODES["v_mov_b32"], AGPR: OPCODES["v_accvgpr_write_b32"]}


def write_starts_early(function: Function) -> None:
    if function.waves_per_simd * SIMDS > max(waves_per_workgroup(function), SIMDS):
        return  # other workgroups keep the SIMD busy meanwhile
    flow = Flow(function)
    for loop in flow.loops:
        if loop.preheader is not None and loop.depth == 1:
            _write_starts(flow, loop, loop.preheader)


def _write_starts(flow: Flow, loop: Loop, preheader: int) -> None:
    header, latch = flow.blocks[loop.first], flow.blocks[loop.last]
    if len(flow.incoming[preheader]) != 1 or len(latch.edges) != 2:
        return
    guard = flow.blocks[flow.incoming[preheader][0][0]]
    (entry, *_), (again, leave) = flow.blocks[preheader].edges, latch.edges
    skip = next((edge for edge in guard.edges if edge.target is leave.target), None)
    loads = any(each.opcode.unit is VMEM and each.opcode.loads for each in guard.instructions)
    if skip is None or not loads or again.target is not header or any(map(WRITES_EXEC, guard.instructions)):
        return
    results = {value: position for position, value in enumerate(leave.arguments)}
    moves = []
    entry.arguments, skip.arguments = list(entry.arguments), list(skip.arguments)  # a snapshot has the old
    for position, (parameter, start) in enumerate(zip(header.parameters, entry.arguments, strict=True)):
        if isinstance(start, int) and is_inline(start) and parameter.bank in _MOVES:
            written = entry.arguments[position] = Value(parameter.bank)
            moves.append(Instruction(_MOVES[parameter.bank], ((written,),), (start,)))
            result = results.get(again.arguments[position])
            if result is not None and skip.arguments[result] == start:
                skip.arguments[result] = written
    ending = len(guard.instructions) - len(scc_runs(guard.instructions)[-1])
    guard.instructions = [*guard.instructions[:ending], *moves, *guard.instructions[ending:]]
