"""The stage runner: keys, atomic writes, resuming, progress and sharding by rank.

Any entry that is missing or damaged is computed again where it is needed, so machines need no shared disk.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from detectron2.utils import comm

from capdet_d2.progress import progress_bar
from capdet_d2.storage.files import cache_dir, digest
from capdet_d2.storage.records import DamagedRecord, Record, read_record, write_record
from capdet_d2.threads import prefetched, side_by_side

Item = TypeVar("Item")


def own_share(items: Sequence[Item]) -> Sequence[Item]:
    return items[comm.get_rank() :: comm.get_world_size()]


def gather_shares(share: list[Item]) -> list[Item]:
    """Undo `own_share`: every rank's results, in the items' order."""
    shares = comm.all_gather(share)
    return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]


def _read(path: Path) -> Record | None:
    with suppress(FileNotFoundError, DamagedRecord):
        return read_record(path)
    return None


class Timings(dict[str, float]):
    """Seconds spent computing each stage. A stage that came wholly from the cache has no entry."""

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        before = sum(self.values())
        yield
        in_other_stages = sum(self.values()) - before
        self[name] = self.get(name, 0.0) + max(time.perf_counter() - start - in_other_stages, 0)


class Stage:
    """A step whose results are cached. `inputs` must cover all that they depend on, earlier stages' keys included."""

    def __init__(self, name: str, version: int, *inputs: object, timings: Timings | None = None) -> None:
        self.name = name
        self.key = digest(name, version, inputs)
        self.folder = cache_dir() / name.replace(" ", "-")
        self.timings = Timings() if timings is None else timings

    @property
    def path(self) -> Path:
        return self.folder / f"{self.key}.safetensors"

    def once(self, compute: Callable[[], Record], *, shared: bool = False) -> Record:
        """One result for the whole collection. Rank 0 computes it or, if the work is `shared`, all ranks together."""
        own = _read(self.path)
        found = [record for record in comm.all_gather(own) if record is not None]
        if not found:
            with self.timings.measure(self.name):
                found = comm.all_gather(compute() if shared or comm.is_main_process() else None)
        if own is None:
            write_record(self.path, found[0])
        return found[0]


class PhotoStage:
    """One result a photo, kept in files and read back by index.

    `load(index)` runs ahead in threads, and `compute` turns a batch of what it returned into records.
    Only the first `capacity` photos are kept; the others are computed each time they are read.
    """

    def __init__(
        self,
        stage: Stage,
        photo_keys: Sequence[str],
        load: Callable[[int], Any],
        compute: Callable[[list[Any]], list[Record]],
        *,
        batch_size: int = 1,
        capacity: int | None = None,
    ) -> None:
        self.stage, self.photo_keys = stage, photo_keys
        self.load, self.compute = load, compute
        self.batch_size = batch_size
        self.capacity = len(photo_keys) if capacity is None else min(capacity, len(photo_keys))

    def __len__(self) -> int:
        return len(self.photo_keys)

    def path(self, index: int) -> Path:
        key = digest(self.stage.key, self.photo_keys[index])
        return self.stage.folder / key[:2] / f"{key}.safetensors"

    def __getitem__(self, index: int) -> Record:
        if (record := _read(self.path(index))) is not None:
            return record
        with self.stage.timings.measure(self.stage.name):
            return self._compute([index], [self.load(index)])[0]

    def _compute(self, indices: Sequence[int], loaded: list[Any]) -> list[Record]:
        records = self.compute(loaded)
        for index, record in zip(indices, records, strict=True):
            if index < self.capacity:
                write_record(self.path(index), record)
        return records

    def _fill_batch(self, batch: dict[int, Any]) -> tuple[int, list[int]]:
        """The batch's size, and its photos for which `load` gave None."""
        if usable := {index: value for index, value in batch.items() if value is not None}:
            self._compute(list(usable), list(usable.values()))
        return len(batch), [index for index in batch if index not in usable]

    def fill(self) -> list[int]:
        """Compute this rank's share of what is missing. Returns all ranks' photos for which `load` gave None."""
        share = own_share(range(self.capacity))
        missing = [index for index in share if not self.path(index).exists()]
        loaded = zip(missing, prefetched(self.load, missing), strict=True)
        batches = iter(lambda: dict(islice(loaded, self.batch_size)), {})
        failed: list[int] = []
        if missing:
            bar = progress_bar(self.stage.name, len(share), done=len(share) - len(missing))
            with self.stage.timings.measure(self.stage.name), bar:
                for size, unreadable in side_by_side(self._fill_batch, batches):
                    failed += unreadable
                    bar.update(size)
        return sorted(chain.from_iterable(comm.all_gather(failed)))

    def collect(self, keep: Callable[[int, Record], Item]) -> list[Item]:
        """`keep` of every photo's index and result. Each rank reads only its own share."""
        self.fill()
        return gather_shares([keep(index, self[index]) for index in own_share(range(len(self)))])
