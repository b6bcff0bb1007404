"""One thread's part of a tile."""

from collections.abc import Callable, Sequence

from wavec.dialect.build import value
from wavec.dialect.layout import Coordinate, Layout, moved
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.distribute import vectors
from wavec.lowering.tiles.distribute.vectors import Place
from wavec.lowering.tiles.windows import whole_byte_run

_DEEPEST_LOOK_UP = 16


class Fragment:
    """Knows which vector holds each element. Coordinates are thread 0's; each thread adds its own position.

    Transposing, slicing and broadcasting only change where elements are looked up, and emit nothing.
    """

    def __init__(self, element: ir.Type, find: Callable[[Coordinate], Place], depth: int = 0) -> None:
        self.element = element
        self.find = find
        self.depth = depth  # of the calls that a look-up makes

    def chunk(self, layout: Layout, first: Coordinate) -> ir.Value:
        coordinates = [moved(first, offset) for offset in layout.chunk_offsets]
        places = list(map(self.find, coordinates))
        return self._bytes(places) if vectors.is_packed(self.element) else vectors.assemble(places)

    def at(self, coordinate: Coordinate) -> ir.Value:
        return vectors.extract(*self.find(coordinate))

    def chunks(self, layout: Layout) -> list[ir.Value]:
        return [self.chunk(layout, first) for first in layout.chunks]

    def _bytes(self, places: Sequence[Place]) -> ir.Value:
        """Packed elements move as whole bytes where they stay together in them."""
        bits = self.element.width
        run = whole_byte_run(bits)
        firsts, size = places[::run], run * bits // 8
        if places == [(source, at - at % run + step) for source, at in firsts for step in range(run)]:
            return vectors.assemble(
                [(source, at // run * size + byte) for source, at in firsts for byte in range(size)]
            )
        return vectors.packed(
            vectors.assemble([(vectors.bitcast(source, self.element), at) for source, at in places])
        )


def looked_up(sources: Sequence[Fragment], layout: Layout, find: Callable[[Coordinate], Place]) -> Fragment:
    """A fragment whose elements are those of others. A long chain of these is cut short by a table."""
    element, depth = sources[0].element, 1 + max(source.depth for source in sources)
    if depth < _DEEPEST_LOOK_UP:
        return Fragment(element, find, depth)
    return Fragment(element, {at: find(at) for at in layout.with_vector([]).chunks}.__getitem__)


class ChunkedFragment(Fragment):
    """A fragment made of the chunks of a layout, each emitted when it is first asked for."""

    def __init__(self, element: ir.Type, layout: Layout, emit: Callable[[Coordinate], ir.Value]) -> None:
        super().__init__(element, self._find)
        self._layout = layout
        self._emit = emit
        self._emitted: dict[Coordinate, ir.Value] = {}

    def chunk(self, layout: Layout, first: Coordinate) -> ir.Value:
        return self._own(first) if layout.vector == self._layout.vector else super().chunk(layout, first)

    def _own(self, first: Coordinate) -> ir.Value:
        if first not in self._emitted:
            self._emitted[first] = self._emit(first)
        return self._emitted[first]

    def _find(self, coordinate: Coordinate) -> Place:
        first, index = self._layout.locate(coordinate)
        return self._own(first), index

    def emitted(self) -> "ChunkedFragment":
        """Emits every chunk here and now."""
        self.chunks(self._layout)
        return self


def chunk_types(element: ir.Type, layout: Layout) -> list[ir.Type]:
    return [vectors.vector_type(1 << len(layout.vector), element)] * len(layout.chunks)


def of_chunks(element: ir.Type, layout: Layout, chunks: Sequence[ir.Value]) -> ChunkedFragment:
    return ChunkedFragment(element, layout, dict(zip(layout.chunks, chunks, strict=True)).__getitem__)


def of_elements(layout: Layout, element_at: Callable[[Coordinate], ir.Value]) -> ChunkedFragment:
    runs = [[element_at(moved(first, offset)) for offset in layout.chunk_offsets] for first in layout.chunks]
    kind = vectors.vector_type(len(runs[0]), element := runs[0][0].type)
    return of_chunks(element, layout, [value("vector.from_elements", run, kind) for run in runs])
