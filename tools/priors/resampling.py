"""AP50 under many priors and resamplings, from one matching of detections to true boxes.

A prior treats all of a photo's detections of a class alike and keeps their order, so no match changes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capdet_d2.evaluation.matching import MATCH_IOU
from capdet_d2.evaluation.metrics import coco_evaluation
from capdet_d2.priors.estimator import apply_weights

_RECALLS = np.linspace(0, 1, 101)


class _Matches(NamedTuple):
    """One class's detections, and its true boxes in each photo."""

    photos: np.ndarray
    scores: np.ndarray
    hits: np.ndarray
    objects: np.ndarray


class Matching:
    """Weights are [photos, classes], in the order of `image_ids` and `category_ids`. Other classes are left out."""

    def __init__(
        self,
        instances: dict[str, Any],
        detections: list[dict[str, Any]],
        image_ids: Sequence[int],
        category_ids: Sequence[int],
    ) -> None:
        rows = {key: row for row, key in enumerate(image_ids)}
        found: dict[int, list[tuple[int, float, bool]]] = {key: [] for key in category_ids}
        objects = {key: np.zeros(len(rows)) for key in category_ids}
        for result in filter(None, coco_evaluation(instances, detections, [100], [MATCH_IOU]).evalImgs):
            if (key := result["category_id"]) in found:
                row = rows[result["image_id"]]
                objects[key][row] = np.count_nonzero(result["gtIgnore"] == 0)
                own = zip(result["dtScores"], result["dtMatches"][0], result["dtIgnore"][0], strict=True)
                found[key] += [(row, score, match > 0) for score, match, ignored in own if not ignored]
        self._classes = []
        for key in category_ids:
            photos, scores, hits = np.reshape(found[key], (-1, 3)).T
            self._classes.append(_Matches(photos.astype(int), scores, hits, objects[key]))
        self.shape = len(rows), len(category_ids)

    def ap50(self, weights: np.ndarray | None = None) -> float:
        return float(self._resampled(weights, np.ones((1, self.shape[0])))[0])

    def gain_interval(self, weights: np.ndarray, resamples: int = 1000, seed: int = 0) -> tuple[float, float]:
        """The 95% interval of the change in AP50, from resampling photos alike with and without the prior."""
        photos = self.shape[0]
        copies = np.random.default_rng(seed).multinomial(photos, np.full(photos, 1 / photos), resamples)
        low, high = np.percentile(self._resampled(weights, copies) - self._resampled(None, copies), [2.5, 97.5])
        return float(low), float(high)

    def _resampled(self, weights: np.ndarray | None, copies: np.ndarray) -> np.ndarray:
        """AP50 for each row of `copies` [resamples, photos], which says how often each photo counts."""
        weights = np.ones(self.shape) if weights is None else weights
        total, classes = np.zeros(len(copies)), np.zeros(len(copies))
        for own, column in zip(self._classes, weights.T, strict=True):
            kept, scores = apply_weights(own.scores, column[own.photos])
            order = kept[np.argsort(-scores, kind="stable")]
            order = order[: len(np.trim_zeros(own.hits[order], "b"))]  # Misses after the last hit change nothing.
            objects = copies @ own.objects
            total += _average_precision(copies[:, own.photos[order]], own.hits[order] > 0, objects)
            classes += objects > 0
        return 100 * total / np.maximum(classes, 1)


def _average_precision(copies: np.ndarray, hits: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """COCO's 101-point AP for each row of `copies` [resamples, detections], best detection first."""
    found = copies[:, hits].cumsum(1)
    precision = found / np.maximum(copies.cumsum(1)[:, hits], 1)
    best_ahead = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    points = np.searchsorted(_RECALLS, found / np.maximum(objects, 1)[:, None], side="right")
    return (best_ahead * np.diff(points, prepend=0)).sum(1) / len(_RECALLS)
