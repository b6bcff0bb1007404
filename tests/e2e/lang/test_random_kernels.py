"""A quick run of the random kernels. `tests/sweeps/dsl_kernels.py` runs any number."""

import pytest

from tests.e2e.lang.random_trials import Trial


@pytest.mark.parametrize("seed", range(30))
def test_random_kernel(seed):
    Trial.draw(seed).check()
