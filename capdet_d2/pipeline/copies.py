"""Finds the re-saved copies of a photo: encoded again, resized, or both."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import SafetensorError, safe_open

from capdet_d2.encoders.store import FeatureStore
from capdet_d2.readers import UnreadablePhoto, load_photo

SIDE = 24  # Of the thumbnails that are compared.
LEAST_COSINE = 0.7
NEIGHBOURS = 5  # A larger group is reached through its members.
MOST_DIFFERENCE = 0.2  # Root mean square, as a share of the photo's contrast.
MOST_LOCAL_DIFFERENCE = 32  # In levels. More is an animal before a fixed camera.


class Copies:
    """The encoder's `summaries` [photos, D] name a few suspects, and only those are decoded to compare their pixels."""

    def __init__(self, paths: Sequence[Path], summaries: np.ndarray) -> None:
        self.paths = paths
        self.directions = summaries / np.linalg.norm(summaries, axis=1, keepdims=True).clip(min=1e-8)
        self._thumbnails: dict[int, np.ndarray | None] = {}

    @classmethod
    def in_store(cls, store: FeatureStore) -> "Copies":
        """Reads only the summaries. A photo past the store's capacity has none, and so no suspects."""
        stored = {}
        for index in range(store.entries.capacity):
            with suppress(OSError, SafetensorError), safe_open(store.entries.path(index), "numpy") as record:
                stored[index] = record.get_tensor("summary")
        summaries = np.zeros((len(store), max(map(len, stored.values()), default=1)), np.float32)
        for index, summary in stored.items():
            summaries[index] = summary
        return cls([source for source in store.sources if isinstance(source, Path)], summaries)

    def of(self, index: int) -> list[int]:
        """The other photos that are copies of this one."""
        group = [index]
        for member in group:
            cosines = self.directions @ self.directions[member]
            cosines[group] = -1
            nearest = np.argpartition(-cosines, min(NEIGHBOURS, len(cosines) - 1))[:NEIGHBOURS].tolist()
            group += [other for other in nearest if cosines[other] >= LEAST_COSINE and self._are_alike(index, other)]
        return group[1:]

    def _are_alike(self, first: int, second: int) -> bool:
        one, other = self._thumbnail(first), self._thumbnail(second)
        if one is None or other is None:
            return False
        difference = np.abs(one - other)
        contrast = (one - one.mean((0, 1))).std()
        is_close = np.sqrt((difference**2).mean()) <= MOST_DIFFERENCE * contrast
        return bool(is_close and difference.max() <= MOST_LOCAL_DIFFERENCE)

    def _thumbnail(self, index: int) -> np.ndarray | None:
        if index not in self._thumbnails:
            self._thumbnails[index] = None
            with suppress(UnreadablePhoto):
                photo = load_photo(self.paths[index], at_least=6 * SIDE)
                self._thumbnails[index] = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.float32)
        return self._thumbnails[index]
