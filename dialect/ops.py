"""The tile ops. Each is defined here alone: its operands, attributes, effects, verifier and layout rule.

Element-wise work uses `arith` and `math` on tensors of one shape, and control flow uses `scf` on scalars.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

from wavec.dialect import types
from wavec.dialect.build import create, users
from wavec.dialect.definition import OF_RESULT, Effect, Op, Operand, refuse
from wavec.dialect.layout import (
    Coordinate,
    Digit,
    Layout,
    SharedLayout,
    digits,
    lowest_bit,
    moved,
    reshape_coordinate,
    with_axis,
)
from wavec.dialect.mlir import ir
from wavec.dialect.types import Shape, describe, element_of, shape_of

STAGES = "tile.stages"  # on an `scf.for` that is software-pipelined
RARE = "tile.rare"  # on an `arith.select` that computes its first choice only in waves that need it
EITHER = "tile.either"  # on a rare select whose two choices are equal wherever it makes the second

MAX_TILE_ELEMENTS = 1 << 18
MAX_STAGES = 8
WIDEST_ACCESS = 16  # bytes
SCALE_BLOCK = 32
# The kinds of `memref.atomic_rmw`, with their numbers.
ATOMIC_KINDS = {"addf": 0, "addi": 1, "andi": 2, "assign": 3, "maxnumf": 5, "maxs": 6, "maxu": 7}
ATOMIC_KINDS |= {"minnumf": 9, "mins": 10, "minu": 11, "ori": 14, "xori": 15}
SCALED_FORMATS = ("f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E4M3FN", "f8E5M2")


def check_shape(shape: Sequence[int]) -> None:
    if not shape or min(shape) < 1:
        refuse(f"a tile needs positive sizes, not {list(shape)}")
    if math.prod(shape) > MAX_TILE_ELEMENTS:
        refuse(f"a tile of {list(shape)} is over the limit of {MAX_TILE_ELEMENTS} elements")


def _one_of(what: str, *choices: object) -> Callable[[object], None]:
    def check(given: object) -> None:
        if given is not None and given not in choices:
            refuse(f"{what} is one of {choices}, not {given!r}")

    return check


InRegisters = Annotated[ir.Value, Operand("t")]
InLds = Annotated[ir.Value, Operand("s")]
InEither = Annotated[ir.Value, Operand("ts")]
InWindow = Annotated[ir.Value, Operand("w")]
Pointer = Annotated[ir.Value, Operand("p")]
Mask = Annotated[ir.Value | None, Operand("t", "?")]
ResultShape = Annotated[Sequence[int], OF_RESULT, check_shape]
ResultElement = Annotated[ir.Type, OF_RESULT]
AtomicKind = Annotated[str, _one_of("an atomic", *ATOMIC_KINDS)]
Cache = Annotated[str | None, _one_of("a cache hint", "streaming", "coherent")]


def resized(tile: ir.Value, axis: int, size: int) -> Shape:
    shape = shape_of(tile)
    if not 0 <= axis < len(shape):
        refuse(f"{describe(tile)} has no axis {axis}")
    return with_axis(shape, axis, size)


def _check_fits(tile: ir.Value, target: ir.Value) -> None:
    if (shape_of(tile), element_of(tile)) != (shape_of(target), element_of(target)):
        refuse(f"cannot write {describe(tile)} to {describe(target)}")


def fence() -> None:
    """The scheduler moves no instruction across this."""
    create("amdgpu.sched_barrier", [], [], {"opts": ir.Attribute.parse("#rocdl.sched_group_mask<none>")})


class Untied(Op):
    """A pure op whose result has a layout of its own, which `result_layout` derives from an operand's."""

    effects = Effect.NONE

    def tied(self) -> Sequence[ir.Value]:
        return ()


# Global memory


class Window(Op, name="window"):
    """`shape` elements, from `origin` on, of the tensor at `offset` bytes past a kernel argument.

    `origin` and `sizes` count elements, packed ones too, and `strides` bytes. `axes` has a letter of
    `TensorClass` for each axis; the stride of a `u` axis is not read. What lies outside `sizes`, or anywhere
    if `condition` is false, reads as zero and is never written.

    Along an `i` (indexed) axis, `picks` has each element's distance in bytes, and the stride only shows how
    those are aligned. The least integer picks nothing. They are i32 only if the tensor is near.
    """

    pointer: Pointer
    offset: Annotated[ir.Value, Operand("l")]
    origin: Annotated[Sequence[ir.Value], Operand("i", "*")]
    sizes: Annotated[Sequence[ir.Value], Operand("i", "*")]
    strides: Annotated[Sequence[ir.Value], Operand("l", "*")]
    axes: str
    shape: ResultShape
    element: ResultElement
    condition: Annotated[ir.Value | None, Operand("b", "?")] = None
    picks: Annotated[ir.Value | None, Operand("t", "?")] = None  # broadcast to `shape`
    effects = Effect.NONE

    def result_type(self) -> ir.Type:
        if len({*map(len, (self.origin, self.sizes, self.strides, self.axes, self.shape))}) > 1:
            where = f"{list(self.shape)} at {len(self.origin)} coordinates"
            refuse(f"a tile of {where} does not fit a tensor of rank {len(self.sizes)}")
        if self.element.width % 8 and "u" not in self.axes:
            refuse(f"packed {self.element} elements need an axis of unit stride")
        if self.picks is not None or "i" in self.axes or (self.condition and shape_of(self.condition)):
            self._check_picks()
        return types.window(self.shape, self.element)

    def _check_picks(self) -> None:
        if self.picks is None or self.condition is None or not set(self.axes) <= set("iu"):
            refuse("picks go with a condition, and with axes that are indexed or of unit stride")
        own, wanted = shape_of(self.picks), zip(self.shape, self.axes, strict=True)
        sizes = [(1, size) if letter == "i" else (1,) for size, letter in wanted]
        fits = len(own) == len(sizes) and all(map(operator.contains, sizes, own))
        if not fits or str(element_of(self.picks)) not in ("i32", "i64"):
            refuse(f"{describe(self.picks)} cannot pick the elements of a tile of {list(self.shape)}")


class GlobalAccess(Op):
    def tied(self) -> Sequence[ir.Value]:
        """Picks for single elements are best computed where the elements are."""
        windows = filter(None, map(Window.defining, self.op.operands))
        picks = [each.picks for each in windows if each.picks and shape_of(each.picks) == tuple(each.shape)]
        return [*super().tied(), *picks]

    @property
    def coherent(self) -> bool:
        """Whether other workgroups see it, or can change what it finds, during the launch."""
        return getattr(self, "cache", None) == "coherent"

    @property
    def observes(self) -> bool:
        """Whether the kernel may learn from it what other workgroups do during the launch."""
        return self.coherent and Effect.READS_GLOBAL in self.effects


class Load(GlobalAccess, name="load"):
    """A window's elements in registers. With `prefetch`, a pipelined loop loads them an iteration ahead."""

    window: InWindow
    cache: Cache = None
    prefetch: bool = False
    effects = Effect.READS_GLOBAL
    ignores_padding = True

    def result_type(self) -> ir.Type:
        return types.tile(shape_of(self.window), element_of(self.window))


class Stage(GlobalAccess, name="stage"):
    """A window's elements in LDS. A pipelined loop fetches them ahead, into a ring of buffers."""

    window: InWindow
    cache: Cache = None
    layout: str | None = None  # a `SharedLayout`
    loader: str | None = None  # the `Layout` of the load straight into LDS
    effects = Effect.READS_GLOBAL | Effect.ALLOCATES
    ignores_padding = True

    def result_type(self) -> ir.Type:
        return types.shared(shape_of(self.window), element_of(self.window))


class Store(GlobalAccess, name="store"):
    tile: InRegisters
    window: InWindow
    mask: Mask = None
    cache: Cache = None
    effects = Effect.WRITES_GLOBAL
    ignores_padding = True

    def result_type(self) -> None:
        _check_fits(self.tile, self.window)


class Atomic(GlobalAccess, name="atomic"):
    """Combines a tile into memory atomically, and gives the elements that were there.

    With `expected`, which needs a mask, an `assign` changes only the elements that have those bits.
    """

    kind: AtomicKind
    tile: InRegisters
    window: InWindow
    mask: Mask = None
    expected: Annotated[ir.Value | None, Operand("t", "?")] = None
    effects = Effect.READS_GLOBAL | Effect.WRITES_GLOBAL
    ignores_padding = True

    def result_type(self) -> ir.Type:
        for tile in filter(None, (self.tile, self.expected)):
            _check_fits(tile, self.window)
        return self.tile.type

    @property
    def coherent(self) -> bool:
        return True

    @property
    def observes(self) -> bool:
        return bool(users(self.result))


# Making and folding tiles


class Splat(Op, name="splat"):
    scalar: Annotated[ir.Value, Operand("bilx")]
    shape: ResultShape
    effects = Effect.NONE
    cheap = ignores_padding = True

    def result_type(self) -> ir.Type:
        return types.tile(self.shape, self.scalar.type)


class Iota(Op, name="iota"):
    """Each element's coordinate along `axis`, as i32."""

    shape: ResultShape
    axis: int
    effects = Effect.NONE
    cheap = ignores_padding = True

    def result_type(self) -> ir.Type:
        if not 0 <= self.axis < len(self.shape):
            refuse(f"a tile of {list(self.shape)} has no axis {self.axis}")
        return types.tile(self.shape, types.integer(32))


class Item(Op, name="item"):
    """The only element of a tile, as a scalar."""

    tile: InRegisters
    effects = Effect.NONE
    ignores_padding = True

    def result_type(self) -> ir.Type:
        if math.prod(shape_of(self.tile)) > 1:
            refuse(f"{describe(self.tile)} has more than one element")
        return element_of(self.tile)


class Reduce(Untied, name="reduce"):
    """Folds `axis` to size 1 with the op named `combine`, such as `arith.addf`, in a fixed order."""

    combine: str
    tile: InRegisters
    axis: int
    parts: int | None = None  # if given, each of so many waves along the axis folds only its own part

    def result_type(self) -> ir.Type:
        return types.reshaped(self.tile, resized(self.tile, self.axis, self.parts or 1))

    def result_layout(self, operand: Layout) -> Layout:
        return operand.resized(shape_of(self.result))


class Mma(Op, name="mma"):
    """`accumulator + a @ b`, with `a`, `b` and their scales in registers or in LDS.

    Scales are E8M0 bytes (i8) of shapes `[M, K / 32]` and `[K / 32, N]`. If `b` has a multiple of K rows, all
    operands are batches: so many matrices, stacked along their rows. K is then a power of two. Along M they
    alternate in bands, each of the largest power of two that divides M.
    """

    a: InEither
    b: InEither
    accumulator: InRegisters
    scales: Annotated[Sequence[ir.Value] | None, Operand("ts", "*")] = None
    instruction: Annotated[int | None, _one_of("a matrix instruction's side", 16, 32)] = None  # pins it
    waves: tuple[int, ...] | None = None  # pins the waves along M and N
    bank: Annotated[str | None, _one_of("a register bank", "agpr", "vgpr")] = None  # pins the accumulator's
    k_lanes: tuple[int, ...] | None = None  # with `depth`, the MFMA that `layouts` chose
    depth: int | None = None
    effects = Effect.READS_LDS

    @property
    def sizes(self) -> tuple[int, int, int]:
        """M, N and K of one matrix."""
        (rows, k), (depth, n) = shape_of(self.a), shape_of(self.b)
        return rows * k // depth, n, k

    def result_type(self) -> ir.Type:
        a, b, accumulator = self.a, self.b, self.accumulator

        def mismatch(why: str = "") -> None:
            refuse(f"cannot multiply {describe(a)} by {describe(b)}{why}")

        if not len(shape_of(a)) == len(shape_of(b)) == 2 or shape_of(b)[0] % shape_of(a)[1]:
            mismatch()
        (m, n, k), rows, depth = self.sizes, shape_of(a)[0], shape_of(b)[0]
        if depth > k and (m * depth != rows * k or k.bit_count() > 1):
            mismatch()
        if m % 16 or n % 16:
            mismatch(": M and N must be multiples of 16")
        total = "i32" if isinstance(element_of(a), ir.IntegerType) else "f32"
        if (shape_of(accumulator), str(element_of(accumulator))) != ((rows, n), total):
            refuse(f"the accumulator must be {total}{[rows, n]}, not {describe(accumulator)}")
        if self.scales:
            if len(self.scales) != 2 or not {str(element_of(a)), str(element_of(b))} <= set(SCALED_FORMATS):
                mismatch(f" with scales: the formats are {', '.join(SCALED_FORMATS)}")
            shapes = (rows, k // SCALE_BLOCK), (depth // SCALE_BLOCK, n)
            for scale, shape in zip(self.scales, shapes, strict=True):
                if (shape_of(scale), element_of(scale)) != (shape, types.integer(8)):
                    mismatch(f": expected scale bytes of {list(shape)}, not {describe(scale)}")
        return accumulator.type

    def tied(self) -> Sequence[ir.Value]:
        return self.result, self.accumulator


class Bitcast(Untied, name="bitcast"):
    """The bits of each row as elements of another width. The first of the narrower ones is the lowest."""

    tile: InRegisters
    element: ResultElement
    ignores_padding = True

    def result_type(self) -> ir.Type:
        (*outer, length), old, new = shape_of(self.tile), types.bits_of(self.tile), self.element.width
        if length * old % new:
            refuse(f"to bitcast {describe(self.tile)}, its rows need a multiple of {new // old} elements")
        check_shape(shape := [*outer, length * old // new])
        return types.tile(shape, self.element)

    def result_layout(self, operand: Layout) -> Layout | None:
        result = self.carried(operand, shape_of(self.result))
        return result if result.threads.count(None) == operand.threads.count(None) else None

    def operand_layout(self, operand: ir.Value, result: Layout) -> Layout:
        """Threads that share out the parts of an element each hold all of it."""
        return self.carried(result, shape_of(operand))

    @staticmethod
    def carried(layout: Layout, shape: Shape) -> Layout:
        """The layout of the same bits, in rows of another length."""
        last, old, new = len(shape) - 1, layout.shape[-1], shape[-1]

        def image(digit: Digit) -> Digit | None:
            if digit.axis < last:
                return digit
            return Digit(last, step) if (step := digit.step * new // old) else None

        found = layout.mapped(shape, image)
        return found.with_vector(
            [*(digit for digit in digits(shape, last) if digit.step * old < new), *found.vector]
        )


# Rearranging tiles


class Rearrangement(Untied):
    """The result's elements are those of the operands, so where layouts allow it emits no instruction."""

    cheap = True

    def uncut_steps(self) -> list[int] | None:
        """If it cuts or joins tiles, the power of two that divides all the edges along each axis."""
        return None

    def nearest_layout(self, wanted: Layout) -> Layout:
        """`wanted`, less the digits that an edge cuts through."""
        steps = self.uncut_steps()
        return (
            wanted.mapped(wanted.shape, lambda d: d if d.step < steps[d.axis] else None) if steps else wanted
        )

    def result_layout(self, operand: Layout) -> Layout | None:
        return self._resized(operand, self.result)

    def operand_layout(self, operand: ir.Value, result: Layout) -> Layout | None:
        return self._resized(result, operand)

    def _resized(self, layout: Layout, like: ir.Value) -> Layout | None:
        keeps_threads = self.nearest_layout(layout).threads == layout.threads
        return layout.resized(shape_of(like)) if keeps_threads else None


def _common_steps(*edges: Sequence[int]) -> list[int]:
    return [min(lowest_bit(edge) for edge in column if edge) for column in zip(*edges, strict=True)]


class Convert(Rearrangement, name="convert"):
    """The same tile in another layout."""

    tile: InRegisters
    cheap = False

    def result_type(self) -> ir.Type:
        return self.tile.type


class Broadcast(Rearrangement, name="broadcast"):
    """Repeats a tile along its axes of size 1. The rank stays."""

    tile: InRegisters
    shape: ResultShape
    ignores_padding = True

    def result_type(self) -> ir.Type:
        own = shape_of(self.tile)
        if len(own) != len(self.shape) or any(a not in (1, b) for a, b in zip(own, self.shape, strict=True)):
            refuse(f"cannot broadcast {describe(self.tile)} to {list(self.shape)}")
        return types.reshaped(self.tile, self.shape)

    def result_layout(self, operand: Layout) -> None:
        """The operand's layout would leave the new axes to one thread."""

    def source_coordinate(self) -> Callable[[Coordinate], Coordinate]:
        kept = [size > 1 for size in shape_of(self.tile)]
        return lambda coordinate: tuple(map(int.__mul__, coordinate, kept))


class Concatenate(Rearrangement, name="concatenate"):
    tiles: Annotated[Sequence[ir.Value], Operand("t", "*")]
    axis: int

    def result_type(self) -> ir.Type:
        tiles, axis = self.tiles, self.axis
        if len({(resized(tile, axis, 0), element_of(tile)) for tile in tiles}) != 1:
            refuse(f"cannot join {', '.join(map(describe, tiles))} along axis {axis}")
        check_shape(shape := resized(tiles[0], axis, sum(shape_of(tile)[axis] for tile in tiles)))
        return types.reshaped(tiles[0], shape)

    def uncut_steps(self) -> list[int]:
        return _common_steps(*map(shape_of, [*self.tiles, self.result]))


class View(Rearrangement):
    """Sees a tile in another way where it is, in registers or in LDS."""

    tile: InEither

    def source_coordinate(self) -> Callable[[Coordinate], Coordinate]:
        """Where the operand has each element of the result."""
        raise NotImplementedError


class Transpose(View, name="transpose"):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]
    ignores_padding = True

    def result_type(self) -> ir.Type:
        own = shape_of(self.tile)
        if sorted(self.order) != list(range(len(own))):
            refuse(f"{list(self.order)} does not order the axes of {describe(self.tile)}")
        return types.reshaped(self.tile, [own[axis] for axis in self.order])

    def result_layout(self, operand: Layout) -> Layout:
        return operand.transposed(self.order)

    def operand_layout(self, operand: ir.Value, result: Layout) -> Layout:
        return result.transposed(self._inverse())

    def source_coordinate(self) -> Callable[[Coordinate], Coordinate]:
        inverse = self._inverse()
        return lambda coordinate: tuple(map(coordinate.__getitem__, inverse))

    def _inverse(self) -> list[int]:
        return [self.order.index(axis) for axis in range(len(self.order))]


class Reshape(View, name="reshape"):
    """The elements, in row-major order, in a new shape."""

    shape: ResultShape
    ignores_padding = True  # each odd factor stays the outermost part of its axis

    def result_type(self) -> ir.Type:
        own = shape_of(self.tile)
        if math.prod(own) != math.prod(self.shape):
            refuse(f"cannot reshape {describe(self.tile)} to {list(self.shape)}")
        if _odd_factors(own) != _odd_factors(self.shape):
            refuse(
                f"cannot reshape {describe(self.tile)} to {list(self.shape)}: a size that is no power of two "
                "may only be merged with, or split from, the axes after it"
            )
        return types.reshaped(self.tile, self.shape)

    def result_layout(self, operand: Layout) -> Layout:
        return operand.reshaped(tuple(self.shape))

    def operand_layout(self, operand: ir.Value, result: Layout) -> Layout:
        return result.reshaped(shape_of(operand))

    def source_coordinate(self) -> Callable[[Coordinate], Coordinate]:
        return partial(reshape_coordinate, shape=tuple(self.shape), new_shape=shape_of(self.tile))


def kept_axes(tile: ir.Value) -> list[int | None] | None:
    """If a tile is another with its axes moved or with new ones, where each of the other's axes has gone.

    An axis of size 1 has gone nowhere.
    """
    op = Rearrangement.defining(tile)
    if not isinstance(op, Broadcast | Transpose | Reshape | Convert):
        return None
    old, new = shape_of(op.tile), shape_of(tile)
    places = op.order.index if isinstance(op, Transpose) else int
    if not isinstance(op, Reshape):
        return [places(axis) if size > 1 else None for axis, size in enumerate(old)]
    if [size for size in old if size > 1] != [size for size in new if size > 1]:
        return None
    remaining = (axis for axis, size in enumerate(new) if size > 1)
    return [next(remaining) if size > 1 else None for size in old]


def _odd_factors(shape: Sequence[int]) -> list[tuple[int, int]]:
    """Each odd factor of a size, with the number of elements in one step of it."""
    return [
        (size // lowest_bit(size), lowest_bit(size) * math.prod(shape[axis + 1 :]))
        for axis, size in enumerate(shape)
        if size > lowest_bit(size)
    ]


class Slice(View, name="slice"):
    start: tuple[int, ...]
    shape: ResultShape

    def result_type(self) -> ir.Type:
        own = shape_of(self.tile)
        edges = zip(self.start, self.shape, own, strict=False)
        is_inside = all(0 <= first <= whole - size for first, size, whole in edges)
        if not (is_inside and len(own) == len(self.start) == len(self.shape)):
            refuse(f"a slice of {list(self.shape)} at {list(self.start)} lies outside {describe(self.tile)}")
        return types.reshaped(self.tile, self.shape)

    def uncut_steps(self) -> list[int]:
        return _common_steps(shape_of(self.tile), self.shape, self.start)

    def enclosing(self, layout: Layout) -> "Slice":
        """The smallest aligned slice around this one that leaves every element of a layout in its thread."""
        packed = layout.vector[:2]  # narrow elements must stay in their bytes, at most four at a time
        held, edges = list(filter(None, (*packed, *layout.threads))), []
        for axis, (first, size) in enumerate(zip(self.start, self.shape, strict=True)):
            differing = first ^ (first + size - 1) | sum(digit.step for digit in held if digit.axis == axis)
            step = min(1 << differing.bit_length(), lowest_bit(layout.shape[axis]))
            edges.append((first - first % step, -(-(first % step + size) // step) * step))
        return Slice(self.tile, *zip(*edges, strict=True))

    def source_coordinate(self) -> Callable[[Coordinate], Coordinate]:
        return partial(moved, by=self.start)


# LDS, whose tiles are values until the `pipeline` pass


class Share(Op, name="share"):
    """A copy of a tile in LDS."""

    tile: InRegisters
    first_replica: bool = False  # of the threads that hold an element, only the first knows its value
    layout: str | None = None  # a `SharedLayout`
    swizzled: str | None = None  # one with no padding, for when LDS is short
    effects = Effect.ALLOCATES
    ignores_padding = True

    def result_type(self) -> ir.Type:
        return types.shared(shape_of(self.tile), element_of(self.tile))


class Read(Op, name="read"):
    """A tile in LDS, in registers. Each read gets the layout that its users want."""

    tile: InLds
    effects = Effect.READS_LDS
    ignores_padding = True

    def result_type(self) -> ir.Type:
        return types.tile(shape_of(self.tile), element_of(self.tile))


# LDS as mutable memory, from the `pipeline` pass on


class Buffer(Op, name="buffer"):
    """Room for `slots` tiles, which form a ring. Used as a tile, it is the first."""

    shape: ResultShape
    element: ResultElement
    slots: int
    layout: str
    swizzled: str | None = None
    offset: int = 0  # bytes, which the `lds` pass sets
    effects = Effect.ALLOCATES

    def result_type(self) -> ir.Type:
        return types.shared(self.shape, self.element)

    @staticmethod
    def row_major(shape: Shape, element: ir.Type) -> ir.Value:
        """Emits an array, whose addresses can be computed at run time. It may stand before `pipeline` too."""
        return Buffer(shape, element, 1, str(SharedLayout.row_major(shape, max(element.width, 8)))).emit()

    @property
    def arrangement(self) -> SharedLayout:
        return SharedLayout.parse(tuple(self.shape), types.stored_bits(self.result), self.layout)

    @property
    def slot_bytes(self) -> int:
        return -(-self.arrangement.bytes // WIDEST_ACCESS) * WIDEST_ACCESS

    @property
    def extent(self) -> range:
        return range(self.offset, self.offset + self.slots * self.slot_bytes)


class Slot(Op, name="slot"):
    buffer: InLds
    number: Annotated[ir.Value, Operand("i")]
    effects = Effect.NONE

    def result_type(self) -> ir.Type:
        return self.buffer.type


class Write(Op, name="write"):
    tile: InRegisters
    destination: InLds
    first_replica: bool = False
    effects = Effect.WRITES_LDS

    def result_type(self) -> None:
        _check_fits(self.tile, self.destination)


class Copy(GlobalAccess, name="copy"):
    """Starts an asynchronous load straight into LDS."""

    window: InWindow
    destination: InLds
    loader: str
    cache: Cache = None
    effects = Effect.READS_GLOBAL | Effect.WRITES_LDS

    def result_type(self) -> None:
        _check_fits(self.window, self.destination)


class Commit(Op, name="commit"):
    """Ends a group of copies."""

    effects = Effect.ORDERS


class Wait(Op, name="wait"):
    """Waits for all but the newest groups of copies."""

    groups: int
    effects = Effect.ORDERS


class Barrier(Op, name="barrier"):
    """Orders the workgroup's accesses to LDS, and with `memory = "global"` those to global memory too."""

    memory: str | None = None
    effects = Effect.ORDERS
