"""Default score thresholds, from photos that training never saw and their captions."""

from typing import NamedTuple

import numpy as np

from capdet_d2.labels import ABSENT, PRESENT

# A threshold that only sorts photos would still let each object's parts and duplicates through.
CHOICES = np.linspace(0.2, 0.9, 36)
UNMEASURED = 0.4
TRUSTED_AT = 10  # With this many held-out photos, a class's own best threshold counts as much as the common one.


class Measured(NamedTuple):
    threshold: float
    photos: int
    precision: float | None
    recall: float | None


def choose_thresholds(scores: np.ndarray, labels: np.ndarray) -> list[Measured]:
    """For each class, from its best score in each photo and the labels, both [photos, classes]."""
    common = _best_threshold(scores, labels, UNMEASURED)
    measured = []
    for own_scores, own_labels in zip(scores.T, labels.T, strict=True):
        photos = int((own_labels == PRESENT).sum())
        trust = photos / (photos + TRUSTED_AT)
        threshold = round(trust * _best_threshold(own_scores, own_labels, common) + (1 - trust) * common, 3)
        hits, false_alarms = (int((own_scores[own_labels == value] >= threshold).sum()) for value in (PRESENT, ABSENT))
        precision = hits / (hits + false_alarms) if hits + false_alarms else None
        measured.append(Measured(threshold, photos, precision, hits / photos if photos else None))
    return measured


def _best_threshold(scores: np.ndarray, labels: np.ndarray, fallback: float) -> float:
    """The threshold with the best F1 that lies nearest to `fallback`."""
    present, absent = scores[labels == PRESENT], scores[labels == ABSENT]
    if not len(present) or not len(absent):
        return fallback
    hits, false_alarms = (len(group) - np.searchsorted(np.sort(group), CHOICES) for group in (present, absent))
    f1 = 2 * hits / (hits + false_alarms + len(present))
    best = CHOICES[f1 >= f1.max() - 1e-9]
    return float(best[np.abs(best - fallback).argmin()])
