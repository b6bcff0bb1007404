"""Small helpers on one-dimensional vectors. Elements narrower than a byte travel as bytes."""

from collections.abc import Iterable, Sequence

from wavec.dialect import types
from wavec.dialect.build import create, number_attribute, value
from wavec.dialect.mlir import ir
from wavec.lowering.tiles.numbering import numbered
from wavec.lowering.tiles.windows import whole_byte_run

Place = tuple[ir.Value, int]  # a vector, and an index into it


def is_packed(element: ir.Type) -> bool:
    return bool(1 < element.width < 8)


def in_whole_bytes(count: int, element: ir.Type) -> int:
    """A few packed elements are padded with undefined ones, up to this many."""
    return count + -count % whole_byte_run(element.width)


@numbered
def vector_type(count: int, element: ir.Type) -> ir.Type:
    if is_packed(element):
        return bytes_type(in_whole_bytes(count, element) * element.width // 8)
    return ir.VectorType.get([count], element)


@numbered
def bytes_type(count: int) -> ir.Type:
    return ir.VectorType.get([count], types.integer(8))


def length(vector: ir.Value) -> int:
    return int(vector.type.shape[0])


def registers(values: Iterable[ir.Value]) -> int:
    return sum(-(-length(vector) * int(vector.type.element_type.width) // 32) for vector in values)


@numbered
def splat(scalar: ir.Value, count: int) -> ir.Value:
    return value("vector.broadcast", [scalar], ir.VectorType.get([count], scalar.type))


@numbered
def zeros(of_type: ir.Type) -> ir.Value:
    zero = number_attribute(0, of_type.element_type)
    return value("arith.constant", [], of_type, value=ir.DenseElementsAttr.get_splat(of_type, zero))


def zero_bytes(like: ir.Value) -> ir.Value:
    """As many bytes as a vector has."""
    return zeros(bytes_type(types.bytes_of(like)))


def integers(numbers: Sequence[int]) -> ir.Value:
    items = [ir.IntegerAttr.get(types.integer(32), number) for number in numbers]
    of_type = vector_type(len(items), types.integer(32))
    return value("arith.constant", [], of_type, value=ir.DenseElementsAttr.get(items, of_type))


@numbered
def extract(vector: ir.Value, index: int) -> ir.Value:
    return value("vector.extract", [vector], vector.type.element_type, static_position=(index,))


@numbered
def elements(vector: ir.Value) -> list[ir.Value]:
    return list(create("vector.to_elements", [vector], [vector.type.element_type] * length(vector)).results)


@numbered
def bitcast(vector: ir.Value, element: ir.Type) -> ir.Value:
    if (own := vector.type.element_type) == element:
        return vector
    count = length(vector) * own.width // element.width
    return value("vector.bitcast", [vector], ir.VectorType.get([count], element))


def packed(vector: ir.Value) -> ir.Value:
    """A result of arithmetic, in the form in which it travels."""
    if not is_packed(element := vector.type.element_type):
        return vector
    count = length(vector)
    return to_bytes(
        assemble([(vector, at if at < count else -1) for at in range(in_whole_bytes(count, element))])
    )


def to_bytes(vector: ir.Value) -> ir.Value:
    if vector.type.element_type.width == 1:
        return value("arith.extui", [vector], bytes_type(length(vector)))
    return bitcast(vector, types.integer(8))


def from_bytes(data: ir.Value, element: ir.Type) -> ir.Value:
    if element.width == 1:
        return value("arith.trunci", [data], vector_type(length(data), element))
    return data if is_packed(element) else bitcast(data, element)


def assemble(places: Sequence[Place]) -> ir.Value:
    """The vector of these elements. An index of -1 leaves an element undefined."""
    sources = list(dict.fromkeys(source for source, _ in places))
    if len(sources) > 2:
        middle = len(places) // 2
        return concatenate([assemble(places[:middle]), assemble(places[middle:])])
    first, second = sources[0], sources[-1]
    starts = {second: (count := length(first)), first: 0}
    mask = [index if index < 0 else starts[source] + index for source, index in places]
    if mask == list(range(count)):
        return first
    result = ir.VectorType.get([len(mask)], first.type.element_type)
    return value("vector.shuffle", [first, second], result, mask=mask)


def run_of(places: Sequence[Place]) -> Place:
    """Where some elements lie side by side, in a vector made of such runs."""
    (source, start), count = places[0], len(places)
    is_aligned = start % count == length(source) % count == 0
    in_place = is_aligned and list(places) == [(source, start + index) for index in range(count)]
    return places[0] if in_place else (assemble(places), 0)


def concatenate(parts: Sequence[ir.Value]) -> ir.Value:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > 2:
        parts = [concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])]
    return assemble([(part, index) for part in parts for index in range(length(part))])


def part(vector: ir.Value, start: int, count: int) -> ir.Value:
    whole = count == length(vector)
    return vector if whole else assemble([(vector, start + index) for index in range(count)])
