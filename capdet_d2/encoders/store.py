"""The feature store: each photo is encoded once, and kept by its content at one byte a value."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
from PIL import Image
from torch import Tensor

from capdet_d2.readers import load_photo
from capdet_d2.records import Record
from capdet_d2.stages import PhotoStage, Stage, Timings

DECODE_AT_LEAST = 640  # Larger JPEGs are decoded at a fraction of their size.


class Encoder(Protocol):
    device: torch.device

    @property
    def identity(self) -> tuple[object, ...]: ...
    def pixels(self, photo: Image.Image) -> Tensor: ...
    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]: ...


def pack(grid: Tensor) -> Record:
    """Quantise [rows, columns, D] channel by channel, since a few channels are far larger than the rest."""
    grid = grid.float()
    low, high = grid.amin((0, 1)), grid.amax((0, 1))
    step = ((high - low) / 255).clamp(min=1e-8)
    return {"levels": (grid - low).div_(step).round_().to(torch.uint8), "low": low, "step": step}


def unpack(record: Record) -> Tensor:
    return record["levels"].float().mul_(record["step"]).add_(record["low"])


def encode_batch(encoder: Encoder, batch: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each photo's grid and summary. Photos of one shape go together, because padding would change the features."""
    by_shape = defaultdict(list)
    for index, pixels in enumerate(batch):
        by_shape[pixels.shape].append(index)
    results = {}
    for indices in by_shape.values():
        grids, summaries = encoder(torch.stack([batch[index] for index in indices]))
        results.update(zip(indices, zip(grids, summaries, strict=True), strict=True))
    return [results[index] for index in range(len(batch))]


def batch_size(device: torch.device) -> int:
    """On a CPU one photo's activations stay in the cache, which is quicker than a batch."""
    return 1 if device.type == "cpu" else 32


class FeatureStore:
    """Features of `paths`, whose contents hash to `digests`. Photos past `capacity` are encoded on the fly."""

    def __init__(
        self,
        name: str,
        encoder: Encoder,
        paths: Sequence[Path],
        digests: Sequence[str],
        *,
        capacity: int | None = None,
        timings: Timings | None = None,
    ) -> None:
        self.encoder, self.paths = encoder, paths
        stage = Stage(name, 1, encoder.identity, timings=timings)
        self.key = stage.key
        self.entries = PhotoStage(
            stage, digests, self._load, self._encode, batch_size=batch_size(encoder.device), capacity=capacity
        )

    def __len__(self) -> int:
        return len(self.paths)

    def _load(self, index: int) -> Tensor:
        return self.encoder.pixels(load_photo(self.paths[index], at_least=DECODE_AT_LEAST))

    def _encode(self, batch: list[Tensor]) -> list[Record]:
        return [
            {name: value.cpu() for name, value in (pack(grid) | {"summary": summary.float()}).items()}
            for grid, summary in encode_batch(self.encoder, batch)
        ]

    def fill(self) -> None:
        self.entries.fill()

    def grid(self, index: int) -> Tensor:
        """float32 [rows, columns, D] on the encoder's device."""
        return unpack({name: value.to(self.encoder.device) for name, value in self.entries[index].items()})

    def summary(self, index: int) -> Tensor:
        """float32 [D]: one vector for the whole photo."""
        return self.entries[index]["summary"]
