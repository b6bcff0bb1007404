"""Register hints: the registers that some values should get, if they are free."""

from wavec.machine.abi import input_registers
from wavec.machine.ir import SGPR, Function, Special, Value
from wavec.machine.opcodes import SALU
from wavec.machine.registers import VCC_NUMBER


def register_hints(function: Function) -> dict[Value, int]:
    """Inputs should stay where they arrive. In VCC, a comparison and its selects take half the bytes."""
    hints = dict.fromkeys(_select_masks(function), VCC_NUMBER)
    arrival = input_registers(function)
    for kind, values in function.inputs.items():
        for value, register in zip(values, arrival[kind], strict=True):
            if value.bank is register.bank:
                hints[value] = register.register
    return hints


def _select_masks(function: Function) -> set[Value]:
    """The low halves of the comparisons that only selects and the scalar unit read."""
    masks: set[Value] = set()
    for instruction in function.instructions():
        if Special.VCC in instruction.defs:  # the function keeps VCC for itself
            return set()
        name = instruction.opcode.name
        if name.startswith("v_cmp_"):
            masks.update(instruction.writes[:1])
        if masks and instruction.opcode.unit is not SALU:
            for operand in instruction.uses[:2] if name == "v_cndmask_b32" else instruction.uses:
                if type(operand) is tuple and operand[0].bank is SGPR:
                    masks.difference_update(operand)
    return masks
