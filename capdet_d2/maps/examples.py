"""The photos that a map model learns from, held in memory."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor


class Examples:
    """Standardised patches of each photo, its captions, and its `labels` [photos, words].

    `grids` yields [rows, columns, D] for each of `shapes`. `dtype` is what to compute in.
    """

    def __init__(
        self,
        grids: Iterable[Tensor],
        shapes: Sequence[tuple[int, int]],
        captions: Sequence[Sequence[str]],
        labels: Tensor,
        dtype: torch.dtype,
    ) -> None:
        self.shapes, self.captions, self.dtype = shapes, captions, dtype
        sizes = [rows * columns for rows, columns in shapes]
        for index, grid in enumerate(grids):
            if index == 0:
                self.patches = grid.new_empty(sum(sizes), grid.shape[-1], dtype=torch.bfloat16)
                self._photos = self.patches.split(sizes)
            self._photos[index].copy_(grid.flatten(0, 1))
        self.device = self.patches.device
        self.labels = labels.to(self.device)
        self.sizes = torch.tensor(sizes, device=self.device)
        self.starts = self.sizes.cumsum(0) - self.sizes
        some = self.patches[:: len(self.patches) // 20_000 + 1].float()
        self.mean, self.std = some.mean(0), some.std(0).clamp(min=1e-3)
        for photo in self._photos:
            photo.copy_((photo - self.mean) / self.std)

    def __len__(self) -> int:
        return len(self.shapes)

    def photo(self, index: int) -> Tensor:
        """[N, D]"""
        return self._photos[index].to(self.dtype)

    def batch(self, photos: int, patches: int) -> tuple[Tensor, Tensor]:
        """Indices [B] of distinct random photos, and [B, patches, D] spread evenly over each."""
        chosen = torch.randperm(len(self), device=self.device)[:photos]
        places = torch.arange(patches, device=self.device) + torch.rand(len(chosen), patches, device=self.device)
        sizes = self.sizes[chosen, None]
        rows = self.starts[chosen, None] + (places * sizes / patches).long().minimum(sizes - 1)
        return chosen, self.patches.index_select(0, rows.flatten()).unflatten(0, rows.shape).to(self.dtype)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def cover(photos_by_word: Sequence[np.ndarray], candidates: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of the sorted `candidates`, taken for each word in turn, so that rare words keep their photos."""
    if len(candidates) <= limit:
        return candidates
    rng = np.random.default_rng(0)
    turn = np.full(len(candidates), np.inf)
    # All candidates count as one more word, which brings in photos that have none.
    for photos in (*photos_by_word, candidates):
        places = rng.permutation(np.searchsorted(candidates, np.intersect1d(photos, candidates)))
        turn[places] = np.minimum(turn[places], np.arange(len(places)))
    return np.sort(candidates[np.argsort(turn, kind="stable")[:limit]])
