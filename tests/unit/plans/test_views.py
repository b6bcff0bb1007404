import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wavec.plans.views import View


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(st.data())
def test_reshape_copies_exactly_when_numpy_does(data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4))
    steps = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)
    base = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    array = base[steps].transpose(data.draw(st.permutations(range(len(shape)))))
    new_shape, left = [], array.size
    for _ in range(data.draw(st.integers(0, 3))):
        new_shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= new_shape[-1]
    expected = array.reshape(*new_shape, left)

    view = View("x", "int32", array.shape, array.strides).reshape(*new_shape, left)
    assert (view is not None) == np.shares_memory(expected, base)
    if view:
        assert (np.lib.stride_tricks.as_strided(array, view.shape, view.strides) == expected).all()
