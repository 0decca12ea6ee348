"""What a prediction has found so far, a line a photo, so that the same command goes on after it was stopped."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.storage.files import digest, writing_to
from capdet_d2.storage.ownership import Manifest

JOURNAL = ".capdet-progress"


class Entry(NamedTuple):
    """One photo's results. If it cannot be read, `fault` says why."""

    name: str
    stamp: str
    fault: str = ""
    size: tuple[int, int] = (0, 0)
    labels: Sequence[int] = ()
    rows: Sequence[dict[str, Any]] = ()
    files: Sequence[str] = ()  # Its pictures and crops, from the output folder.


def stamp_of(path: Path, name: str, stem: str) -> str:
    """It changes if the file does, or the names of its results."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return digest(str(path), name, stem, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Journal:
    """Its first line is `key`, which names the model and the request."""

    def __init__(self, output: Manifest, key: str) -> None:
        self.output, self.path, self._head = output, output.folder / JOURNAL, f"{key}\n".encode()

    def resume(self, stamps: Iterable[str]) -> int:
        """Keeps the first entries that still hold for the photos with these `stamps`, and tells how many they are."""
        self.output.check([self.path])
        self.output.adopt(self.path, is_growing=True)
        count = end = 0
        with writing_to(self.path), self.path.open("a+b") as file:
            file.seek(0)
            if file.readline() == self._head:
                end = file.tell()
                for line, stamp in zip(file, stamps, strict=False):
                    if not self._holds(_parse(line), stamp):
                        break
                    count, end = count + 1, end + len(line)
            file.truncate(end)
            file.write(b"" if end else self._head)
        return count

    def add(self, entry: Entry) -> None:
        with writing_to(self.path), self.path.open("a", encoding="ascii") as file:
            file.write(json.dumps(entry) + "\n")

    def entries(self, names: Iterable[str]) -> Iterator[Entry]:
        """Those of the photos `names`, which are all done."""
        with self.path.open("rb") as file:
            is_ours = file.readline() == self._head
            for name in names:
                entry = _parse(file.readline())
                if not (is_ours and entry and entry.name == name):
                    raise CapdetError(f"Another prediction is writing to {self.output.folder}. Give each its own.")
                yield entry

    def _holds(self, entry: Entry | None, stamp: str) -> bool:
        if entry is None or entry.stamp != stamp:
            return False
        return all(self.output.is_intact(self.output.folder / name) for name in entry.files)


def _parse(line: bytes) -> Entry | None:
    """A crash may have cut the line short."""
    with suppress(ValueError, TypeError):
        return Entry(*json.loads(line)) if line.endswith(b"\n") else None
    return None
