"""Finds the re-saved copies of a photo: encoded again, resized, or both."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import SafetensorError, safe_open

from capdet_d2.encoders.store import FeatureStore
from capdet_d2.readers import UnreadablePhoto, load_photo
from capdet_d2.storage.stages import gather_shares, own_share

SIDE = 24  # Of the thumbnails that are compared.
KEPT_THUMBNAILS = 256
LEAST_COSINE = 0.7
NEIGHBOURS = 5  # A larger group is reached through its members.
MOST_DIFFERENCE = 0.2  # Root mean square, as a share of the photo's contrast.
MOST_LOCAL_DIFFERENCE = 32  # In levels. More is an animal before a fixed camera.


class Copies:
    """The encoder's `summaries` [photos, D] name a few suspects, and only those are decoded to compare their pixels."""

    def __init__(self, paths: Sequence[Path], summaries: np.ndarray) -> None:
        """`summaries` may be of the first photos only. The others then have no suspects."""
        self.paths = paths
        self.directions = summaries / np.linalg.norm(summaries, axis=1, keepdims=True).clip(min=1e-8)
        self._thumbnail = lru_cache(KEPT_THUMBNAILS)(partial(_thumbnail, paths))

    @classmethod
    def in_store(cls, store: FeatureStore) -> "Copies":
        """Of the photos within the store's capacity. Each rank reads its own share, since only that is on its disk."""
        stored = store.entries
        found = gather_shares([_summary(stored.path(index)) for index in own_share(range(stored.capacity))])
        summaries = np.zeros((len(found), max(map(len, found), default=0)), np.float32)
        for row, summary in zip(summaries, found, strict=True):
            row[: len(summary)] = summary
        return cls(store.sources, summaries)  # type: ignore[arg-type]

    def of(self, index: int) -> list[int]:
        """The other photos that are copies of this one."""
        group = [index] if index < len(self.directions) else []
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


def _summary(path: Path) -> np.ndarray:
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as record:
        return record.get_tensor("summary")
    return np.zeros(0)


def _thumbnail(paths: Sequence[Path], index: int) -> np.ndarray | None:
    with suppress(UnreadablePhoto):
        photo = load_photo(paths[index], at_least=6 * SIDE)
        return np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.float32)
    return None
