"""The photos that a map model learns from, held in memory."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from capdet_d2.labels import PRESENT
from capdet_d2.maps import affinity
from capdet_d2.progress import progress_bar


class Examples:
    """Standardised patches of each photo, its captions, and its `labels` [photos, words].

    `grids` yields [rows, columns, D] for each of `shapes`. `dtype` is what to compute in.
    `boxes` has, for a photo with real ones, rows of a word's index and xyxy shares of the photo.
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
        self.boxes: dict[int, Tensor] = {}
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

    def labelled(self, title: str, among: Tensor, fewest: int = 1) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
        """Index, patches, `alike` weights and words of each photo that has `fewest` of the words flagged in `among`."""
        is_present = (self.labels[:, : len(among)] == PRESENT) & among
        chosen = (is_present.sum(1) >= fewest).nonzero()[:, 0].tolist()
        with progress_bar(title, len(chosen)) as bar:
            for index in chosen:
                patches = self.photo(index)
                yield index, patches, affinity.alike(patches), is_present[index].nonzero()[:, 0]
                bar.update()

    def in_boxes(self, index: int, words: Tensor) -> Tensor:
        """[N, K]: the cells that each word may be in. Without a real box for it, that is all of them."""
        rows, columns = self.shapes[index]
        boxes = self.boxes.get(index, torch.zeros(0, 5)).to(self.device)
        cells = torch.arange(rows * columns, device=self.device)
        centres = torch.stack([cells % columns, cells // columns], dim=1)[:, None] + 0.5
        corners = boxes[:, 1:] * boxes.new_tensor([columns, rows] * 2)
        reach = ((corners[:, 2:] - corners[:, :2]) / 2).clamp(min=0.5)
        inside = ((centres - (corners[:, 2:] + corners[:, :2]) / 2).abs() <= reach).all(2)
        is_own = boxes[:, :1] == words
        return (inside.float() @ is_own.float() > 0) | ~is_own.any(0)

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
