"""Normalised canonical correlation analysis of two or more views (Kilickaya et al., sections 4.2.2 and 4.2.3)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from sklearn.utils import gen_batches

from capdet_d2.errors import CapdetError

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Cca:
    """For each view its mean [D] and its directions [D, K] of unit variance, strongest first.

    A correlation is the mean over pairs of views: 1 where all agree, and the canonical correlation for two views.
    """

    means: list[np.ndarray]
    directions: list[np.ndarray]
    correlations: np.ndarray

    def projection(self, view: int, power: float) -> np.ndarray:
        """[D, K], with the weaker directions scaled down, as in the normalised CCA of Gong et al."""
        eigenvalues = 1 + (len(self.means) - 1) * self.correlations
        return self.directions[view] * (eigenvalues / eigenvalues[0]) ** power


def fit_cca(views: Sequence[np.ndarray], dimensions: int, ridge: float) -> Cca:
    """`views` are [rows, D] each. `ridge` times a view's mean variance is added to its variances.

    Minimising the distances between all pairs of projected views is one generalised eigenproblem.
    """
    means = [view.mean(0, dtype=np.float64) for view in views]
    edges = np.cumsum([0, *map(len, means)])
    blocks = list(map(slice, edges, edges[1:]))
    between = np.zeros((edges[-1], edges[-1]))
    for rows in gen_batches(len(views[0]), _ROWS_AT_ONCE):
        centred = np.hstack([view[rows] - mean for view, mean in zip(views, means, strict=True)])
        between += centred.T @ centred / len(views[0])
    within = np.zeros_like(between)
    for number, block in enumerate(blocks, 1):
        own = between[block, block]
        variance = own.diagonal().mean()
        if not variance > 1e-12:
            raise CapdetError(f"CCA has nothing to learn from: view {number} is the same for all photos.")
        within[block, block] = own + ridge * variance * np.eye(len(own))
        own[:] = 0
    count = min(dimensions, len(means[0]), edges[-1] - len(means[0]))
    values, vectors = scipy.linalg.eigh(between, within, subset_by_index=(edges[-1] - count, edges[-1] - 1))
    # Where two views agree closely, a third has little share in the best eigenvectors, so each gets unit variance.
    variances = vectors * (within @ vectors)
    directions = [vectors[block] / np.sqrt(np.maximum(variances[block].sum(0), 1e-12)) for block in blocks]
    return Cca(means, [own[:, ::-1] for own in directions], values[::-1] / (len(views) - 1))
