"""Which detections are right, and so the precision and recall of those above a threshold."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

MATCH_IOU = 0.5


class Counts(NamedTuple):
    right: int
    shown: int
    true: int

    @property
    def precision(self) -> float | None:
        return self.right / self.shown if self.shown else None

    @property
    def recall(self) -> float | None:
        return self.right / self.true if self.true else None

    @property
    def f1(self) -> float:
        return 2 * self.right / max(self.shown + self.true, 1)


class Matches(NamedTuple):
    """Detections, without those that fall on a crowd, and how many objects there were to find."""

    scores: np.ndarray
    is_right: np.ndarray
    true: int

    @classmethod
    def join(cls, parts: Sequence["Matches"]) -> "Matches":
        scores, is_right, true = zip(cls(np.zeros(0), np.zeros(0, bool), 0), *parts, strict=True)
        return cls(np.concatenate(scores), np.concatenate(is_right), sum(true))

    def at(self, threshold: float) -> Counts:
        is_shown = self.scores >= threshold
        return Counts(int(self.is_right[is_shown].sum()), int(is_shown.sum()), self.true)


def match_boxes(bboxes: np.ndarray, scores: np.ndarray, truth: Sequence[Mapping[str, Any]]) -> Matches:
    """One class in one photo, by COCO's rule. `bboxes` [N, 4] and each "bbox" of `truth` are x, y, width, height."""
    is_crowd = np.array([bool(box.get("iscrowd")) for box in truth], bool)
    is_right, on_crowd = np.zeros((2, len(scores)), bool)
    if len(truth) and len(scores):
        true_boxes = np.array([box["bbox"] for box in truth], float)
        ious, is_free = coco_mask.iou(bboxes.astype(float), true_boxes, is_crowd.tolist()), ~is_crowd
        for index in np.argsort(-scores, kind="stable"):
            best = (ious[index] * is_free).argmax()
            if is_free[best] and ious[index, best] >= MATCH_IOU:
                is_right[index], is_free[best] = True, False
            else:
                on_crowd[index] = (ious[index] * is_crowd).max() >= MATCH_IOU
    return Matches(scores[~on_crowd], is_right[~on_crowd], int((~is_crowd).sum()))


def at_thresholds(
    truth: Mapping[str, Any], shown: Sequence[Mapping[str, Any]]
) -> tuple[dict[str, float | None], dict[str, dict[str, float | None]]]:
    """Figures for the COCO results that a user is `shown`, over all classes and by the names in the file `truth`.

    Precision, recall and F1 are in percent. The count error is the mean over the photos of how far a class's number of
    boxes is off, added up over the classes.
    """
    groups: dict[tuple[int, int], tuple[list, list]] = defaultdict(lambda: ([], []))
    for side, boxes in enumerate((shown, truth["annotations"])):
        for box in boxes:
            groups[box["category_id"], box["image_id"]][side].append(box)
    by_class: dict[int, list[Counts]] = defaultdict(list)
    for (category, _), (found, true) in groups.items():
        bboxes, scores = (np.array([box[field] for box in found], float) for field in ("bbox", "score"))
        by_class[category].append(match_boxes(bboxes, scores, true).at(0))

    def figures(counts: list[Counts]) -> dict[str, float | None]:
        total = Counts(*map(sum, zip(Counts(0, 0, 0), *counts, strict=True)))
        shares = {"precision": total.precision, "recall": total.recall, "f1": total.f1}
        error = sum(abs(own.shown - own.true) for own in counts) / len(truth["images"])
        return {name: None if share is None else 100 * share for name, share in shares.items()} | {"count_error": error}

    named = {entry["name"]: figures(by_class[entry["id"]]) for entry in truth["categories"]}
    return figures([own for counts in by_class.values() for own in counts]), named
