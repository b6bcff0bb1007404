"""A launch's grid, block and LDS size, checked against the limits that HIP applies."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, SupportsIndex

from wavec.errors import LaunchError
from wavec.runtime.codeobject import MAX_BLOCK_THREADS, Kernel, Triple
from wavec.usage import LaunchUsageError

Dimensions = SupportsIndex | Sequence[SupportsIndex]

_MAX_GRID = (2**31 - 1, 65_535, 65_535)
_MAX_THREADS_ON_AN_AXIS = 2**32 - 1
_LDS_BYTES = {"gfx90a": 64 * 1024, "gfx942": 64 * 1024, "gfx950": 160 * 1024}


class Geometry(NamedTuple):
    grid: Triple  # in workgroups
    block: Triple
    lds_bytes: int  # beyond what the kernel declares

    @classmethod
    def checked(
        cls, kernel: Kernel, grid: Dimensions | None, block: Dimensions | None, lds_bytes: int
    ) -> "Geometry":
        if grid is None:
            raise LaunchUsageError(f"{kernel.name} declares no grid, so the launch must give one")
        threads = _block(kernel, block)
        groups = as_triple(grid, "grid")
        for axis, count, size, limit in zip("xyz", groups, threads, _MAX_GRID, strict=True):
            if count > (most := min(limit, _MAX_THREADS_ON_AN_AXIS // size)):
                raise LaunchError(f"the grid has {count} workgroups on {axis}, over the limit of {most}")
        return cls(groups, threads, _extra_lds(kernel, lds_bytes))

    def hidden_arguments(self) -> dict[str, int]:
        """By `.value_kind`. Those not named here are zero."""
        used_axes = [axis for axis in range(3) if self.grid[axis] * self.block[axis] > 1]
        return {
            **{f"hidden_block_count_{axis}": count for axis, count in zip("xyz", self.grid, strict=True)},
            **{f"hidden_group_size_{axis}": size for axis, size in zip("xyz", self.block, strict=True)},
            "hidden_grid_dims": max(used_axes, default=0) + 1,
            "hidden_dynamic_lds_size": self.lds_bytes,
        }


def as_triple(given: Dimensions, what: str) -> Triple:
    try:
        sizes = [operator.index(size) for size in (given if isinstance(given, Sequence) else [given])]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise LaunchError(f"the {what} must be one to three whole numbers, none negative, not {given!r}")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


def _block(kernel: Kernel, given: Dimensions | None) -> Triple:
    limit = min(kernel.max_block_threads, MAX_BLOCK_THREADS)
    block = kernel.block if given is None else as_triple(given, "block")
    if block is None:
        raise LaunchUsageError(
            f"{kernel.name} fixes no block size, so the launch must give one, of up to {limit} threads"
        )
    if not 1 <= math.prod(block) <= limit:
        raise LaunchError(f"the block {block} must have 1 to {limit} threads")
    if kernel.block not in (None, block):
        raise LaunchError(f"{kernel.name} was compiled for the block {kernel.block}, not {block}")
    return block


def _extra_lds(kernel: Kernel, given: int) -> int:
    if not isinstance(given, SupportsIndex) or given < 0:
        raise LaunchError(f"lds_bytes must be a whole number that is not negative, not {given!r}")
    if kernel.lds_bytes + given > _LDS_BYTES[kernel.target]:
        raise LaunchError(
            f"{kernel.name} has {kernel.lds_bytes} bytes of LDS and the launch adds {given}, "
            f"but {kernel.target} has {_LDS_BYTES[kernel.target]}"
        )
    return operator.index(given)
