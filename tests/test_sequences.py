"""Lazy sequences read as the lists that they stand for."""

import gc
import os
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from torch.utils.data import DataLoader

from capdet_d2.storage.files import digest
from capdet_d2.storage.sequences import Keyed, Lazy, chained, picked, spooled


@pytest.mark.parametrize("seed", range(10))
def test_they_read_as_lists(seed, monkeypatch):
    if seed % 2:
        monkeypatch.delattr(os, "pread")
    rng = random.Random(seed)
    parts = [[{"name": "x" * rng.randrange(9000)} for _ in range(rng.randrange(4))] for _ in range(8)]
    whole = [item for part in parts for item in part]
    order = np.random.default_rng(seed).integers(len(whole), size=7)
    for lazy, plain in (
        (spooled(iter(whole)), whole),
        (chained(list(map(spooled, parts))), whole),
        (picked(spooled(whole), order), [whole[index] for index in order]),
        (Lazy(len, parts), list(map(len, parts))),
    ):
        assert list(lazy) == [lazy[index] for index in range(-len(plain), 0)] == plain
        assert list(lazy[1::3]) == plain[1::3]
        assert pickle.loads(pickle.dumps(lazy)) == plain
        assert digest(lazy) == digest(plain)
        with pytest.raises(IndexError):
            lazy[len(plain)]
    assert not spooled([]) and not chained([])
    assert dict(Keyed("aba", spooled([1, 2, 3]))) == {"a": 3, "b": 2}


def test_a_spool_holds_neither_memory_nor_a_name(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path))
    tracemalloc.start()
    items = spooled(bytes(1000) for _ in range(5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(items) / 10
    assert not list(tmp_path.iterdir())
    file = items.make.__self__.file
    del items
    gc.collect()
    assert file.closed


def test_a_cache_that_cannot_be_written_does_not_stop_a_spool(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / "file/cache"))
    assert list(spooled("ab")) == ["a", "b"]


@pytest.mark.filterwarnings("ignore")
def test_a_loaders_workers_read_side_by_side():
    words = [str(number) * 50 for number in range(600)]
    assert [word for batch in DataLoader(spooled(words), 50, num_workers=2) for word in batch] == words
