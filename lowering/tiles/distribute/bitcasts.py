"""Lowers bitcasts that change the width of elements."""

from wavec.dialect import ops, types
from wavec.dialect.build import value
from wavec.dialect.layout import Coordinate, layout_of, with_axis
from wavec.dialect.mlir import ir
from wavec.lowering.tiles import scalars
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.fragments import ChunkedFragment, Fragment
from wavec.lowering.tiles.distribute.thread import Thread, lower


@lower.register
def _bitcast(op: ops.Bitcast, thread: Thread) -> Fragment:
    source, runs, layout = thread.fragments[op.tile], layout_of(op.tile), layout_of(op.result)
    last, old, new = len(layout.shape) - 1, types.bits_of(op.tile), types.bits_of(op.result)
    # Where threads share out the parts of one element, each shifts its own to where thread 0 has them.
    offsets = [digit.step * new if digit and digit.axis == last else 0 for digit in layout.threads]
    shift = thread.weighted([offset * (offset < old) for offset in offsets])
    if new > old:
        runs = op.carried(layout, runs.shape)
    else:
        layout = layout.with_vector(op.carried(runs, layout.shape).vector)

    def emit(first: Coordinate) -> ir.Value:
        chunk = source.chunk(runs, with_axis(first, last, first[last] * new // old))
        if not isinstance(shift, int):
            words = vectors.bitcast(chunk, word := types.integer(old))
            amount = (
                shift if old == 32 else value("arith.trunci" if old < 32 else "arith.extui", [shift], word)
            )
            chunk = scalars.binary("shrui", words, vectors.splat(amount, vectors.length(words)))
        return vectors.from_bytes(vectors.to_bytes(chunk), op.element)

    return ChunkedFragment(op.element, layout, emit).emitted()
