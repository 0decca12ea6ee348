"""Default score thresholds, from photos that training never saw: their captions, and their real or pseudo boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from detectron2.structures import Instances

from capdet_d2.evaluation.matching import Counts, Matches, match_boxes
from capdet_d2.labels import ABSENT, PRESENT
from capdet_d2.pipeline.annotations import is_alternative

LOWEST = 0.2
CHOICES = np.arange(LOWEST, 0.9, 0.01)
UNMEASURED = 0.45
TRUSTED_AT = 20  # With this many held-out photos, a class's own best threshold counts as much as the common one.
REAL_TRUSTED_AT = 10  # The same for its real boxes there, beside all that pseudo boxes say.
PSEUDO_MISS_COST = 2.0  # Pseudo boxes skip many objects, so many detections that they call false are not.
NEARLY_BEST = 0.95  # Of the best F-score. The middle of such thresholds moves less with the photos than the best does.


class Measured(NamedTuple):
    """As in `ClassInfo`."""

    threshold: float
    held_out: int
    precision: float | None
    recall: float | None
    checked_boxes: int
    box_precision: float | None
    box_recall: float | None


def matches_by_class(found: Sequence[Instances], photos: Sequence[dict[str, Any]], classes: int) -> list[Matches]:
    """Detections against the boxes of `photos`, which are dataset dicts. A class that may be there is not judged."""
    by_class: list[list[Matches]] = [[] for _ in range(classes)]
    for own, photo in zip(found, photos, strict=True):
        corners, scores, labels = own.pred_boxes.tensor.numpy(), own.scores.numpy(), own.pred_classes.numpy()
        bboxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        truth = [box for box in photo["annotations"] if not is_alternative(box)]
        for label in {*labels.tolist(), *(box["category_id"] for box in truth)} - set(photo["doubtful"]):
            true = [box for box in truth if box["category_id"] == label]
            by_class[label].append(match_boxes(bboxes[labels == label], scores[labels == label], true))
    return list(map(Matches.join, by_class))


def checked_matches(found: Sequence[Instances], photos: Sequence[dict[str, Any]], classes: int) -> list[Matches]:
    """As `matches_by_class`, only where real boxes say all that there is."""
    checked = [photo | {"doubtful": set(range(classes)).difference(photo.get("checked", ()))} for photo in photos]
    return matches_by_class(found, checked, classes)


def measure_classes(found: Sequence[Instances], photos: Sequence[dict[str, Any]], labels: np.ndarray) -> list[Measured]:
    """From the detections in the `photos`, and the captions' labels [photos, classes]."""
    best_scores = np.zeros(labels.shape)
    for best, own in zip(best_scores, found, strict=True):
        np.maximum.at(best, own.pred_classes.numpy(), own.scores.numpy())
    classes, measured = labels.shape[1], []
    by_class, by_real = matches_by_class(found, photos, classes), checked_matches(found, photos, classes)
    is_pseudo = any("score" in box for photo in photos for box in photo["annotations"])
    miss_cost = PSEUDO_MISS_COST if is_pseudo else 1.0
    all_real = Matches.join(by_real)
    common = _best_threshold(Matches.join(by_class), miss_cost, UNMEASURED)
    for matches, real, own_scores, own_labels in zip(by_class, by_real, best_scores.T, labels.T, strict=True):
        count = int((own_labels == PRESENT).sum())
        threshold = _moved(common, matches, miss_cost, count / TRUSTED_AT)
        if is_pseudo:
            threshold = _moved(threshold, all_real, 1.0, all_real.true / (2 * REAL_TRUSTED_AT))
            threshold = _moved(threshold, real, 1.0, real.true / REAL_TRUSTED_AT)
        threshold, shown = round(threshold, 3), real.at(round(threshold, 3))
        hits, false_alarms = (int((own_scores[own_labels == value] >= threshold).sum()) for value in (PRESENT, ABSENT))
        by_photo = Counts(hits, hits + false_alarms, count)
        figures = by_photo.precision, by_photo.recall, shown.true, shown.precision, shown.recall
        measured.append(Measured(threshold, count, *figures))
    return measured


def _moved(threshold: float, matches: Matches, miss_cost: float, weight: float) -> float:
    """Towards the best one for `matches`, which counts `weight` times as much."""
    return (threshold + weight * _best_threshold(matches, miss_cost, threshold)) / (1 + weight)


def _best_threshold(matches: Matches, miss_cost: float, fallback: float) -> float:
    """The threshold at which the boxes shown have the best F-score. A miss counts as `miss_cost` false alarms."""
    right, shown, true = np.array([matches.at(threshold) for threshold in CHOICES]).T
    merit = right / np.maximum(shown + miss_cost * true, 1)
    return float(np.median(CHOICES[merit >= NEARLY_BEST * merit.max()])) if merit.any() else fallback
