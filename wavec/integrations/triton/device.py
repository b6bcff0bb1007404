"""The emulated GPU that Triton and torch are shown."""

from collections import Counter
from typing import Any
from weakref import WeakSet

from wavec.emulator.timing.parameters import HARDWARE
from wavec.errors import LaunchError
from wavec.profiler import launches
from wavec.runtime.launch import Launch
from wavec.runtime.selection import Selection, current


class Device:
    """`launches` counts the kernels launched so far, and `opcodes` the wave instructions that they ran."""

    def __init__(self, selection: Selection) -> None:
        assert selection.target
        self.target = selection.target
        self.hardware = HARDWARE[self.target]
        self.launches = 0
        self.opcodes: Counter[str] = Counter()
        self.clock: float | None = None  # in modelled microseconds; the first timing event starts it
        self.exposed: WeakSet[Any] = WeakSet()  # storages whose address the program took
        self._selection = selection

    def run(self, launch: Launch) -> None:
        if (wanted := current().target) not in (None, self.target):
            raise LaunchError(
                f"Triton compiles for {self.target} here, not {wanted}: "
                "give the target to `wavec.integrations.triton.use`"
            )
        self.launches += 1
        if self.clock is not None and 0 not in launch.grid and not launches.is_trial():
            self.clock += launches.model(launch).microseconds
        settings = current().settings or self._selection.settings  # a new thread inherits no selection
        self.opcodes.update(launch.run(selection=Selection("emulator", self.target, settings)).opcodes)
