"""What a launch does that takes energy, and the clock at which that keeps within the board's power."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.emulator.timing.accesses import Stream
from wavec.emulator.timing.compute_unit import Run
from wavec.emulator.timing.costs import Kind, Records
from wavec.emulator.timing.parameters import TURN, Hardware
from wavec.targets import WAVE_SIZE

Amount = Any  # a number, or an array with one for each of many launches

CLOCKS = (1.0, 0.7, 0.4)  # the shares of the nominal clock at which a launch is simulated
_STEPS = 16  # of the search for the clock


class Activity(NamedTuple):
    unit_cycles: Amount  # of all the compute units that have work
    # The cycles of all matrix cores, by the bits of the inputs: 16 or more, 8, and fewer.
    matrix16: Amount
    matrix8: Amount
    matrix4: Amount
    # The part of those in MFMAs of 32 x 32.
    wide16: Amount
    wide8: Amount
    wide4: Amount
    vector_operations: Amount  # of single lanes
    lds_bytes: Amount
    l2_bytes: Amount
    fabric_bytes: Amount
    hbm_bytes: Amount

    @property
    def matrix_cycles(self) -> Amount:
        return self.matrix16 + self.matrix8 + self.matrix4


def count(stream: Stream, costs: Records, run: Run) -> NDArray[np.float64]:
    """The fields of `Activity` after the first, for one workgroup."""
    executions = np.bincount(stream.instructions, minlength=len(costs)).astype(float)
    kind, bits = costs["kind"], costs["input_bits"]
    matrix = [costs["matrix_cycles"] * chosen for chosen in (bits > 8, bits == 8, bits < 8)]
    wide = [cycles * costs["is_wide"] for cycles in matrix]
    vector = costs["hold"] // TURN * ((kind == Kind.VECTOR) + 2 * (kind == Kind.PACKED))
    in_lds = (kind >= Kind.LDS_READ) & (kind <= Kind.LDS_SHUFFLE) | costs["fills_lds"]
    lds = in_lds * np.maximum(costs["bytes"], 4) * costs["accesses"]
    issued = np.array([*matrix, *wide, WAVE_SIZE * vector, WAVE_SIZE * lds]) @ executions
    return np.array([*issued, *(run.moved[stage] / run.workgroups for stage in ("l2", "fabric", "hbm"))])


def microjoules(activity: Activity, hardware: Hardware) -> dict[str, Amount]:
    """At the nominal clock. "hbm" has all that lies past L2."""
    fitted = hardware.calibration
    by_bits = (
        (activity.matrix16, activity.wide16),
        (activity.matrix8, activity.wide8),
        (activity.matrix4, activity.wide4),
    )
    weighted_cycles = sum(
        (cycles + wide * (fitted.wide_mfma - 1)) * fitted.narrow_inputs**halvings
        for halvings, (cycles, wide) in enumerate(by_bits)
    )
    work = {
        "matrix": weighted_cycles * hardware.matrix_rates["f16"] * fitted.multiply_add,
        "vector": activity.vector_operations * fitted.vector_operation,
        "lds": activity.lds_bytes * fitted.lds_byte,
        "l2": activity.l2_bytes * fitted.l2_byte,
    }
    busy_microseconds = activity.unit_cycles / hardware.compute_units / hardware.gigahertz / 1000
    return {name: picojoules * fitted.process / 1e6 for name, picojoules in work.items()} | {
        "hbm": (activity.fabric_bytes * fitted.fabric_byte + activity.hbm_bytes * fitted.hbm_byte) / 1e6,
        "clock": busy_microseconds * fitted.clock_power * hardware.watts,
    }


def at_clock(energy: Mapping[str, Amount], share: Amount, hardware: Hardware) -> dict[str, Amount]:
    """A slower clock needs a lower voltage. What lies past L2 keeps its own."""
    factor = share**hardware.calibration.voltage_exponent
    return {name: amount if name == "hbm" else amount * factor for name, amount in energy.items()}


def settle(
    energy: Mapping[str, Amount], cycles: Sequence[Amount], hardware: Hardware
) -> tuple[Amount, Amount]:
    """The highest share of the nominal clock that the power allows, and the launch's microseconds there.

    `cycles` are the launch's at each of `CLOCKS`; between them they are interpolated.
    """

    def microseconds(share: Amount) -> Amount:
        weights = (np.interp(-share, np.negative(CLOCKS), row) for row in np.eye(len(CLOCKS)))
        between = sum(weight * each for weight, each in zip(weights, cycles, strict=True))
        return hardware.calibration.launch_microseconds + between / (share * hardware.gigahertz * 1000)

    share = np.ones_like(cycles[0], float)
    for _ in range(_STEPS):
        headroom = hardware.watts * microseconds(share) / sum(at_clock(energy, share, hardware).values())
        share = np.clip(share * headroom ** (1 / (1 + hardware.calibration.voltage_exponent)), CLOCKS[-1], 1)
    return share, microseconds(share)
