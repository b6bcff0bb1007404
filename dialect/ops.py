"""The ops that a kernel is written in. Each function checks its operands, then creates the op.

Element-wise work uses `arith` and `math` on tensors of one shape, and control flow uses `scf` on scalars.
An `scf.for` with `tile.stages = n` is software-pipelined. An `arith.select` with `tile.rare` computes its
first choice only in waves that need it. Checks raise `CompileError` at the ambient location.
"""

import math
from collections.abc import Sequence

from wavec.dialect import types
from wavec.dialect.build import create, value
from wavec.dialect.mlir import ir, source_location
from wavec.dialect.types import Shape, describe, element_of, shape_of
from wavec.errors import CompileError

MAX_TILE_ELEMENTS = 1 << 18
MAX_ODD_FACTOR = 15
MAX_STAGES = 8
SCALE_BLOCK = 32
CACHE_HINTS = ("streaming", "coherent")
# The kinds of `memref.atomic_rmw`.
ATOMIC_KINDS = (
    "addf",
    "addi",
    "assign",
    "maxnumf",
    "maxs",
    "maxu",
    "minnumf",
    "mins",
    "minu",
    "ori",
    "andi",
    "xori",
)
SCALED_FORMATS = ("f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E4M3FN", "f8E5M2")


def require(condition: bool, message: str) -> None:
    if not condition:
        raise CompileError(message, source_location(ir.Location.current))


def check_shape(shape: Sequence[int]) -> None:
    require(len(shape) > 0 and min(shape) > 0, f"a tile needs positive sizes, not {list(shape)}")
    require(
        math.prod(shape) <= MAX_TILE_ELEMENTS,
        f"a tile of {list(shape)} is over the limit of {MAX_TILE_ELEMENTS} elements",
    )
    for size in shape:
        require(
            size // (size & -size) <= MAX_ODD_FACTOR,
            f"a tile's size must be a power of two times at most {MAX_ODD_FACTOR}, not {size}: "
            "round it up, since elements out of range are masked",
        )


def _check_axis(source: ir.Value, axis: int) -> None:
    require(0 <= axis < len(shape_of(source)), f"{describe(source)} has no axis {axis}")


def _check_cache(cache: str | None) -> None:
    require(cache is None or cache in CACHE_HINTS, f"a cache hint is one of {CACHE_HINTS}, not {cache!r}")


def _check_fits(tile: ir.Value, target: ir.Value) -> None:
    require(
        (shape_of(tile), element_of(tile)) == (shape_of(target), element_of(target)),
        f"cannot write {describe(tile)} to {describe(target)}",
    )


def _replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def window(
    pointer: ir.Value,
    offset: ir.Value,
    origin: Sequence[ir.Value],
    sizes: Sequence[ir.Value],
    strides: Sequence[ir.Value],
    axes: str,
    shape: Sequence[int],
    element: ir.Type,
) -> ir.Value:
    """`shape` elements, from `origin` on, of the tensor at `offset` bytes (i64) past a kernel argument.

    `origin` and `sizes` are i32 and count elements, packed ones too. `strides` are i64 and count bytes.
    `axes` has a letter of `TensorClass` for each axis; the stride of a `u` axis is not read. What lies
    outside `sizes` reads as zero and is never written.
    """
    check_shape(shape)
    require(
        len(origin) == len(sizes) == len(strides) == len(axes) == len(shape),
        f"a tile of {list(shape)} at {len(origin)} coordinates does not fit a tensor of rank {len(sizes)}",
    )
    require(element.width % 8 == 0 or "u" in axes, f"packed {element} elements need an axis of unit stride")
    operands = [pointer, offset, *origin, *sizes, *strides]
    return value("tile.window", operands, types.window(shape, element), axes=axes)


def load(source: ir.Value, cache: str | None = None, prefetch: bool = False) -> ir.Value:
    """A window's elements in registers. With `prefetch`, a pipelined loop loads them a trip ahead."""
    _check_cache(cache)
    result = types.tile(shape_of(source), element_of(source))
    return value("tile.load", [source], result, cache=cache, prefetch=prefetch)


def stage(source: ir.Value, cache: str | None = None) -> ir.Value:
    """A window's elements in LDS. A pipelined loop fetches them ahead, into a ring of buffers."""
    _check_cache(cache)
    return value("tile.stage", [source], types.shared(shape_of(source), element_of(source)), cache=cache)


def share(tile: ir.Value) -> ir.Value:
    """A copy of a tile in LDS."""
    return value("tile.share", [tile], types.shared(shape_of(tile), element_of(tile)))


def read(source: ir.Value) -> ir.Value:
    """A tile in LDS, in registers. Each read gets the layout that its users want."""
    return value("tile.read", [source], types.tile(shape_of(source), element_of(source)))


def store(tile: ir.Value, target: ir.Value, mask: ir.Value | None = None, cache: str | None = None) -> None:
    _check_fits(tile, target)
    _check_cache(cache)
    create("tile.store", [tile, target] + ([] if mask is None else [mask]), [], {"cache": cache})


def atomic(kind: str, tile: ir.Value, target: ir.Value, mask: ir.Value | None = None) -> ir.Value:
    """Combines a tile into a window, and gives the elements that were there."""
    require(kind in ATOMIC_KINDS, f"there is no atomic {kind!r}")
    _check_fits(tile, target)
    return value("tile.atomic", [tile, target] + ([] if mask is None else [mask]), tile.type, kind=kind)


def gather(
    pointer: ir.Value, offsets: ir.Value, mask: ir.Value, element: ir.Type, cache: str | None = None
) -> ir.Value:
    """The elements at a tile of byte offsets (i64) from a kernel argument, and zero where `mask` is false."""
    _check_cache(cache)
    return value("tile.gather", [pointer, offsets, mask], types.tile(shape_of(offsets), element), cache=cache)


def scatter(
    tile: ir.Value, pointer: ir.Value, offsets: ir.Value, mask: ir.Value, cache: str | None = None
) -> None:
    _check_cache(cache)
    create("tile.scatter", [tile, pointer, offsets, mask], [], {"cache": cache})


def atomic_scatter(
    kind: str, tile: ir.Value, pointer: ir.Value, offsets: ir.Value, mask: ir.Value
) -> ir.Value:
    require(kind in ATOMIC_KINDS, f"there is no atomic {kind!r}")
    return value("tile.atomic_scatter", [tile, pointer, offsets, mask], tile.type, kind=kind)


def splat(scalar: ir.Value, shape: Sequence[int]) -> ir.Value:
    check_shape(shape)
    return value("tile.splat", [scalar], types.tile(shape, scalar.type))


def iota(shape: Sequence[int], axis: int) -> ir.Value:
    """Each element's coordinate along `axis`, as i32."""
    check_shape(shape)
    require(0 <= axis < len(shape), f"a tile of {list(shape)} has no axis {axis}")
    return value("tile.iota", [], types.tile(shape, types.integer(32)), axis=axis)


def item(tile: ir.Value) -> ir.Value:
    """The only element of a tile, as a scalar."""
    require(math.prod(shape_of(tile)) == 1, f"{describe(tile)} has more than one element")
    return value("tile.item", [tile], element_of(tile))


def broadcast(tile: ir.Value, shape: Sequence[int]) -> ir.Value:
    """Repeats a tile along its axes of size 1. The rank stays."""
    check_shape(shape)
    own = shape_of(tile)
    require(
        len(own) == len(shape) and all(size in (1, new) for size, new in zip(own, shape, strict=True)),
        f"cannot broadcast {describe(tile)} to {list(shape)}",
    )
    return value("tile.broadcast", [tile], types.reshaped(tile, shape))


def reduce(combine: str, tile: ir.Value, axis: int) -> ir.Value:
    """Folds `axis` to size 1 with the op named `combine`, such as `arith.addf`, in a fixed order."""
    _check_axis(tile, axis)
    result = types.reshaped(tile, _replaced(shape_of(tile), axis, 1))
    return value("tile.reduce", [tile], result, combine=combine, axis=axis)


def transpose(source: ir.Value, order: Sequence[int]) -> ir.Value:
    """Axis `i` of the result is axis `order[i]` of a tile in registers or in LDS."""
    own = shape_of(source)
    require(
        sorted(order) == list(range(len(own))), f"{list(order)} does not order the axes of {describe(source)}"
    )
    result = types.reshaped(source, [own[axis] for axis in order])
    return value("tile.transpose", [source], result, order=tuple(order))


def reshape(source: ir.Value, shape: Sequence[int]) -> ir.Value:
    """A tile in registers or in LDS with its elements, in row-major order, in a new shape."""
    check_shape(shape)
    own = shape_of(source)
    require(math.prod(own) == math.prod(shape), f"cannot reshape {describe(source)} to {list(shape)}")
    require(
        _odd_factors(own) == _odd_factors(shape),
        f"cannot reshape {describe(source)} to {list(shape)}: a size that is no power of two may only be "
        "merged with, or split from, the axes after it",
    )
    return value("tile.reshape", [source], types.reshaped(source, shape))


def _odd_factors(shape: Sequence[int]) -> list[tuple[int, int]]:
    """Each odd factor of a size, with the number of elements in one step of it."""
    steps = [
        (size // (size & -size), (size & -size) * math.prod(shape[axis + 1 :]))
        for axis, size in enumerate(shape)
    ]
    return [(factor, step) for factor, step in steps if factor > 1]


def slice_(source: ir.Value, start: Sequence[int], shape: Sequence[int]) -> ir.Value:
    """Part of a tile in registers or in LDS."""
    check_shape(shape)
    own = shape_of(source)
    require(
        len(own) == len(start) == len(shape)
        and all(0 <= first <= whole - size for first, size, whole in zip(start, shape, own, strict=True)),
        f"a slice of {list(shape)} at {list(start)} lies outside {describe(source)}",
    )
    return value("tile.slice", [source], types.reshaped(source, shape), start=tuple(start))


def concatenate(tiles: Sequence[ir.Value], axis: int) -> ir.Value:
    """Joins tiles in registers along `axis`."""
    _check_axis(tiles[0], axis)
    require(
        len({(_replaced(shape_of(tile), axis, 0), element_of(tile)) for tile in tiles}) == 1,
        f"cannot join {', '.join(map(describe, tiles))} along axis {axis}",
    )
    shape = _replaced(shape_of(tiles[0]), axis, sum(shape_of(tile)[axis] for tile in tiles))
    check_shape(shape)
    return value("tile.concatenate", tiles, types.reshaped(tiles[0], shape), axis=axis)


def fence() -> None:
    """The scheduler moves no instruction across this."""
    create("amdgpu.sched_barrier", [], [], {"opts": ir.Attribute.parse("#rocdl.sched_group_mask<none>")})


def mma(
    a: ir.Value,
    b: ir.Value,
    accumulator: ir.Value,
    scales: tuple[ir.Value, ir.Value] | None = None,
    *,
    instruction: int | None = None,
    waves: tuple[int, int] | None = None,
    bank: str | None = None,
) -> ir.Value:
    """`accumulator + a @ b`, with `a`, `b` and their scales in registers or in LDS.

    Scales are E8M0 bytes (i8) of shapes `[M, K / 32]` and `[K / 32, N]`. The keywords pin the side of the
    matrix instruction (16 or 32), the waves along M and N, and the accumulator's bank (`agpr` or `vgpr`).
    """
    mismatch = f"cannot multiply {describe(a)} by {describe(b)}"
    require(len(shape_of(a)) == len(shape_of(b)) == 2 and shape_of(a)[1] == shape_of(b)[0], mismatch)
    (m, k), n = shape_of(a), shape_of(b)[1]
    require(m % 16 == 0 and n % 16 == 0, f"{mismatch}: M and N must be multiples of 16")
    total = "i32" if isinstance(element_of(a), ir.IntegerType) else "f32"
    require(
        (shape_of(accumulator), str(element_of(accumulator))) == ((m, n), total),
        f"the accumulator must be {total}{[m, n]}, not {describe(accumulator)}",
    )
    require(instruction in (None, 16, 32), f"a matrix instruction's side is 16 or 32, not {instruction}")
    require(bank in (None, "agpr", "vgpr"), f"a register bank is 'agpr' or 'vgpr', not {bank!r}")
    if scales is not None:
        require(
            {str(element_of(a)), str(element_of(b))} <= set(SCALED_FORMATS),
            f"{mismatch} with scales: the formats are {', '.join(SCALED_FORMATS)}",
        )
        for scale, shape in zip(scales, ((m, k // SCALE_BLOCK), (k // SCALE_BLOCK, n)), strict=True):
            require(
                (shape_of(scale), element_of(scale)) == (shape, types.integer(8)),
                f"{mismatch}: expected scale bytes of {list(shape)}, not {describe(scale)}",
            )
    operands = [a, b, accumulator, *(scales or ())]
    return value("tile.mma", operands, accumulator.type, instruction=instruction, waves=waves, bank=bank)
