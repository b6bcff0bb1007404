"""Properties of the layout algebra on random layouts, against NumPy arrays of element numbers."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest

from wavec.dialect.layout import LANE_BITS, Layout, SharedLayout, blocked, digits, moved, row_major_digits

pytestmark = pytest.mark.parametrize("seed", range(25))


def random_shape(rng):
    while True:
        shape = tuple(rng.choice([1, 1, 1, 3, 5]) << rng.randrange(6) for _ in range(rng.randint(1, 3)))
        if math.prod(shape) <= 2048:
            return shape


def random_layout(rng):
    shape = random_shape(rng)
    free = rng.sample(row_major_digits(shape), len(row_major_digits(shape)))
    vector = [free.pop() for _ in range(min(rng.randrange(3), len(free)))]
    threads = [
        free.pop() if free and rng.random() < 0.7 else None for _ in range(LANE_BITS + rng.randrange(3))
    ]
    return Layout(shape, tuple(vector), tuple(threads[:LANE_BITS]), tuple(threads[LANE_BITS:]))


def numbered(shape):
    return np.arange(math.prod(shape)).reshape(shape)


def held(layout, array):
    """What each thread holds of an array: a row for each, in ascending order."""
    rank = len(layout.shape)
    starts = np.zeros((1, rank), int)
    for digit in layout.threads:
        starts = np.concatenate([starts, starts + (digit.coordinate(rank) if digit else 0)])
    own = np.array([moved(first, offset) for first in layout.chunks for offset in layout.chunk_offsets])
    return np.sort(array[tuple((starts[:, None] + own).transpose(2, 0, 1))])


def test_every_element_is_held_once_by_each_replica(seed):
    layout = random_layout(random.Random(seed))
    elements = held(layout, numbered(layout.shape))
    assert elements.shape[1] == layout.elements_per_thread
    counts = np.bincount(elements.ravel(), minlength=math.prod(layout.shape))
    assert set(counts) == {1 << layout.threads.count(None)}


def test_locate_finds_each_element_in_its_chunk(seed):
    layout = random_layout(random.Random(seed))
    for first, (index, offset) in itertools.product(layout.chunks, enumerate(layout.chunk_offsets)):
        assert layout.locate(moved(first, offset)) == (first, index)


def test_transposing_and_reshaping_move_nothing_between_threads(seed):
    rng = random.Random(seed)
    layout = random_layout(rng)
    array, order = numbered(layout.shape), rng.sample(range(len(layout.shape)), len(layout.shape))
    expected = held(layout, array)
    np.testing.assert_array_equal(held(layout.transposed(order), array.transpose(order)), expected)
    low = math.gcd(layout.shape[-1], 1 << rng.randrange(4))
    split = (1, *layout.shape[:-1], layout.shape[-1] // low, low)
    np.testing.assert_array_equal(held(layout.reshaped(split), array.reshape(split)), expected)
    assert layout.reshaped(split).reshaped(layout.shape) == layout


def test_a_thread_holds_the_reduced_element_of_each_of_its_own(seed):
    rng = random.Random(seed)
    layout = random_layout(rng)
    axis = rng.randrange(len(layout.shape))
    reduced = numbered(layout.shape).min(axis, keepdims=True)
    wanted = held(layout, np.broadcast_to(reduced, layout.shape))
    np.testing.assert_array_equal(held(layout.resized(reduced.shape), reduced), list(map(np.unique, wanted)))


def test_a_blocked_layout_is_coalesced_and_replicates_only_if_it_must(seed):
    rng = random.Random(seed)
    shape, waves = random_shape(rng), 1 << rng.randrange(4)
    axis, length = rng.randrange(len(shape)), rng.randrange(3)
    along = digits(shape, axis)
    layout = blocked(shape, axis, along[:length], waves)
    assert (*layout.vector, *layout.lanes)[: len(along)] == along
    spread = min(64 * waves, 1 << len(row_major_digits(shape)) - len(layout.vector))
    assert len(np.unique(held(layout, numbered(shape)), axis=0)) == spread


def test_a_layout_is_read_back_from_its_text(seed):
    layout = random_layout(random.Random(seed))
    assert Layout.parse(layout.shape, str(layout)) == layout


def test_dense_shared_layouts_fill_their_bytes_exactly(seed):
    rng = random.Random(seed)
    shape, bits = random_shape(rng), rng.choice([8, 16, 32, 64])
    order = rng.sample(row_major_digits(shape), len(row_major_digits(shape)))
    dense, places = SharedLayout.dense(shape, bits, order), list(range(0, math.prod(shape) * bits, bits))
    swizzled = replace(dense, swizzle=tuple((digit, bits) for digit in order[1:3]))
    assert dense.order == order
    assert list(map(SharedLayout.row_major(shape, bits).offset, np.ndindex(shape))) == places
    for layout in dense, swizzled:
        assert sorted(map(layout.offset, np.ndindex(shape))) == places
        assert layout.bytes == len(places) * bits // 8
        assert SharedLayout.parse(shape, bits, str(layout)) == layout
