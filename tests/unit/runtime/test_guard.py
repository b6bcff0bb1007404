import pytest

from wavec.runtime.guard import Guard

torch = pytest.importorskip("torch")


def test_alike_arguments_give_their_own_addresses_and_numbers():
    guard, x, y = (
        Guard.of([None, torch.ones(4, 8), 1.0, torch.ones(2)]),
        torch.ones(4, 8),
        torch.ones(2),
    )
    assert guard.values([None, x, 2.5, y]) == [x.data_ptr(), 2.5, y.data_ptr()]
    for others in ([y, x, 2.5, None], [None, x, 2, y], [None, x, 2.5], [None, x.numpy(), 2.5, y]):
        assert guard.values(others) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.view(torch.int32),
        lambda x: x[:3],
        lambda x: x[None],
        lambda x: x.T.contiguous().T,
        lambda x: torch.ones(33)[1:].view(4, 8),
        lambda x: x._neg_view(),
        lambda x: x.to("meta"),
        lambda x: x.to_sparse(),
        lambda x: x.untyped_storage().resize_(0) is None or x,
    ],
)
def test_any_difference_that_a_launch_depends_on_is_seen(change):
    x = torch.ones(4, 8)
    assert Guard.of([x]).values([change(x)]) is None
