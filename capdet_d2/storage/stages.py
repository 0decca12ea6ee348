"""The stage runner: keys, atomic writes, resuming, progress and sharding by rank.

Any entry that is missing or damaged is computed again where it is needed, so machines need no shared disk.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import torch
from detectron2.utils import comm

from capdet_d2.progress import progress_bar
from capdet_d2.storage.files import cache_dir, digest
from capdet_d2.storage.records import DamagedRecord, Record, read_record, write_record
from capdet_d2.storage.sequences import spooled
from capdet_d2.threads import decoded_ahead, prefetched, side_by_side
from capdet_d2.workers import in_workers, spread_for

Computed = dict[int, Record]  # By index. A photo that could not be loaded has an empty record.
HOST = torch.device("cpu")
WRITERS, GATHERED_AT_ONCE = 4, 256


def own_share[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[comm.get_rank() :: comm.get_world_size()]


def gather_shares[Item](share: list[Item]) -> list[Item]:
    """Undo `own_share`: every rank's results, in the items' order."""
    shares = comm.all_gather(share)
    return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]


def gathered[Item](share: Iterable[Item]) -> Iterator[Item]:
    """As `gather_shares`, with few results in memory at a time. All ranks must read it to its end."""
    share = iter(share)
    while some := gather_shares(list(islice(share, GATHERED_AT_ONCE))):
        yield from some


def _read(path: Path) -> Record | None:
    with suppress(FileNotFoundError, DamagedRecord):
        return read_record(path)
    return None


@contextmanager
def _sparing_cores(device: torch.device) -> Iterator[None]:
    """Beside a GPU the cores decode and write. Each of those threads would start a team of its own for every copy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if device == HOST else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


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
    If `load` `is_heavy`, it runs in worker processes beside a `device` that is not the CPU, and leaves that alone.
    `start` is called in this thread before anything is filled in.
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
        device: torch.device = HOST,
        is_heavy: bool = False,
        start: Callable[[], object] = lambda: None,
    ) -> None:
        self.stage, self.photo_keys = stage, photo_keys
        self.load, self.compute = load, compute
        self.batch_size, self.device, self.is_heavy, self.start = batch_size, device, is_heavy, start
        self.capacity = len(photo_keys) if capacity is None else min(capacity, len(photo_keys))

    def __len__(self) -> int:
        return len(self.photo_keys)

    def path(self, index: int) -> Path:
        key = digest(self.stage.key, self.photo_keys[index])
        return self.stage.folder / key[:2] / f"{key}.safetensors"

    def stored(self, index: int) -> Record | None:
        return _read(self.path(index))

    def __getitem__(self, index: int) -> Record:
        if (record := self.stored(index)) is not None:
            return record
        with self.stage.timings.measure(self.stage.name):
            computed = self._compute({index: self.load(index)})
            self._write(computed)
            return computed[index]

    def _compute(self, loaded: dict[int, Any]) -> Computed:
        usable = {index: value for index, value in loaded.items() if value is not None}
        records = self.compute(list(usable.values())) if usable else []
        return {index: {} for index in loaded} | dict(zip(usable, records, strict=True))

    def _write(self, computed: Computed) -> Computed:
        for index, record in computed.items():
            if record and index < self.capacity:
                write_record(self.path(index), record)
        return computed

    def _computed(self, indices: list[int]) -> Iterator[Computed]:
        def batches(loaded: Iterable[Any]) -> Iterator[dict[int, Any]]:
            pairs = zip(indices, loaded, strict=True)
            return map(dict, batched(pairs, self.batch_size))

        def finish(loaded: dict[int, Any]) -> Computed:
            return self._write(self._compute(loaded))

        if self.device != HOST:
            computed = map(self._compute, batches((in_workers if self.is_heavy else decoded_ahead)(self.load, indices)))
            singles = ({index: record} for batch in computed for index, record in batch.items())
            return prefetched(self._write, singles, self.batch_size, WRITERS)
        if self.is_heavy:
            return side_by_side(lambda index: finish({index: self.load(index)}), indices)
        return side_by_side(finish, batches(prefetched(self.load, indices)))

    def fill(self) -> list[int]:
        """Compute this rank's share of what is missing. Returns all ranks' photos for which `load` gave None."""
        share = own_share(range(self.capacity))
        missing = [index for index in share if not self.path(index).exists()]
        failed: list[int] = []
        if missing:
            bar = progress_bar(self.stage.name, len(share), done=len(share) - len(missing))
            with self.stage.timings.measure(self.stage.name), bar, _sparing_cores(self.device):
                self.start()
                for computed in self._computed(missing):
                    failed += [index for index, record in computed.items() if not record]
                    bar.update(len(computed))
        return sorted(chain.from_iterable(comm.all_gather(failed)))

    def collect[Item](self, keep: Callable[[int, Record], Item]) -> Sequence[Item]:
        """`keep` of every photo's index and result, in a file. Each rank reads only its own share."""
        self.fill()
        spread = spread_for(self.device)
        return spooled(gathered(spread(lambda index: keep(index, self[index]), own_share(range(len(self))))))
