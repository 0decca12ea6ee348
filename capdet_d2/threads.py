"""Work that runs ahead of a loop, or side by side."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice

import torch

from capdet_d2.prefetch import run_ahead

MOST_SIDE_BY_SIDE, MOST_DECODERS = 4, 16  # More would queue for Python's lock.


def prefetched[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 4, threads: int = 0
) -> Iterator[Result]:
    """`map`, with a few results computed ahead in threads, so that decoding overlaps the model."""
    # A new thread would otherwise use the first GPU, whichever is this process's.
    device = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
    yield from run_ahead(function, items, ahead, partial(torch.cuda.set_device, device), threads)


def decoded_ahead[Item, Result](decode: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on all cores, since an accelerator is quicker than they can decode."""
    threads = min(os.cpu_count() or 1, MOST_DECODERS)
    return prefetched(decode, items, 4 * threads, threads)


def side_by_side[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` for a model on a CPU. Photos side by side, each on its own cores, are quicker than one on all of them."""
    threads, items = torch.get_num_threads(), iter(items)
    has_accelerator = torch.cuda.is_initialized() or (torch.mps.is_available() and torch.mps.current_allocated_memory())
    first = list(islice(items, 1 if has_accelerator else min(threads, MOST_SIDE_BY_SIDE)))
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
