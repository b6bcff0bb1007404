"""What a launch on the emulator takes and gives back. Importing this does not import numba."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Triple = tuple[int, int, int]


class KernelWarning(UserWarning):
    """A kernel breaks a rule of the hardware, in a way that is known to work."""


class Region(NamedTuple):
    """A range of host memory that a kernel may touch. Pointers are host addresses."""

    address: int
    size: int
    name: str = ""
    writable: bool = True


@dataclass(frozen=True)
class Settings:
    """How the emulator runs a kernel, and what it looks for."""

    checks: bool = True  # waits, wait states, errata and races in a workgroup; bounds are always checked
    strict: bool | None = None  # make faults of warnings; by default, in code that wavec compiled
    seed: int | None = None  # shuffles the order of waves and workgroups
    max_instructions: int = 10_000_000  # of one wave
    global_races: bool = False  # find races on global memory between workgroups
    stop_on_nan: bool = False  # stop at the first NaN that an instruction makes or reads
    buffer_bounds: Literal["silicon", "manual"] = "silicon"  # "manual" leaves out the scalar offset
    threads: int | None = None  # by default, one for each core
    progress: bool = True  # show a bar on a terminal, once a launch has run for two seconds
    prints: bool = True  # pass on what the kernel gives to printf
    workgroups: tuple[Triple, ...] | None = None  # run only these
    trace: bool = False  # record what each wave executes: choose a few `workgroups`
    # For the profiler, which wants a wave's path without its results. Both are sets of instruction indices.
    only: frozenset[int] | None = None  # pass over all others, unchecked
    address_only: frozenset[int] = frozenset()  # find the addresses of these, but move no data


class WaveTrace(NamedTuple):
    """What one wave executed. Row `i` of the others is its `i`-th LDS or vector memory instruction."""

    instructions: NDArray[np.int32]  # indices into the decoded program, in order
    addresses: NDArray[np.uint64]  # [accesses, 64]: LDS byte addresses (before offsets), or global ones
    lanes: NDArray[np.uint64]  # [accesses]: the mask of lanes that were on and in range
    m0: NDArray[np.uint64]  # [accesses]: where a load straight into LDS puts its data


@dataclass(frozen=True)
class Report:
    instructions: int  # wave instructions executed
    opcodes: dict[str, int]  # how often each was executed
    work: NDArray[np.int64] = field(repr=False)  # instructions of each workgroup, with those passed over
    traces: dict[Triple, list[WaveTrace]] = field(default_factory=dict)
    warnings: dict[int, str] = field(default_factory=dict)  # the pattern at each address, said before or not
