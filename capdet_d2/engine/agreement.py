"""Signs of each class's quality that need no real boxes: how well the detector repeats its lessons in a mirror."""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from detectron2.structures import Instances

from capdet_d2.encoders.store import DECODE_AT_LEAST
from capdet_d2.engine.thresholds import matches_by_class
from capdet_d2.maps.examples import cover
from capdet_d2.pipeline.collages import WHOLE, Collage, Piece

PHOTOS_PER_CLASS = 12
MOST_CLASSES = 33  # More classes share the photos of so many.


class Agreement(NamedTuple):
    """As in `ClassInfo`."""

    agreement: float | None = None
    confidence: float | None = None


def class_sample(photos: Sequence[dict[str, Any]], classes: int, each: int) -> list[dict[str, Any]]:
    """About `each` photos of each class."""
    by_class = [array("q") for _ in range(classes)]
    for index, photo in enumerate(photos):
        for label in photo["present"]:
            by_class[label].append(index)
    count = min(each * (classes + 1), each * MOST_CLASSES)
    return [photos[index] for index in cover([np.array(own, int) for own in by_class], np.arange(len(photos)), count)]


def mirrored_sample(photos: Sequence[dict[str, Any]], classes: int) -> list[Collage]:
    """Some photos of each class, mirrored, and no larger than prediction would decode them."""
    collages = []
    for photo in class_sample(photos, classes, PHOTOS_PER_CLASS):
        width, height = photo["width"], photo["height"]
        scale = min(DECODE_AT_LEAST / min(width, height), 1)
        collages.append(Collage([Piece(photo, WHOLE, mirrored=True)], (round(scale * width), round(scale * height))))
    return collages


def measure_agreement(
    found: Sequence[Instances], photos: Sequence[dict[str, Any]], thresholds: Sequence[float]
) -> list[Agreement]:
    """For each class, from the detections in `photos`, which are dataset dicts."""
    best: list[list[float]] = [[] for _ in thresholds]
    for own, photo in zip(found, photos, strict=True):
        for label in photo["present"]:
            best[label].append(float(own.scores[own.pred_classes == label].numpy().max(initial=0)))
    matches = matches_by_class(found, photos, len(thresholds))
    return [
        Agreement(round(own.at(threshold).f1, 3), round(float(np.median(scores)), 3)) if scores else Agreement()
        for own, scores, threshold in zip(matches, best, thresholds, strict=True)
    ]
