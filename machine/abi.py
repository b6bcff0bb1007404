"""Where the hardware puts a kernel's inputs."""

from wavec.machine.ir import SGPR, VGPR, Function, Input, Instruction, Operand, Registers, Special
from wavec.machine.opcodes import OPCODES
from wavec.machine.registers import physical

WORKGROUP_IDS = (Input.WORKGROUP_X, Input.WORKGROUP_Y, Input.WORKGROUP_Z)
USER_SGPRS = 2  # the address of the arguments, which every kernel gets
FLAT_SCRATCH_SGPRS = 2


def input_registers(function: Function) -> dict[Input, Registers]:
    """The workgroup's numbers follow the user SGPRs, with no gap for those that are not enabled."""
    registers = {Input.KERNARG: physical(SGPR, 0, USER_SGPRS), Input.WORKITEM: physical(VGPR, 0, 1)}
    for index, name in enumerate(name for name in WORKGROUP_IDS if name in function.inputs):
        registers[name] = physical(SGPR, USER_SGPRS + index, 1)
    return registers


def initialises_scratch(function: Function) -> bool:
    """CDNA2 leaves it to the kernel to point FLAT_SCRATCH at the wave's private memory."""
    return function.scratch_bytes > 0 and function.target.generation == 2


def scratch_prologue(function: Function) -> list[Instruction]:
    """Sets FLAT_SCRATCH, then moves the workgroup's numbers to where they would be without it."""

    def scalar(number: int) -> Registers:
        return physical(SGPR, USER_SGPRS + number, 1)

    def make(name: str, result: Operand, *uses: Operand) -> Instruction:
        return Instruction(OPCODES[name], (result,), uses, location=function.location)

    ids = sum(name in function.inputs for name in WORKGROUP_IDS)
    return [
        make("s_add_u32", Special.FLAT_SCRATCH_LO, scalar(0), scalar(FLAT_SCRATCH_SGPRS + ids)),
        make("s_addc_u32", Special.FLAT_SCRATCH_HI, scalar(1), 0),
        *(make("s_mov_b32", scalar(index), scalar(FLAT_SCRATCH_SGPRS + index)) for index in range(ids)),
    ]
