import threading

import pytest
import torch

from capdet_d2.threads import side_by_side


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU takes one photo at a time")
def test_photos_run_side_by_side_in_order_and_leave_the_threads_as_they_were(two_threads):
    both = threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        return item, torch.get_num_threads()

    assert list(side_by_side(work, range(6))) == [(item, 1) for item in range(6)]
    assert list(side_by_side(lambda item: torch.get_num_threads(), [0])) == [2]


def test_a_fault_reaches_the_caller(two_threads):
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda item: 1 / item, [2, 1, 0, 3]))
    assert torch.get_num_threads() == 2
