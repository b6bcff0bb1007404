"""Fits the model's calibration to points, by robust least squares on the logarithms of their times.

The numbers that change a launch's cycles would need every point simulated at every step. So the cycles are
simulated once round `_ANCHOR`, and taken to follow a power law in each of these numbers.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.silicon.modelled import Sampled, simulated
from benchmarks.silicon.points import Point, pairs
from wavec.emulator.timing import gpu, power
from wavec.emulator.timing.calibration import Calibration
from wavec.emulator.timing.parameters import HARDWARE, SIMDS, Hardware

Values = Mapping[str, float]  # by the field's name; with a target's name after it, for that target alone
Floats = NDArray[np.float64]

TARGETS = ("gfx942", "gfx950")
# Round numbers of the expected size, to which a fit is drawn where the points say little.
_PRIOR = {
    "launch_microseconds": 2.0,
    "turnover_microseconds": 0.5,
    "hbm_efficiency": 0.75,
    "fabric_efficiency": 1.0,
    "l2_efficiency": 0.5,
    "atomic_efficiency gfx942": 0.2,
    "atomic_efficiency gfx950": 0.2,
    "l1_in_flight": 1.0,
    "multiply_add": 1.0,
    "vector_operation": 4.0,
    "lds_byte": 4.0,
    "l2_byte": 8.0,
    "fabric_byte": 20.0,
    "hbm_byte": 40.0,
    "narrow_inputs": 1.0,
    "wide_mfma": 1.0,
    "process gfx942": 1.3,
    "clock_power": 0.3,
    "voltage_exponent": 1.0,
}
# Keep these within a third of the fitted values: the power laws hold no further.
_ANCHOR = {
    "turnover_microseconds": 0.45,
    "hbm_efficiency": 0.73,
    "fabric_efficiency": 0.8,
    "l2_efficiency": 0.42,
    "atomic_efficiency gfx942": 0.25,
    "atomic_efficiency gfx950": 0.165,
    "l1_in_flight": 0.65,
}
_ANCHOR_STEP = 0.15  # of a logarithm: the simulation is too rough for a finer one
_PRIOR_WEIGHT = 0.1
_COMPARISON_WEIGHT = (
    4.0  # of the mean ratio of two kernels, which is free of the differences between machines
)
_OUTLIER = 0.05  # larger errors count linearly
_ITERATIONS, _DAMPING, _LONGEST_STEP = 25, 0.05, 0.3
_THROTTLED = 0.5  # launches whose matrix cores are busier are differentiated at the middle clock


def calibrated(target: str, values: Values) -> Hardware:
    own = {name.split()[0]: value for name, value in values.items() if name.split()[1:] in ([], [target])}
    return replace(HARDWARE[target], calibration=Calibration(**{"process": 1.0} | own))


def fit(points: Sequence[Point]) -> dict[str, float]:
    surrogate, measured = _Surrogate(points), np.log([point.microseconds for point in points])
    comparisons = [np.array(places).T for places in pairs(points).values()]

    def residuals(logarithms: Floats) -> Floats:
        errors = np.log(surrogate.microseconds(dict(zip(_PRIOR, np.exp(logarithms), strict=True)))) - measured
        return np.append(errors, [(errors[first] - errors[second]).mean() for first, second in comparisons])

    prior, logarithms = (np.log(list(values.values())) for values in (_PRIOR, _PRIOR | _ANCHOR))
    identity = np.eye(len(prior))
    for _ in range(_ITERATIONS):  # damped Gauss-Newton, with the weights of a pseudo-Huber loss
        errors = residuals(logarithms)
        weights = (1 + (errors / _OUTLIER) ** 2) ** -0.25
        weights[len(points) :] = _COMPARISON_WEIGHT
        slopes = np.array([residuals(logarithms + 1e-3 * unit) - errors for unit in identity]).T / 1e-3
        matrix = np.vstack([slopes * weights[:, None], _PRIOR_WEIGHT * identity, _DAMPING * identity])
        wanted = np.concatenate([-errors * weights, _PRIOR_WEIGHT * (prior - logarithms), 0 * prior])
        logarithms += np.linalg.lstsq(matrix, wanted)[0].clip(-_LONGEST_STEP, _LONGEST_STEP)
    return {name: float(f"{math.exp(value):.3g}") for name, value in zip(_PRIOR, logarithms, strict=True)}


class _Surrogate:
    """The times of all the points at once, with a row in each array for each stage."""

    def __init__(self, points: Sequence[Point]) -> None:
        linearized = [linearize(point) for point in points]
        stages = [stage for each in linearized for stage in each["stages"]]
        self._cycles, self._activity, self._exponents = (np.array(part) for part in zip(*stages, strict=True))
        self._owners = np.repeat(np.arange(len(points)), [len(each["stages"]) for each in linearized])
        self._targets = np.array([point.target for point in points])
        self._other_bytes = np.array([each["other_bytes"] for each in linearized])

    def microseconds(self, values: Values) -> Floats:
        factors = np.exp(self._exponents @ np.log([values[name] / _ANCHOR[name] for name in _ANCHOR]))
        totals = np.zeros(len(self._targets))
        for target in TARGETS:
            hardware, own = calibrated(target, values), self._targets[self._owners] == target
            activity = power.Activity(*self._activity[own].T)
            energy = power.microjoules(
                activity._replace(unit_cycles=activity.unit_cycles * factors[own]), hardware
            )
            _, times = power.settle(energy, list(self._cycles[own].T * factors[own]), hardware)
            totals += np.bincount(self._owners[own], times, len(totals))
            for place in np.flatnonzero((self._targets == target) & (self._other_bytes > 0)):
                totals[place] += hardware.streaming_microseconds(self._other_bytes[place])
        return totals


@functools.cache
def linearize(point: Point) -> Any:
    def answer(sampled: Sampled) -> dict[str, Any]:
        return {
            "stages": [_linearize_stage(stage, point.target) for stage in sampled.stages],
            "other_bytes": sampled.other_bytes,
        }

    return simulated(point, (_ANCHOR, _ANCHOR_STEP, _THROTTLED), answer)


def _linearize_stage(samples: gpu.Samples, target: str) -> tuple[list[float], list[float], list[float]]:
    """Its cycles at each clock, its activity, and its cycles' exponent of each of the anchor's numbers."""
    hardware = calibrated(target, _PRIOR | _ANCHOR)
    courses = [gpu.at_one_clock(samples, hardware.throttled(share)) for share in power.CLOCKS]
    activity = courses[0].activity
    clock = int(activity.matrix_cycles / SIMDS / hardware.compute_units > _THROTTLED * courses[0].cycles)

    def exponent(name: str) -> float:
        changed = calibrated(target, _PRIOR | _ANCHOR | {name: _ANCHOR[name] * math.exp(-_ANCHOR_STEP)})
        if changed == hardware or (name.startswith("atomic") and not courses[0].run.busy["atomics"]):
            return 0.0
        cycles = gpu.at_one_clock(samples, changed.throttled(power.CLOCKS[clock])).cycles
        return math.log(courses[clock].cycles / cycles) / _ANCHOR_STEP

    return [float(course.cycles) for course in courses], [*map(float, activity)], [*map(exponent, _ANCHOR)]
