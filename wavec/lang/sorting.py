"""Stable sorting. Each element becomes one key, which holds its rank among numbers above its index."""

from wavec.errors import CompileError
from wavec.lang import dtypes, shapes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.dtypes import DType, f64, i32, i64, u32, u64
from wavec.lang.indexing import take_along_axis
from wavec.lang.tile import Tile, as_tile, static_integer

# A key of up to 52 bits is the mantissa of an f64, whose minimum is one instruction where an i64's is three.
_WHOLE_NUMBERS = 0x433 << 52
_TAG_BITS = 20  # an index, and a float's sign


def sort(x: Tile, axis: int = -1, descending: bool = False) -> Tile:
    """A NaN is larger than any number, and equal elements keep their order."""
    x = as_tile(x)
    axis = shapes.checked_axis(axis, x.ndim)
    if x.dtype.is_float:
        return _first(x, axis, x.shape[axis], descending)[0]
    # Equal integers cannot be told apart, so they need no index.
    wide = dtypes.integer(max(x.dtype.bits, 32), signed=True)
    flipped = (int(wide.lowest) if x.dtype in (u32, u64) else 0) ^ -bool(descending)
    keys = _least(x.to(wide) ^ flipped, axis, x.shape[axis])
    return (keys ^ flipped).to(x.dtype)


def argsort(x: Tile, axis: int = -1, descending: bool = False) -> Tile:
    """The indices, as i32, that `sort` takes its elements from."""
    x = as_tile(x)
    axis = shapes.checked_axis(axis, x.ndim)
    return _first(x, axis, x.shape[axis], descending)[1]


def top_k(x: Tile, k: int) -> tuple[Tile, Tile]:
    """The `k` largest elements along the last axis, in order, and their indices. On a tie the first wins."""
    x = as_tile(x)
    axis = shapes.checked_axis(-1, x.ndim)
    if not 1 <= (k := static_integer(k, "k")) <= x.shape[axis]:
        raise CompileError(f"cannot take the top {k} of {x}")
    return _first(x, axis, k, descending=True)


def _first(x: Tile, axis: int, count: int, descending: bool) -> tuple[Tile, Tile]:
    """The first `count` elements in sorted order, and their indices."""
    dtype = x.dtype
    x = x.to(dtypes.bf16) if dtype.is_float and dtype.bits < 16 else x
    bits = max(x.dtype.bits, 8)
    rank, sign = _rank(x)
    flipped = ((1 << bits) - 1) * bool(descending)
    rank ^= flipped
    if bits == 64:  # a radix sort with two digits
        order = argsort(rank.to(u32), axis)
        high = take_along_axis((rank >> 32).to(u32), order, axis)
        order = take_along_axis(order, _first(high, axis, count, descending=False)[1], axis)
        return take_along_axis(x, order, axis), order
    tag = (shapes.iota(x.shape, axis) << 1).to(u32) | sign
    tag_bits = (2 * x.shape[axis] - 1).bit_length()
    if bits + tag_bits < 32:
        keys = _least((rank << tag_bits | tag).to(i32), axis, count).to(u32)
    else:
        tag_bits = _TAG_BITS
        keys = (rank.to(u64) << tag_bits | tag | _WHOLE_NUMBERS).bitcast(f64)
        keys = _least(keys, axis, count).bitcast(u64)
    rank, tag = (keys >> tag_bits).to(u32) ^ flipped, keys.to(u32) & (1 << tag_bits) - 1
    return _of_rank(rank, tag & 1, x.dtype).to(dtype, saturate=False), (tag >> 1).to(i32)


def _rank(x: Tile) -> tuple[Tile, Tile | int]:
    """An unsigned number in the order of the elements, and the sign of a float: both zeros have one rank."""
    wide, middle = dtypes.integer(max(x.dtype.bits, 32), signed=False), 1 << x.dtype.bits - 1
    if not x.dtype.is_float:
        return x.to(wide) + (middle if x.dtype.kind == "signed" else 0), 0
    pattern = x.bitcast(dtypes.integer(x.dtype.bits, signed=False)).to(wide)
    rank = where(x < 0, 2 * middle - 1 - pattern + 1, pattern | middle)
    return where(x != x, 2 * middle - 1, rank), (pattern >> x.dtype.bits - 1).to(u32)


def _of_rank(rank: Tile, sign: Tile, dtype: DType) -> Tile:
    middle = 1 << dtype.bits - 1
    if not dtype.is_float:
        return (rank - (middle if dtype.kind == "signed" else 0)).to(dtype)
    magnitude = where(rank < middle, middle - rank, rank - middle)
    return (magnitude | sign << dtype.bits - 1).to(dtypes.integer(dtype.bits, signed=False)).bitcast(dtype)


def _least(keys: Tile, axis: int, count: int) -> Tile:
    """The `count` least keys, in order."""
    size = keys.shape[axis]
    if size == 1:
        return keys
    whole, keep = (1 << (each - 1).bit_length() for each in (size, count))
    if whole > size:
        greatest = keys.dtype.highest if keys.dtype in (i32, i64) else float("inf")
        filler = shapes.full(shapes.with_size(keys.shape, axis, whole - size), greatest, keys.dtype)
        keys = shapes.concatenate([keys, filler], axis)
    shape = shapes.with_size(keys.shape, axis, keep)
    least = Tile(tracer().axis_ops.Sort(keys.value, axis, keep).emit(), keys.dtype, shape)
    return least[(*[slice(None)] * axis, slice(count))]
