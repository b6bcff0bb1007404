"""A quick run of the random kernels. `tests/sweeps/dsl_kernels.py` runs any number."""

from contextlib import closing

import pytest

from tests.e2e.lang.random_worker import Worker
from wavec.selftest.fuzzing.trials import WRITERS

SEEDS = 60


@pytest.fixture(scope="module")
def worker():
    with closing(Worker()) as worker:
        yield worker


@pytest.mark.parametrize("first", range(len(WRITERS)), ids=[writer.__name__ for writer in WRITERS])
def test_random_kernels(first, worker):
    outcomes = {seed: worker.run(seed) for seed in range(first, SEEDS, len(WRITERS))}
    assert {seed: each.details for seed, each in outcomes.items() if each.verdict == "failed"} == {}
    assert 3 * sum(each.verdict == "right" for each in outcomes.values()) >= len(outcomes)
