"""Progress bars, and work that runs ahead of a loop."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch
from detectron2.utils import comm
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_SIDE_BY_SIDE = 4  # More would queue for Python's lock.


def say(text: str) -> None:
    """Tell the user, once however many processes there are."""
    if comm.is_main_process():
        tqdm.write(text, file=sys.stderr)


def progress_bar(name: str, total: int, *, done: int = 0) -> tqdm:
    """A bar with the time left. Quick work shows none, and a log file gets a line every half minute."""
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        disable=not comm.is_main_process(),
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        smoothing=0.05,
        bar_format="{desc:<16}{percentage:3.0f}% |{bar:24}| {n}/{total}, {elapsed} spent, {remaining} left{postfix}",
    )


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
