"""The space in which photos are compared: their features' main components, or a CCA with other views."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from capdet_d2.priors.cca import fit_cca

DIMENSIONS = 128  # A search reads this many numbers for each photo of the collection.
_VIEW_DIMENSIONS = 256
_PCA_ROWS = 10_000
_RIDGE, _POWER = 1.0, 1.0


@dataclass(frozen=True)
class Space:
    mean: np.ndarray  # [D]
    projection: np.ndarray  # [D, K]

    @classmethod
    def principal(cls, rows: np.ndarray, dimensions: int = _VIEW_DIMENSIONS) -> "Space":
        """The main components of `rows` [N, D] at unit length, strongest first."""
        sample = normalize(rows[:: -(-len(rows) // _PCA_ROWS)])
        with np.errstate(invalid="ignore"):  # Equal rows have no shares of variance, which are not needed.
            pca = PCA(min(dimensions, *sample.shape), iterated_power=2, random_state=0).fit(sample)
        return cls(pca.mean_.astype(np.float32), pca.components_.T.astype(np.float32))

    def correlated(self, features: np.ndarray, views: Sequence[np.ndarray]) -> "Space":
        """The directions of this space along which `features` agree with the other `views` of the same photos."""
        cca = fit_cca([self.project(features), *views], DIMENSIONS, _RIDGE)
        return Space(self.mean, self.projection @ cca.projection(0, _POWER).astype(np.float32))

    def project(self, rows: np.ndarray) -> np.ndarray:
        """float32 [N, K]."""
        parts = ((normalize(rows[batch]) - self.mean) @ self.projection for batch in gen_batches(len(rows), 4096))
        return np.concatenate(list(parts), dtype=np.float32)

    def embed(self, rows: np.ndarray) -> np.ndarray:
        """At unit length, so that products are cosines."""
        return normalize(self.project(rows), copy=False)
