from threadpoolctl import threadpool_limits

from wavec.cpu.threads import parallel_map


def test_a_task_may_map_too():
    with threadpool_limits(2):
        assert parallel_map(lambda n: parallel_map(abs, [-n, n]), [1, 2, 3]) == [[1, 1], [2, 2], [3, 3]]
