"""The photos that a map model learns from, held in memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capdet_d2.boxes.geometry import cell_centres, centres_and_sizes
from capdet_d2.encoders.store import batch_size, by_shape
from capdet_d2.labels import PRESENT
from capdet_d2.maps import affinity
from capdet_d2.progress import progress_bar


class Batch(NamedTuple):
    """B photos of one `shape`, and their words. A photo with fewer than K repeats its first, which does not `count`."""

    shape: tuple[int, int]
    photos: Tensor  # [B]
    rows: Tensor  # [B, N], into the examples' patches
    patches: Tensor  # [B, N, D]
    alike: Tensor  # [B, N, N]
    words: Tensor  # [B, K]
    counts: Tensor  # [B, K]: 1 or 0
    is_boxed: Tensor  # [B, 1, 1]: whether the photo has real boxes
    in_boxes: Tensor  # [B, N, K]: the cells that each word may be in. Without a real box for it, that is all of them.

    def add(self, totals: Tensor, values: Tensor) -> None:
        """Adds `values` [B, K, D] to their words' `totals` [words, D]."""
        totals.index_put_((self.words,), values * self.counts[..., None], accumulate=True)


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
        self._is_present = (labels == PRESENT).cpu()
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
        self.batch_size = batch_size(self.device)
        for chunk in self.patches.split(self.batch_size * max(sizes)):
            chunk.copy_((chunk - self.mean) / self.std)

    def __len__(self) -> int:
        return len(self.shapes)

    def photo(self, index: int) -> Tensor:
        """[N, D]"""
        return self._photos[index].to(self.dtype)

    def labelled(self, title: str, among: Tensor, fewest: int = 1) -> Iterator[Batch]:
        """The photos that have `fewest` of the words flagged in `among`, with those words."""
        is_present = self._is_present[:, : len(among)] & among.cpu()
        chosen = (is_present.sum(1) >= fewest).nonzero()[:, 0]
        with progress_bar(title, len(chosen)) as bar:
            for numbers in by_shape([self.shapes[index] for index in chosen.tolist()], self.batch_size):
                yield self._labelled(chosen[numbers], is_present[chosen[numbers]])
                bar.update(len(numbers))

    def _labelled(self, photos: Tensor, is_present: Tensor) -> Batch:
        counts, words = is_present.float().sort(descending=True, stable=True)
        counts, words = (values[:, : int(is_present.sum(1).max())] for values in (counts, words))
        words, indices = words.where(counts > 0, words[:, :1]), photos.tolist()
        boxes = pad_sequence([self.boxes.get(index, torch.zeros(0, 5)) for index in indices], True, -1)
        is_boxed = torch.tensor([index in self.boxes for index in indices])[:, None, None]
        photos, words, counts, boxes, is_boxed = (
            values.to(self.device, non_blocking=self.patches.is_cuda)
            for values in (photos, words, counts, boxes, is_boxed)
        )
        shape = self.shapes[indices[0]]
        rows = self.starts[photos, None] + torch.arange(shape[0] * shape[1], device=self.device)
        patches = self.patches.index_select(0, rows.flatten()).unflatten(0, rows.shape).to(self.dtype)
        in_boxes = _in_boxes(boxes, words, *shape)
        return Batch(shape, photos, rows, patches, affinity.alike(patches), words, counts, is_boxed, in_boxes)

    def batch(self, photos: int, patches: int) -> tuple[Tensor, Tensor]:
        """Indices [B] of distinct random photos, and [B, patches, D] spread evenly over each."""
        chosen = torch.randperm(len(self), device=self.device)[:photos]
        places = torch.arange(patches, device=self.device) + torch.rand(len(chosen), patches, device=self.device)
        sizes = self.sizes[chosen, None]
        rows = self.starts[chosen, None] + (places * sizes / patches).long().minimum(sizes - 1)
        return chosen, self.patches.index_select(0, rows.flatten()).unflatten(0, rows.shape).to(self.dtype)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def _in_boxes(boxes: Tensor, words: Tensor, rows: int, columns: int) -> Tensor:
    """[B, N, K] from `boxes` [B, G, 5], as `Examples` has them, and `words` [B, K]."""
    centres, sizes = centres_and_sizes(boxes[:, None, :, 1:])
    cells, inside = cell_centres(rows, columns, boxes)[:, None], []
    for axis, side in enumerate((columns, rows)):
        reach = (side * sizes[..., axis] / 2).clamp(min=0.5)
        inside.append((cells[..., axis] - side * centres[..., axis]).abs() <= reach)
    is_own = boxes[..., :1] == words[:, None]
    return ((inside[0] & inside[1]).float() @ is_own.float() > 0) | ~is_own.any(1, keepdim=True)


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
