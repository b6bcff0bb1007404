"""Launches with their arguments and a reference: what `run`, `profile`, `tune` and `bench` take."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from wavec.lazy import NDArray
from wavec.references.tolerances import coarse_mfma_tolerance
from wavec.runtime.launch import Launch, Report

# Formats 2 and 4 of an `f8f6f4` MFMA are E2M3 and FP4, whose sums are as exact as float32's.
_COARSE_MFMA = re.compile(r"v_mfma\w*(_[fb][pf]8|_f8f6f4(?!.*cbsz:[24].*blgp:[24]))")


class Outcome(NamedTuple):
    arrays: Mapping[str, NDArray[Any]]  # inputs and outputs
    reports: Sequence[Report]


class Workload(ABC):
    """Its launches share its arrays, so a second run starts from what the first one wrote."""

    name: str
    target: str

    @abstractmethod
    def launches(self) -> list[Launch]:
        """In order, compiled and bound to arrays in host memory."""

    @abstractmethod
    def run(self) -> Outcome:
        """Runs on the back end that `wavec.use` chose; by default a matching GPU, else the emulator."""

    @abstractmethod
    def mismatches(self, outcome: Outcome) -> list[str] | None:
        """A line for each output that differs from the reference, or None if there is no reference."""

    def least_tolerance(self, outcome: Outcome) -> float:
        """What a GPU's FP8 MFMAs need, if any ran. No sum is taken to be longer than the longest axis."""
        on_gpu = any(report.backend == "hip" for report in outcome.reports)
        if not (on_gpu and any(_COARSE_MFMA.search(launch.binary.asm) for launch in self.launches())):
            return 0
        return coarse_mfma_tolerance(max(max(array.shape, default=1) for array in outcome.arrays.values()))
