"""Written by `python -m benchmarks.validate_model --write`."""

from wavec.emulator.timing.calibration import Calibration

_GFX950 = Calibration(
    launch_microseconds=3.11,
    turnover_microseconds=0.579,
    hbm_efficiency=0.715,
    fabric_efficiency=0.813,
    l2_efficiency=0.42,
    atomic_efficiency=0.164,
    l1_in_flight=0.635,
    multiply_add=0.79,
    vector_operation=4.18,
    lds_byte=16.4,
    l2_byte=6.94,
    fabric_byte=17.4,
    hbm_byte=40.9,
    narrow_inputs=1.28,
    wide_mfma=1.16,
    process=1.0,
    clock_power=0.398,
    voltage_exponent=0.892,
)
FITTED = {"gfx942": _GFX950._replace(atomic_efficiency=0.288, process=2.11), "gfx950": _GFX950}

# The median relative error, and that of nine in ten, on a family of kernels that the fit never saw.
ERRORS = {"gfx942": (0.095, 0.264), "gfx950": (0.063, 0.173)}
