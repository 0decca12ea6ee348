"""Sequences whose items are made or read when they are asked for, so that a million photos need little memory."""

import os
import pickle
import tempfile
import threading
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import IO, Any, overload

from capdet_d2.storage.files import cache_dir, writing_to


class Lazy[Item](Sequence[Item]):
    """`make` of each of `keys`, anew at each reading, so a change to an item is lost. It is pickled as a list."""

    def __init__(self, make: Callable[[Any], Item], keys: Any) -> None:
        self.make, self.keys = make, keys

    def __len__(self) -> int:
        return len(self.keys)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "Lazy[Item]": ...
    def __getitem__(self, index: int | slice) -> "Item | Lazy[Item]":
        return Lazy(self.make, self.keys[index]) if isinstance(index, slice) else self.make(self.keys[index])

    def __iter__(self) -> Iterator[Item]:
        return map(self.make, self.keys)

    def __repr__(self) -> str:
        """A list's, since digests are taken of it."""
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def picked[Item](items: Sequence[Item], indices: Any) -> Lazy[Item]:
    return Lazy(items.__getitem__, indices)


def chained[Item](parts: Sequence[Sequence[Item]]) -> Lazy[Item]:
    starts = array("q", accumulate(map(len, parts), initial=0))

    def item(index: int) -> Item:
        part = bisect_right(starts, index) - 1
        return parts[part][index - starts[part]]

    return Lazy(item, range(starts[-1]))


def spooled[Item](items: Iterable[Item]) -> Lazy[Item]:
    """Keeps `items` in a file that has no name, and is gone with the sequence or the process."""
    spool = _Spool(items)
    return Lazy(spool.read, range(len(spool.starts) - 1))


class Keyed[Key, Item](Mapping[Key, Item]):
    """As `dict(zip(keys, items))`, but it holds only the keys."""

    def __init__(self, keys: Iterable[Key], items: Sequence[Item]) -> None:
        self._places, self._items = {key: place for place, key in enumerate(keys)}, items

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __getitem__(self, key: Key) -> Item:
        return self._items[self._places[key]]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)


class _Spool:
    def __init__(self, items: Iterable[Any]) -> None:
        self.file, self.starts, self.lock = _nameless_file(), array("q", [0]), threading.Lock()
        weakref.finalize(self, self.file.raw.close)  # type: ignore[attr-defined]
        with writing_to(cache_dir()):
            for item in items:
                self.starts.append(self.starts[-1] + self.file.write(pickle.dumps(item)))
            self.file.flush()

    def read(self, index: int) -> Any:
        start, end = self.starts[index : index + 2]
        if hasattr(os, "pread"):  # Forked workers share the file's position. Windows has neither.
            return pickle.loads(os.pread(self.file.fileno(), end - start, start))
        with self.lock:
            self.file.seek(start)
            return pickle.loads(self.file.read(end - start))


def _nameless_file() -> IO[bytes]:
    """In the cache if that can be written, since the system's temporary folder is often in memory."""
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_dir())
    except OSError:
        return tempfile.TemporaryFile()
