"""The numbers of the model that are fitted to timings on silicon. `fitted.py` has their values."""

from typing import NamedTuple


class Calibration(NamedTuple):
    launch_microseconds: float  # of every launch, beside its cycles
    turnover_microseconds: float  # from the end of a workgroup to the start of the next in its place

    # Sustained rates, as shares of the peak.
    hbm_efficiency: float
    fabric_efficiency: float
    l2_efficiency: float
    atomic_efficiency: float  # of HBM's peak
    l1_in_flight: float  # the share of L1's size that accesses under way can fill

    # Picojoules at the nominal clock, on gfx950.
    multiply_add: float  # in a 16 x 16 MFMA of 16-bit inputs
    vector_operation: float  # of one lane
    lds_byte: float
    l2_byte: float
    fabric_byte: float
    hbm_byte: float

    narrow_inputs: float  # multiplies the energy of an MFMA's cycle, each time that its inputs' bits halve
    wide_mfma: float  # multiplies it for 32 x 32 results, which move twice the accumulators
    process: float  # multiplies the energy of work on the compute chiplets, against gfx950's
    clock_power: float  # the share of the board's limit that stalled compute units take at the nominal clock
    voltage_exponent: float  # the energy of work on the chiplets goes with the clock to this power
