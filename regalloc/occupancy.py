"""Chooses the waves that share a SIMD, for a kernel that does not say: a few registers never cost one."""

from wavec.machine.budget import GRANULE, HEADROOM, Budget, resident_waves
from wavec.machine.flow import Flow
from wavec.machine.ir import AGPR, VGPR, Function
from wavec.regalloc.liveness import Liveness

_FEW = GRANULE  # registers by which a kernel may be over, if it can spill them outside its loops
# With so many waves left, and three quarters of those possible, registers hide latency better than waves.
_ENOUGH_WAVES = 4


def choose_occupancy(function: Function, budget: Budget) -> None:
    if function.waves_per_simd or any(each.pin is AGPR for each in function.instructions()):
        return
    liveness = Liveness(function)
    peak = liveness.peak(VGPR)
    roomy = resident_waves(function, peak + HEADROOM)
    tight = resident_waves(function, peak - _FEW * bool(liveness.flow.loops))
    budget.try_occupancy(roomy if roomy >= _ENOUGH_WAVES and 4 * roomy >= 3 * tight else tight)


def spills_too_much(function: Function) -> bool:
    """Whether the occupancy that was tried costs accesses to scratch in an innermost loop, or in no loop."""
    if not function.scratch_bytes:
        return False
    flow = Flow(function)
    innermost = set(flow.loops).difference(loop.parent for loop in flow.loops)
    often = [block for loop in innermost for block in flow.body(loop) if not block.rare]
    accesses = (each.opcode.name.startswith("scratch") for block in often for each in block.instructions)
    return not innermost or any(accesses)
