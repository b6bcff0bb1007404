"""One compiled kernel: its code, its text and its figures."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wavec.debug import ARGUMENT_PREFIX
from wavec.runtime.codeobject import Kernel
from wavec.runtime.parameters import Parameter, read_parameters


class Binary:
    """Without `asm` or `stats`, they are worked out from the code object when asked for."""

    def __init__(
        self, kernel: Kernel, asm: str | None = None, stats: Mapping[str, Any] | None = None
    ) -> None:
        self.kernel = kernel
        self._asm = asm
        self._stats = stats

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """Those that the caller passes."""
        return tuple(each for each in self._all_parameters if each is not self.debug_buffer)

    @cached_property
    def debug_buffer(self) -> Parameter | None:
        """The parameter through which `wl.print` and `wl.check` report, if they were compiled in."""
        return next((each for each in self._all_parameters if each.name.startswith(ARGUMENT_PREFIX)), None)

    @property
    def hsaco(self) -> bytes:
        return self.kernel.code_object.data

    @property
    def asm(self) -> str:
        if self._asm is None:
            self._asm = f"{self.kernel.symbol}:\n" + "".join(f"\t{line}\n" for line in self._decode())
        return self._asm

    @property
    def stats(self) -> dict[str, Any]:
        if self._stats is None:
            metadata = self.kernel.metadata
            agprs = metadata.get(".agpr_count", 0)
            self._stats = {
                "vgprs": metadata.get(".vgpr_count", 0) - agprs,
                "agprs": agprs,
                "sgprs": metadata.get(".sgpr_count", 0),
                "lds_bytes": self.kernel.lds_bytes,
                "scratch_bytes": self.kernel.scratch_bytes,
                "spills": metadata.get(".vgpr_spill_count", 0) + metadata.get(".sgpr_spill_count", 0),
                "instructions": len(self._decode()),
                "seconds": 0.0,
            }
        return dict(self._stats)

    @cached_property
    def _all_parameters(self) -> tuple[Parameter, ...]:
        return read_parameters(self.kernel)

    def _decode(self) -> list[str]:
        from wavec.emulator.decode import decode_kernel

        return [instruction.text for instruction in decode_kernel(self.kernel)]
