"""The kernel descriptor, and the state in which it has a wave start."""

import math
import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavec.emulator import instruction as ids
from wavec.emulator.layout import HARDWARE_REGISTERS, LDS_APERTURE, MODE, POISON, SCRATCH_APERTURE
from wavec.emulator.settings import Triple
from wavec.errors import LaunchError

_FIELDS = struct.Struct("<II36xIIIHH4x")
_PRIVATE_DESCRIPTOR = (0, 1 << 31, 0xFFFFFFFF, 0x00EA4FAC)  # swizzled, and adds the lane's number
_DYNAMIC_STACK_BYTES = 16 * 1024


def _bits(word: int, offset: int, size: int = 1) -> int:
    return word >> offset & ((1 << size) - 1)


def _halves(address: int) -> tuple[int, int]:
    return address & 0xFFFFFFFF, address >> 32


class Descriptor(NamedTuple):
    lds_bytes: int
    scratch_bytes: int  # of a lane
    vector_registers: int  # VGPRs and AGPRs together
    scalar_registers: int
    accum_offset: int
    mode: int
    user_sgprs: int
    enabled_pointers: int  # a bit for each of the user SGPRs that the ABI defines
    preload: range  # dwords of the arguments
    workgroup_ids: tuple[bool, ...]
    has_workgroup_info: bool
    has_scratch: bool
    thread_id_axes: int

    @classmethod
    def parse(cls, data: bytes) -> "Descriptor":
        lds, scratch, rsrc3, rsrc1, rsrc2, properties, preload = _FIELDS.unpack(data)
        scratch += _DYNAMIC_STACK_BYTES * _bits(properties, 11)
        return cls(
            lds_bytes=lds,
            scratch_bytes=-(-scratch // 4) * 4 * _bits(rsrc2, 0),
            vector_registers=8 * (_bits(rsrc1, 0, 6) + 1),
            scalar_registers=16 * (_bits(rsrc1, 6, 4) // 2 + 1),
            accum_offset=4 * (_bits(rsrc3, 0, 6) + 1),
            mode=_bits(rsrc1, 12, 8) | _bits(rsrc1, 21) << 8 | _bits(rsrc1, 23) << 9 | _bits(rsrc1, 26) << 23,
            user_sgprs=_bits(rsrc2, 1, 5),
            enabled_pointers=_bits(properties, 0, 7),
            preload=range(preload >> 7, (preload >> 7) + _bits(preload, 0, 7)),
            workgroup_ids=tuple(bool(_bits(rsrc2, 7 + axis)) for axis in range(3)),
            has_workgroup_info=bool(_bits(rsrc2, 10)),
            has_scratch=bool(_bits(rsrc2, 0)),
            thread_id_axes=_bits(rsrc2, 11, 2) + 1,
        )

    @property
    def entry_offset(self) -> int:
        """Firmware that preloads arguments skips the code that loads them."""
        return 256 if self.preload else 0

    @property
    def workgroup_id_registers(self) -> list[int]:
        """-1 for an axis that has none."""
        enabled = self.workgroup_ids
        return [self.user_sgprs + sum(enabled[:axis]) if enabled[axis] else -1 for axis in range(3)]

    def dispatch_packet(self, grid: Triple, block: Triple, lds_bytes: int, arguments: int) -> bytes:
        threads = (min(groups * size, 0xFFFFFFFF) for groups, size in zip(grid, block, strict=True))
        return struct.pack(
            "<2xH3H2x3III8xQ16x", 3, *block, *threads, self.scratch_bytes, lds_bytes, arguments
        )

    def initial_state(
        self, target: str, block: Triple, arguments: NDArray[np.uint32], packet: int
    ) -> NDArray[np.uint32]:
        """For each wave, its 256 scalar registers and then v0. The core adds the workgroup's ids."""
        threads = math.prod(block)
        waves = -(-threads // 64)
        state = np.full((waves, 256 + 64), POISON, np.uint32)
        user = self._user_sgprs(arguments, packet)
        state[:, : len(user)] = user
        numbers = np.arange(waves)
        system = self.user_sgprs + sum(self.workgroup_ids)
        if self.has_workgroup_info:
            state[:, system] = waves | numbers << 6 | (numbers == 0) << 31
        scratch_offsets = numbers * 64 * self.scratch_bytes
        if target != "gfx90a":
            state[:, ids.FLAT_SCRATCH], state[:, ids.FLAT_SCRATCH + 1] = scratch_offsets, SCRATCH_APERTURE
        elif self.has_scratch:
            state[:, system + self.has_workgroup_info] = scratch_offsets
        state[:, HARDWARE_REGISTERS:256] = 0
        state[:, MODE] = self.mode

        thread = np.arange(64 * waves).reshape(waves, 64)
        state[:, ids.EXEC : ids.EXEC + 2] = np.packbits(thread < threads, 1, bitorder="little").view(
            np.uint32
        )
        axes = thread % block[0], thread // block[0] % block[1], thread // (block[0] * block[1])
        packed = sum(axis << 10 * place for place, axis in enumerate(axes[: self.thread_id_axes]))
        state[:, 256:] = np.where(thread < threads, packed, POISON)
        return state

    def _user_sgprs(self, arguments: NDArray[np.uint32], packet: int) -> list[int]:
        defined = (
            _PRIVATE_DESCRIPTOR,
            _halves(packet),
            (0, 0),  # the queue
            _halves(arguments.ctypes.data),
            (0, 0),  # the dispatch's id
            (0, SCRATCH_APERTURE),
            (self.scratch_bytes,),
        )
        values = [
            value for bit, part in enumerate(defined) if self.enabled_pointers >> bit & 1 for value in part
        ]
        values += arguments[self.preload.start : self.preload.stop].tolist()
        if len(values) > self.user_sgprs:
            raise LaunchError(f"the descriptor enables {len(values)} user SGPRs but counts {self.user_sgprs}")
        return values


APERTURES = {
    ids.SHARED_BASE: LDS_APERTURE << 32,
    ids.SHARED_LIMIT: LDS_APERTURE << 32 | 0xFFFFFFFF,
    ids.PRIVATE_BASE: SCRATCH_APERTURE << 32,
    ids.PRIVATE_LIMIT: SCRATCH_APERTURE << 32 | 0xFFFFFFFF,
}
