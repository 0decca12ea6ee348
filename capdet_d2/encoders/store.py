"""The feature store: each photo is encoded once, and kept by its content at one byte a value."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from itertools import batched, compress
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from capdet_d2.encoders.vision import VisionEncoder, stack_pixels
from capdet_d2.readers import UnreadablePhoto, load_photo, photo_size
from capdet_d2.storage.files import unchanged
from capdet_d2.storage.records import Record, rows_on_host
from capdet_d2.storage.stages import HOST, PhotoStage, Stage, Timings, gather_shares, own_share
from capdet_d2.threads import prefetched

DECODE_AT_LEAST = 640  # Larger JPEGs are decoded at a fraction of their size.
RESIDENT_SHARE = 0.2  # Of a GPU's free memory, for the features that stay on it.
FEW_CELLS = 100  # With so few, the calls take longer than the arithmetic.
SORTED_BATCHES = 8  # So many batches' worth of photos are sorted by their shapes at a time.
PhotoSource = Path | Callable[[], Image.Image]  # A photo's file, or a function that draws it.


def decode(source: PhotoSource) -> tuple[Image.Image, tuple[int, int]]:
    """The upright photo, perhaps smaller than it is, and its true width and height."""
    if isinstance(source, Path):
        return load_photo(source, at_least=DECODE_AT_LEAST), photo_size(source)
    photo = source()
    return photo, photo.size


def encoder_input(encoder: VisionEncoder, source: PhotoSource) -> tuple[Tensor, tuple[int, int]]:
    photo, size = decode(source)
    return encoder.pixels(photo, size), size


def photos_that_fit(encoder: VisionEncoder, gigabytes: float) -> int:
    return int(gigabytes * 1e9 / (encoder.patches * sum(encoder.widths)))


def pack(grid: Tensor) -> Record:
    """Quantise [..., rows, columns, D] channel by channel, since a few channels are far larger than the rest."""
    grid = grid.float()
    low, high = grid.amin((-3, -2)), grid.amax((-3, -2))
    step = ((high - low) / 255).clamp(min=1e-8)
    levels = (grid - low[..., None, None, :]).div_(step[..., None, None, :]).round_().to(torch.uint8)
    return {"levels": levels, "low": low, "step": step}


def unpack(record: Record, dtype: torch.dtype = torch.float32) -> Tensor:
    levels, low, step = record["levels"], record["low"][..., None, None, :], record["step"][..., None, None, :]
    if dtype == torch.float32:
        return levels.float().mul_(step).add_(low)
    # Counted from the middle level, where most values lie, so that few bits are lost.
    return torch.addcmul((low + 128 * step).to(dtype), (levels ^ 128).view(torch.int8).to(dtype), step.to(dtype))


def by_shape(shapes: Iterable[Hashable], most: int) -> list[list[int]]:
    """Indices in batches of one shape, since padding would change what becomes of a photo."""
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        groups[shape].append(index)
    return [list(batch) for group in groups.values() for batch in batched(group, most)]


def batch_size(device: torch.device, cells: float = math.inf) -> int:
    """On a CPU one photo's activations stay in the cache, which is quicker than a batch unless it has few `cells`."""
    return 1 if device.type == "cpu" and cells > FEW_CELLS else 32


def sorted_batches(device: torch.device, cells: float = math.inf) -> dict[str, Any]:
    """A `PhotoStage`'s options, if it sorts the photos that it gets by their shapes."""
    return {"device": device, "batch_size": batch_size(device, cells) * (1 if device == HOST else SORTED_BATCHES)}


def free_memory(device: torch.device) -> int:
    """In bytes. Only a GPU with memory of its own has any to offer."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


class FeatureStore:
    """Features of `sources`, whose contents hash to `digests`. Photos past `capacity` are encoded on the fly.

    Those that fit also stay on a GPU.
    """

    def __init__(
        self,
        name: str,
        encoder: VisionEncoder,
        sources: Sequence[PhotoSource],
        digests: Sequence[str],
        *,
        capacity: int | None = None,
        timings: Timings | None = None,
    ) -> None:
        self.encoder, self.sources = encoder, sources
        stage = Stage(name, 1, encoder.identity, timings=timings)
        self.key = stage.key
        options = {"capacity": capacity, **sorted_batches(encoder.device, encoder.patches)}
        self.entries = PhotoStage(stage, digests, self._load, self._encode, **options)
        self._forgiving = PhotoStage(stage, digests, self._load_if_readable, self._encode, **options)
        self._resident: dict[int, Record] = {}

    @cached_property
    def _most_resident(self) -> int:
        room = free_memory(self.encoder.device)
        return room and photos_that_fit(self.encoder, RESIDENT_SHARE * room / 1e9)

    def __len__(self) -> int:
        return len(self.sources)

    def _load(self, index: int) -> tuple[int, Tensor]:
        with self._unchanged(index):
            return index, encoder_input(self.encoder, self.sources[index])[0]

    def _unchanged(self, index: int) -> AbstractContextManager[None]:
        source = self.sources[index]
        return unchanged(source, self.entries.photo_keys[index]) if isinstance(source, Path) else nullcontext()

    def _load_if_readable(self, index: int) -> tuple[int, Tensor] | None:
        with suppress(UnreadablePhoto):
            return self._load(index)
        return None

    def _encode(self, batch: list[tuple[int, Tensor]]) -> list[Record]:
        records: dict[int, Record] = {}
        for rows in by_shape(
            [pixels.shape for _, pixels in batch], batch_size(self.encoder.device, self.encoder.patches)
        ):
            grids, summaries = self.encoder(stack_pixels([batch[row][1] for row in rows], self.encoder.device))
            packed = pack(grids)
            records.update(zip(rows, rows_on_host(packed | {"summary": summaries.float()}), strict=True))
            for number, row in enumerate(rows):
                if (index := batch[row][0]) < self._most_resident:
                    self._resident[index] = {name: values[number] for name, values in packed.items()}
        return [records[row] for row in range(len(batch))]

    def fill(self) -> list[int]:
        """Encode what is missing. Returns the photos that cannot be decoded."""
        beyond = range(self.entries.capacity, len(self))
        failed = gather_shares([pixels is None for pixels in prefetched(self._load_if_readable, own_share(beyond))])
        return self._forgiving.fill() + list(compress(beyond, failed))

    def grid(self, index: int, dtype: torch.dtype = torch.float32, device: torch.device | None = None) -> Tensor:
        """[rows, columns, D], by default on the encoder's device."""
        if (device or self.encoder.device) == HOST:
            return unpack(self.entries[index], dtype)
        if (record := self._resident.get(index)) is None:
            record = {name: value.to(self.encoder.device) for name, value in self.entries[index].items()}
            if index < self._most_resident:
                self._resident[index] = record
        return unpack(record, dtype)

    def photo(self, index: int) -> Image.Image:
        """The pixels that the features are of, for a stage that keeps its results under the same digest."""
        with self._unchanged(index):
            return decode(self.sources[index])[0]

    def summary(self, index: int) -> Tensor:
        """float32 [D]: one vector for the whole photo."""
        return self.entries[index]["summary"]
