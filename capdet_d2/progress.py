"""Messages and progress bars, shown once however many processes there are."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_BAR = "{desc:<16}{percentage:3.0f}% |{bar:24}| {n}/{total}, {elapsed} spent, {remaining} left{postfix}"
_AS_JSON = ContextVar("as_json", default=False)
_ENDLESS = "{desc:<16}{n}, {elapsed} spent{postfix}"


class _JsonBar(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        print(json.dumps({"stage": self.desc, "done": self.n, "total": self.total}), flush=True)
        return True


@contextmanager
def progress_as_json(is_wanted: bool) -> Iterator[None]:
    """Bars become lines on the standard output, for another program to show."""
    token = _AS_JSON.set(is_wanted)
    try:
        yield
    finally:
        _AS_JSON.reset(token)


def say(text: str) -> None:
    """Tell the user, once however many processes there are."""
    if _is_main_process():
        tqdm.write(text, file=sys.stderr)


def progress_bar(name: str, total: int | None, *, done: int = 0) -> tqdm:
    """A bar with the time left, given a `total`. Quick work shows none, and a log gets a line every half minute."""
    if _AS_JSON.get():
        return _JsonBar(desc=name, total=total, initial=done, mininterval=0.3)
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        disable=not _is_main_process(),
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30,
        maxinterval=60,
        smoothing=0.05,
        bar_format=_ENDLESS if total is None else _BAR,
    )


def _is_main_process() -> bool:
    """An ONNX file runs without Detectron2, and in one process."""
    comm = sys.modules.get("detectron2.utils.comm")
    return comm is None or comm.is_main_process()
