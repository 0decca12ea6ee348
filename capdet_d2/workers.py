"""Small, sequential work in processes beside a GPU. Threads would queue for Python's lock, and starve the GPU."""

import gc
import logging
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader

Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
MOST_WORKERS, FEWEST_ITEMS = 12, 16  # A worker is worth its start for that many items.


def spread_for(device: torch.device) -> Spread:
    """The `map` for the host's share of the work, where the rest is done on `device`."""
    return map if device.type == "cpu" else in_workers


def in_workers[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` in forked processes, which see all that this one holds, but cannot use a GPU.

    From the first item that fails there, the work goes on here. So an error keeps its type and its message.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1  # Elsewhere a fork is not safe.
    workers, done = min(cores - 1, MOST_WORKERS, len(items) // FEWEST_ITEMS), 0
    if workers > 1:
        try:
            for result in _forked(function, items, workers):
                yield result
                done += 1
        except Exception as error:
            logging.getLogger(__name__).info("Going on without workers: %s", error)
    yield from map(function, items[done:])


def _forked[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    # As bytes, since tensors would each take a file of shared memory, of which containers have little.
    loader: DataLoader[int] = DataLoader(
        range(len(items)),  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=lambda index: pickle.dumps(function(items[index])),  # type: ignore[call-overload]
        num_workers=workers,
        prefetch_factor=8,
        multiprocessing_context="fork",
        generator=torch.Generator(),
    )
    gc.freeze()  # A worker must not free what this process has left on the GPU.
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of a fork beside threads.
            results = iter(loader)
    finally:
        gc.unfreeze()
    return map(pickle.loads, results)
