"""Work that runs ahead of a loop."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor


def run_ahead[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int = 4,
    start: Callable[[], None] | None = None,
    threads: int = 0,
) -> Iterator[Result]:
    """`map`, with a few results computed ahead in as many threads, or in `threads`. Each calls `start` first."""
    with ThreadPoolExecutor(threads or ahead, initializer=start) as pool:
        yield from in_order(pool, function, items, ahead)


def in_order[Item, Result](
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`pool.map`, which would take all items at once, with no more than `ahead` of them waiting."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
