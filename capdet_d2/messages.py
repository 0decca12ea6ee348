"""Pieces of the messages that users read."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Skipped:
    file_name: str
    reason: str


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def examples(names: Iterable[str], most: int = 3) -> str:
    """The first few names, shortened and without control characters, so that they are safe in a terminal."""
    names = list(names)
    shown = ["".join(c if c.isprintable() else repr(c)[1:-1] for c in name[:120]) for name in names[:most]]
    return ", ".join(shown) + (", ..." if len(names) > most else "")


def describe_skipped(skipped: Iterable[Skipped]) -> list[str]:
    """One line a reason, with a count and examples."""
    by_reason = defaultdict(list)
    for item in skipped:
        by_reason[item.reason].append(item.file_name)
    return [f"Skipped {len(names):,}, {reason}: {examples(names)}" for reason, names in by_reason.items()]
