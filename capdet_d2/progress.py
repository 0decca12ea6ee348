"""Progress bars, and work that runs ahead of a loop."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from detectron2.utils import comm
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    with ThreadPoolExecutor(ahead) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
