"""Switches that change how a kernel is compiled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Each field is also a keyword of `wavec.compile` and a `-D` name."""

    max_vgprs: int | None = None  # VGPRs and AGPRs together, below what the occupancy allows
    max_sgprs: int | None = None
    chiplets: int | None = None  # what `wl.chiplets()` gives, if not the number that is usual for the target
    force_waits: bool = False  # drain every counter after every instruction, to bisect a fault
    check_allocation: bool = False  # run the symbolic checker on the register allocation
    verify: bool = False  # check the IR after every pass
    debug: bool = False  # compile `wl.print` and `wl.check` in
    print_after_all: bool = False  # write the IR to standard error after each pass
