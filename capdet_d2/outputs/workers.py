"""Several processes that each hold a detector, and take their share of the photos in turns."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from itertools import batched
from typing import Any, NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.inference.predictor import Predictor
from capdet_d2.prefetch import in_order

CPU_SHARE, GPU_SHARE = 16, 512  # Photos a turn. A GPU needs enough to fill batches of each shape.


class Workers(NamedTuple):
    """`load` must be picklable."""

    processes: int
    load: Callable[[], Predictor]

    def map[Item, Result](
        self, work: Callable[[Predictor, list[Item]], Iterable[Result]], items: Iterable[Item]
    ) -> Iterator[Result]:
        """What `work` gives for each share of `items`, in their order. The processes divide the cores and the GPUs."""
        torch = sys.modules.get("torch")  # An ONNX file runs without it.
        threads = torch.get_num_threads() if torch else int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
        gpus = torch.cuda.device_count() if torch and torch.cuda.is_initialized() else 0
        context = multiprocessing.get_context("spawn")
        shares = map(list, batched(items, GPU_SHARE if gpus else CPU_SHARE))
        start = partial(_start, self.load, max(threads // self.processes, 1), gpus, context.Value("i", 0))
        pool = ProcessPoolExecutor(self.processes, context, start)
        try:
            for results in in_order(pool, partial(_work, work), shares, 2 * self.processes):
                yield from results
        except BrokenProcessPool:
            raise CapdetError(
                "A process stopped, perhaps for lack of memory. The same command goes on, also with fewer --processes."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)


_detector: Callable[[], Predictor]


def _start(load: Callable[[], Predictor], threads: int, gpus: int, started: Any) -> None:
    global _detector
    _detector = cache(load)  # On first use, so that its errors reach the user.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    if gpus or "torch" in sys.modules:
        import torch

        torch.set_num_threads(threads)
        with started.get_lock():
            torch.cuda.set_device(started.value % gpus if gpus else -1)
            started.value += 1


def _end_with_parent() -> None:
    """A pool's processes would wait for ever if the command were killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work[Item, Result](work: Callable[[Predictor, list[Item]], Iterable[Result]], share: list[Item]) -> list[Result]:
    return list(work(_detector(), share))
