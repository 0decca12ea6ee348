"""VOC's AP, and the quality of proposals and pseudo boxes. Arguments are as in `capdet_d2.evaluation.metrics`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pycocotools import mask as coco_mask

from capdet_d2.evaluation.matching import MATCH_IOU
from capdet_d2.evaluation.metrics import Record, check_ids, coco_evaluation

MOSTLY_INSIDE = 0.7  # The share of a box's area that must lie in another for it to count as contained.
OUTCOMES = ("right", "part", "merged", "too_large", "elsewhere", "absent_class")


@dataclass(frozen=True)
class ProposalQuality:
    """At IoU 0.5, whatever the class. A true box is found once; a second box on it is wrong."""

    ap: float
    precision: float
    recall: float


@dataclass(frozen=True)
class PseudoBoxQuality:
    """At IoU 0.5, with classes. The last six are shares of the pseudo boxes and add up to 100."""

    corloc: float  # How often the top box for a class that is in the photo is right.
    precision: float  # Below `right` where several boxes land on one object.
    recall: float
    right: float
    part: float
    merged: float
    too_large: float
    elsewhere: float
    absent_class: float


def voc07_ap50(instances: Record, detections: list[Record]) -> dict[str, float]:
    """VOC 2007's 11-point AP by class name. `iscrowd` marks a difficult box, which is neither hit nor missed."""
    check_ids(instances, detections)
    truth = _group(instances["annotations"])
    hits: dict[int, list[bool]] = defaultdict(list)
    found = set()
    for detection in _best_first(detections):
        key = _photo_and_class(detection)
        overlaps = _iou([detection], truth[key])[0]
        hit = False
        if overlaps.max(initial=0) >= MATCH_IOU:
            nearest = int(overlaps.argmax())
            if truth[key][nearest].get("iscrowd"):
                continue
            hit = (key, nearest) not in found
            found.add((key, nearest))
        hits[detection["category_id"]].append(hit)
    totals = Counter(box["category_id"] for box in _plain(instances["annotations"]))
    names = {category["id"]: category["name"] for category in instances["categories"]}
    return {name: _eleven_point_ap(hits[key], totals[key]) for key, name in names.items() if totals[key]}


def proposal_quality(instances: Record, detections: list[Record], top_k: int) -> ProposalQuality:
    """The quality of each photo's `top_k` boxes (Ye et al., Fig. 6). They need no `category_id`."""
    one_class = {
        "images": instances["images"],
        "categories": [{"id": 1, "name": "object"}],
        "annotations": [box | {"category_id": 1} for box in instances["annotations"]],
    }
    return _quality_at_half(one_class, [box | {"category_id": 1} for box in detections], top_k)


def pseudo_box_quality(instances: Record, detections: list[Record]) -> PseudoBoxQuality:
    """How often pseudo boxes are right, and how the others are wrong. Those on crowds have no share."""
    overall = _quality_at_half(instances, detections, limit=len(detections))
    truth, guesses = _group(instances["annotations"]), _group(_best_first(detections))
    outcomes = {key: [_outcome(box, truth[key]) for box in boxes] for key, boxes in guesses.items()}
    counts = Counter(outcome for group in outcomes.values() for outcome in group if outcome)
    located = [outcomes.get(key, [])[:1] == ["right"] for key, boxes in truth.items() if _plain(boxes)]
    return PseudoBoxQuality(
        corloc=100 * _mean(located),
        precision=overall.precision,
        recall=overall.recall,
        **{outcome: percent(counts[outcome], counts.total()) for outcome in OUTCOMES},
    )


def _outcome(box: Record, truth: list[Record]) -> str | None:
    """One of OUTCOMES, given the photo's true boxes of the same class; None for a box on a crowd."""
    if not truth:
        return "absent_class"
    objects = _plain(truth)
    if (_iou([box], objects) >= MATCH_IOU).any():
        return "right"
    crowds = [other for other in truth if other.get("iscrowd")]
    if (_iou([box], crowds, over_first=True) >= MATCH_IOU).any():
        return None
    contained = (_iou(objects, [box], over_first=True) >= MOSTLY_INSIDE).sum()
    if contained > 1:
        return "merged"
    if (_iou([box], objects, over_first=True) >= MOSTLY_INSIDE).any():
        return "part"
    return "too_large" if contained else "elsewhere"


def _quality_at_half(instances: Record, detections: list[Record], limit: int) -> ProposalQuality:
    evaluation = coco_evaluation(instances, detections, limits=[limit], thresholds=[MATCH_IOU])
    hits = guesses = objects = 0
    for result in filter(None, evaluation.evalImgs):
        counted = ~result["dtIgnore"][0]
        hits += int(np.count_nonzero(result["dtMatches"][0][counted]))
        guesses += int(np.count_nonzero(counted))
        objects += int(np.count_nonzero(result["gtIgnore"] == 0))
    precision = evaluation.eval["precision"]
    return ProposalQuality(100 * _mean(precision[precision >= 0]), percent(hits, guesses), percent(hits, objects))


def _eleven_point_ap(hits: list[bool], objects: int) -> float:
    found = np.cumsum(hits)
    precision = found / np.arange(1, len(hits) + 1)
    # Whole numbers, because 3 / 10 >= 3 * 0.1 is false in floating point.
    return 100 * _mean([precision[10 * found >= tenth * objects].max(initial=0) for tenth in range(11)])


def _iou(first: list[Record], second: list[Record], over_first: bool = False) -> np.ndarray:
    """[first, second] intersections, over the union or else over the area of the first box."""
    if not first or not second:
        return np.zeros((len(first), len(second)))
    rows, columns = (np.array([box["bbox"] for box in boxes], dtype=float) for boxes in (first, second))
    return np.asarray(coco_mask.iou(rows, columns, [over_first] * len(second)))


def _group(boxes: Iterable[Record]) -> dict[tuple[int, int], list[Record]]:
    groups = defaultdict(list)
    for box in boxes:
        groups[_photo_and_class(box)].append(box)
    return groups


def _photo_and_class(box: Record) -> tuple[int, int]:
    return box["image_id"], box["category_id"]


def _plain(boxes: list[Record]) -> list[Record]:
    return [box for box in boxes if not box.get("iscrowd")]


def _best_first(detections: list[Record]) -> list[Record]:
    return sorted(detections, key=lambda detection: -detection["score"])


def _mean(values: np.ndarray | list) -> float:
    return float(np.mean(values)) if np.size(values) else 0.0


def percent(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0
