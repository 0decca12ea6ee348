"""Messages and progress bars, shown once however many processes there are."""

import sys

from detectron2.utils import comm
from tqdm import tqdm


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
