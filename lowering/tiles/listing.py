"""Lists each tile's layout and each conversion between layouts, by source line."""

from collections.abc import Iterator

from wavec.dialect import ops, types
from wavec.dialect.build import walk
from wavec.dialect.layout import layout_of
from wavec.dialect.mlir import ir, source_location
from wavec.lowering.tiles.conversions import needs_lds
from wavec.lowering.tiles.kernel import tile_kernels
from wavec.lowering.tiles.layouts import assign_layouts
from wavec.machine.targets import Target

_LEGEND = "# axis:step is the digit of the coordinates that a bit of the index stands for; - replicates\n"


def list_layouts(module: ir.Operation, target: Target) -> str:
    """Assigns the layouts, in place."""
    lines: list[str] = []
    for kernel in tile_kernels(module):
        with kernel.context, kernel.location:
            assign_layouts(kernel, target)
            lines += dict.fromkeys(line for op in walk(kernel) for line in _describe(op, target))
    return _LEGEND + "".join(lines)


def _describe(op: ir.Operation, target: Target) -> Iterator[str]:
    place = source_location(op.location)
    for tile in filter(types.is_tile, op.results):
        layout = layout_of(tile)
        if ops.Convert.matches(op):
            source = layout_of(op.operands[0])
            how = "through LDS" if needs_lds(op, target) else "in registers"
            yield f"{place}: converts {types.describe(tile)} {how}, from {source} to {layout}\n"
        else:
            yield f"{place}: {op.name} gives {types.describe(tile)} as {layout}\n"
