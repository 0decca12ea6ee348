"""From Python 3.14, a loader's workers are no longer forks of the trainer, and get all that they need as a pickle."""

import multiprocessing

import pytest

from capdet_d2 import train


@pytest.fixture
def fresh_workers():
    usual = multiprocessing.get_start_method()
    multiprocessing.set_start_method("forkserver", force=True)
    yield
    multiprocessing.set_start_method(usual, force=True)


@pytest.mark.parametrize("store_gb", [20.0, 0.0])
def test_a_worker_that_is_no_fork_loads_photos_and_views(tiny_config, fresh_workers, store_gb):
    cfg = tiny_config("default", "DATALOADER.NUM_WORKERS", 1, "CAPDET.GPU.FRESH_VIEWS", False)
    cfg.CAPDET.ENCODER.STORE_GB = store_gb
    assert train(cfg).info().finished
