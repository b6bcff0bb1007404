"""Every op, by the unit that runs it."""

from wavec.emulator.alu.atomics import ATOMIC_OPS
from wavec.emulator.alu.conversions import CONVERSION_OPS
from wavec.emulator.alu.floats import FLOAT_OPS
from wavec.emulator.alu.helpers import HELPER_OPS
from wavec.emulator.alu.integers import INTEGER_OPS
from wavec.emulator.alu.scalar import SCALAR_OPS

ONE_LANE_OPS = SCALAR_OPS | ATOMIC_OPS
VECTOR_OPS = INTEGER_OPS | FLOAT_OPS | CONVERSION_OPS | HELPER_OPS
