"""The feature store: each photo is encoded once, and kept by its content at one byte a value."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from capdet_d2.encoders.vision import VisionEncoder
from capdet_d2.readers import UnreadablePhoto, load_photo, photo_size
from capdet_d2.storage.files import unchanged
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import PhotoStage, Stage, Timings, gather_shares, own_share
from capdet_d2.threads import prefetched

DECODE_AT_LEAST = 640  # Larger JPEGs are decoded at a fraction of their size.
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
    """Quantise [rows, columns, D] channel by channel, since a few channels are far larger than the rest."""
    grid = grid.float()
    low, high = grid.amin((0, 1)), grid.amax((0, 1))
    step = ((high - low) / 255).clamp(min=1e-8)
    return {"levels": (grid - low).div_(step).round_().to(torch.uint8), "low": low, "step": step}


def unpack(record: Record, dtype: torch.dtype = torch.float32) -> Tensor:
    levels, low, step = record["levels"], record["low"], record["step"]
    if dtype == torch.float32:
        return levels.float().mul_(step).add_(low)
    # Counted from the middle level, where most values lie, so that few bits are lost.
    return torch.addcmul((low + 128 * step).to(dtype), (levels ^ 128).view(torch.int8).to(dtype), step.to(dtype))


def encode_batch(encoder: VisionEncoder, batch: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each photo's grid and summary. Photos of one shape go together, because padding would change the features."""
    by_shape = defaultdict(list)
    for index, pixels in enumerate(batch):
        by_shape[pixels.shape].append(index)
    results: dict[int, tuple[Tensor, Tensor]] = {}
    for indices in by_shape.values():
        grids, summaries = encoder(torch.stack([batch[index] for index in indices]))
        results.update(zip(indices, zip(grids, summaries, strict=True), strict=True))
    return [results[index] for index in range(len(batch))]


def batch_size(device: torch.device) -> int:
    """On a CPU one photo's activations stay in the cache, which is quicker than a batch."""
    return 1 if device.type == "cpu" else 32


class FeatureStore:
    """Features of `sources`, whose contents hash to `digests`. Photos past `capacity` are encoded on the fly."""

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
        options: dict[str, Any] = {"batch_size": batch_size(encoder.device), "capacity": capacity}
        self.entries = PhotoStage(stage, digests, self._load, self._encode, **options)
        self._forgiving = PhotoStage(stage, digests, self._load_if_readable, self._encode, **options)

    def __len__(self) -> int:
        return len(self.sources)

    def _load(self, index: int) -> Tensor:
        with self._unchanged(index):
            return encoder_input(self.encoder, self.sources[index])[0]

    def _unchanged(self, index: int) -> AbstractContextManager[None]:
        source = self.sources[index]
        return unchanged(source, self.entries.photo_keys[index]) if isinstance(source, Path) else nullcontext()

    def _load_if_readable(self, index: int) -> Tensor | None:
        with suppress(UnreadablePhoto):
            return self._load(index)
        return None

    def _encode(self, batch: list[Tensor]) -> list[Record]:
        return [
            {name: value.cpu() for name, value in (pack(grid) | {"summary": summary.float()}).items()}
            for grid, summary in encode_batch(self.encoder, batch)
        ]

    def fill(self) -> list[int]:
        """Encode what is missing. Returns the photos that cannot be decoded."""
        beyond = range(self.entries.capacity, len(self))
        failed = gather_shares([pixels is None for pixels in prefetched(self._load_if_readable, own_share(beyond))])
        return self._forgiving.fill() + list(compress(beyond, failed))

    def grid(self, index: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """[rows, columns, D] on the encoder's device."""
        return unpack({name: value.to(self.encoder.device) for name, value in self.entries[index].items()}, dtype)

    def photo(self, index: int) -> Image.Image:
        """The pixels that the features are of, for a stage that keeps its results under the same digest."""
        with self._unchanged(index):
            return decode(self.sources[index])[0]

    def summary(self, index: int) -> Tensor:
        """float32 [D]: one vector for the whole photo."""
        return self.entries[index]["summary"]
