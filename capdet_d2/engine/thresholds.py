"""Default score thresholds, from photos that training never saw: their captions, and their real or pseudo boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from detectron2.structures import Instances

from capdet_d2.evaluation.matching import Matches, match_boxes
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT

LOWEST = 0.2
CHOICES = np.arange(LOWEST, 0.9, 0.01)
UNMEASURED = 0.45
TRUSTED_AT = 20  # With this many held-out photos, a class's own best threshold counts as much as the common one.
NEARLY_BEST = 0.95  # Of the best F1. The middle of such thresholds moves less with the photos than the best does.


class Measured(NamedTuple):
    """As in `ClassInfo`."""

    threshold: float
    held_out: int
    precision: float | None
    recall: float | None


def measure_classes(found: Sequence[Instances], photos: Sequence[dict[str, Any]], labels: np.ndarray) -> list[Measured]:
    """From the detections in the `photos`, which are dataset dicts, and the captions' labels [photos, classes]."""
    best_scores = np.zeros(labels.shape)
    by_class: list[list[Matches]] = [[] for _ in labels.T]
    for index, (own, photo) in enumerate(zip(found, photos, strict=True)):
        corners, scores, classes = own.pred_boxes.tensor.numpy(), own.scores.numpy(), own.pred_classes.numpy()
        bboxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        np.maximum.at(best_scores[index], classes, scores)
        truth = [box for box in photo["annotations"] if not (box["iscrowd"] and "score" in box)]
        for label in {*classes.tolist(), *(box["category_id"] for box in truth)}:
            if labels[index, label] != DOUBTFUL and label not in photo["doubtful"]:
                true = [box for box in truth if box["category_id"] == label]
                by_class[label].append(match_boxes(bboxes[classes == label], scores[classes == label], true))

    common = _best_threshold([matches for own in by_class for matches in own], UNMEASURED)
    measured = []
    for matches, own_scores, own_labels in zip(by_class, best_scores.T, labels.T, strict=True):
        count = int((own_labels == PRESENT).sum())
        trust = count / (count + TRUSTED_AT)
        threshold = round(trust * _best_threshold(matches, common) + (1 - trust) * common, 3)
        hits, false_alarms = (int((own_scores[own_labels == value] >= threshold).sum()) for value in (PRESENT, ABSENT))
        precision = hits / (hits + false_alarms) if hits + false_alarms else None
        measured.append(Measured(threshold, count, precision, hits / count if count else None))
    return measured


def _best_threshold(matches: list[Matches], fallback: float) -> float:
    """The threshold at which the boxes shown have the best F1."""
    joined = Matches.join(matches)
    f1 = np.array([joined.at(threshold).f1 for threshold in CHOICES])
    return float(np.median(CHOICES[f1 >= NEARLY_BEST * f1.max()])) if f1.any() else fallback
