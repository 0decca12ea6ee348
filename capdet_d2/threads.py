"""Work that runs ahead of a loop, or side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_SIDE_BY_SIDE = 4  # More would queue for Python's lock.


def prefetched(function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 4) -> Iterator[Result]:
    """`map`, with a few results computed ahead in threads, so that decoding overlaps the model."""
    # A new thread would otherwise use the first GPU, whichever is this process's.
    device = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
    with ThreadPoolExecutor(ahead, initializer=torch.cuda.set_device, initargs=(device,)) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` for a model on a CPU. Photos side by side, each on its own cores, are quicker than one on all of them."""
    threads, items = torch.get_num_threads(), iter(items)
    first = list(islice(items, 1 if torch.cuda.is_initialized() else min(threads, MOST_SIDE_BY_SIDE)))
    if len(first) < 2:
        yield from map(function, chain(first, items))
        return

    def on_own_cores(item: Item) -> Result:
        if torch.get_num_threads() != threads // len(first):
            torch.set_num_threads(threads // len(first))  # For this thread, and for any that starts later.
        return function(item)

    try:
        yield from prefetched(on_own_cores, chain(first, items), len(first))
    finally:
        torch.set_num_threads(threads)
