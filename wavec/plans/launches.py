"""Collecting the launches of one op."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from wavec.driver.units import OPTION_NAMES
from wavec.errors import Unsupported
from wavec.lazy import itemsize
from wavec.plans.registry import Registry, Row, Value
from wavec.plans.stages import KernelStage
from wavec.plans.views import View, Workspace
from wavec.targets import Topology

GPU_FLOATS = ("bfloat16", "float16", "float32")
REGISTRY_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}

# Kernels count in 32 bits, and may step a tile or two past the end.
LONGEST_AXIS = 2**31 - 2**16
# HIP counts threads in 32 bits along x, and a workgroup has 1,024 at most.
LARGEST_GRID = (2**22 - 1, 2**16 - 1, 2**16 - 1)

_COPY_TILE = (16, 128)
_FEWEST_ITERATIONS = 4  # in a split of a loop; with fewer, filling the pipeline costs more than is gained


class Request(NamedTuple):
    """What an op's stages are made for."""

    tensors: Mapping[str, View]  # its inputs and outputs, as `Op.arrange` leaves them
    workspace: Workspace
    target: str
    overrides: Mapping[str, Any]  # compiler options, and tuning columns that replace those of the chosen rows
    topology: Topology  # of the very GPU, if the plan is for one


def cdiv(size: int, tile: int) -> int:
    return -(-size // tile)


def round_up(size: int, step: int) -> int:
    return cdiv(size, step) * step


def splits_for(workgroups: int, tiles: int, iterations: int) -> int:
    """How many workgroups split each tile's loop, to bring their number up to `workgroups`."""
    return max(min(workgroups // max(tiles, 1), iterations // _FEWEST_ITERATIONS), 1)


class StageList:
    """Collects the launches of one op, and refuses those that a GPU could not make."""

    def __init__(self, request: Request) -> None:
        self.request, self.allocate = request, request.workspace.allocate
        self.tensors = dict(request.tensors)  # as the kernels see them
        self.stages: list[KernelStage] = []

    def named(self, *names: str) -> dict[str, Any]:
        return {name: self.tensors.get(name) for name in names}

    def row(self, registry: Registry, key: Mapping[str, Value]) -> Row:
        row, overrides = registry.find(self.request.target, key), self.request.overrides
        changed = {
            column.name: overrides[column.name] for column in registry.tuning if column.name in overrides
        }
        return registry.changed(row, changed) if changed else row

    def workgroups(self, row: Row) -> int:
        """The row's `workgroups`, which is for the target's usual GPU, in proportion to this one's size."""
        usual = Topology.of(self.request.target)
        return cdiv(row["workgroups"] * self.request.topology.compute_units, usual.compute_units)

    def splits(self, row: Row, tiles: int, iterations: int) -> int:
        return splits_for(self.workgroups(row), tiles, iterations)

    def launch(
        self,
        name: str,
        kernel: str,
        grid: tuple[int, ...],
        arguments: Mapping[str, View | int | float | None],
        constants: Mapping[str, Any],
        row: Row | None = None,
        main: bool = False,
    ) -> None:
        """Add a launch, unless its grid is empty."""
        x, y, z = (*grid, 1, 1)[:3]
        if 0 in grid:
            return
        for parameter, view in arguments.items():
            if isinstance(view, View) and max(view.shape, default=0) > LONGEST_AXIS:
                raise Unsupported(f"{name}: an index of {parameter} {view.shape} would overflow 32 bits")
        if any(size > limit for size, limit in zip((x, y, z), LARGEST_GRID, strict=True)):
            raise Unsupported(f"{name}: the grid {(x, y, z)} is too large; the largest is {LARGEST_GRID}")
        options = {key: value for key, value in self.request.overrides.items() if key in OPTION_NAMES}
        if (chiplets := self.request.topology.chiplets) != Topology.of(self.request.target).chiplets:
            options.setdefault("chiplets", chiplets)
        tuned = row.constants if row else {}
        source = f"wavec.kernels.{kernel}"
        self.stages.append(
            KernelStage(name, source, {**constants, **tuned, **options}, (x, y, z), arguments, row, main)
        )

    def copy(self, source: View, target: View) -> View:
        """Copy, cropping or padding the last two axes."""
        rows, columns = _COPY_TILE
        bits = f"uint{8 * itemsize(source.dtype)}"
        arguments = {
            name: view.broadcast((1,) * (2 - len(view.shape)) + view.shape)._replace(dtype=bits)
            for name, view in (("source", source), ("target", target))
        }
        *outer, height, width = arguments["target"].shape
        grid = (math.prod(outer) * cdiv(height, rows) * cdiv(width, columns),)
        self.launch("copy", "copy:copy", grid, arguments, {"ROWS": rows, "COLUMNS": columns})
        return target

    def compact(self, view: View) -> View:
        """A contiguous copy in the workspace."""
        return self.copy(view, self.allocate(view.shape, view.dtype))

    def reshape(self, view: View, *shape: int) -> View:
        """An input in another shape, copied if its strides leave no other way. Outputs always allow it."""
        reshaped = view.reshape(*shape) or self.compact(view).reshape(*shape)
        assert reshaped
        return reshaped
