"""The captioned photos that look most like a given one, and what their captions say (Kilickaya et al., 4.2.1)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.utils import gen_batches

from capdet_d2.priors.calibration import MENTIONED, VOTES

_PRODUCTS_AT_ONCE = 1 << 24
_REACH = 0.25  # A neighbour's weight falls by a factor e with each step of this size in cosine.


@dataclass(frozen=True)
class Neighbours:
    vectors: np.ndarray  # float32 [photos, K], at unit length.
    keys: np.ndarray  # int64 [photos]. A photo is no neighbour of one with its own key.
    levels: np.ndarray  # uint8 [photos, classes]

    def votes(self, vectors: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
        """[queries, classes]: the mean vote of `count` neighbours, of which the closer weigh more."""
        votes = []
        for cosines, levels in self._nearest(vectors, keys, count):
            weights = np.exp(cosines / _REACH)
            weights /= np.maximum(weights.sum(1, keepdims=True), 1e-9)
            votes.append(np.einsum("qn,qnc->qc", weights, VOTES[levels]))
        return np.concatenate(votes)

    def counts(self, vectors: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
        """[queries, classes]: how many of `count` neighbours mention each class."""
        return np.concatenate([(levels == MENTIONED).sum(1) for _, levels in self._nearest(vectors, keys, count)])

    def _nearest(self, vectors: np.ndarray, keys: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Cosines [batch, count] and levels [batch, count, classes], by exact search."""
        count = min(count, len(self.keys))
        batch = max(_PRODUCTS_AT_ONCE // max(len(self.keys), count * self.levels.shape[1]), 1)
        for rows in gen_batches(len(vectors), batch):
            products = torch.from_numpy(vectors[rows]) @ torch.from_numpy(self.vectors).T
            products.masked_fill_(torch.from_numpy(keys[rows, None] == self.keys), -torch.inf)
            cosines, indices = (part.numpy() for part in products.topk(count))
            yield cosines, self.levels[indices] * np.isfinite(cosines)[..., None]


def frequent_classes(counts: np.ndarray, neighbours: int) -> np.ndarray:
    """The paper's candidates, by its formula: classes counted at least as often as a neighbour has mentions.

    The most frequent class always passes, which the formula alone does not ensure for few neighbours.
    """
    threshold = np.minimum(counts.sum(1, keepdims=True) / neighbours, counts.max(1, keepdims=True))
    return (counts >= threshold) & (counts > 0)
