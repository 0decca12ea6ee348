"""How good detections, proposals and pseudo boxes are, against boxes in COCO's format.

`instances` is a parsed COCO annotation file. `detections` is a list of COCO results: `image_id`, `category_id`,
`bbox` (x, y, width, height in pixels) and `score`. Neither is changed. Every figure is times 100, and a class
without a true box has no entry.
"""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from capdet_d2.errors import CapdetError

Record = dict[str, Any]

COMMON_PHOTOS = 10  # A class seen in fewer photos has a very noisy AP.
MATCH_IOU = 0.5
MOSTLY_INSIDE = 0.7  # The share of a box's area that must lie in another for it to count as contained.
VERDICTS = ("right", "part", "merged", "too_large", "elsewhere", "absent_class")


@dataclass(frozen=True)
class Scores:
    """COCO's box metrics. A curve is the precision at IoU 0.5 for the recalls 0, 1, ..., 100."""

    ap: float
    ap50: float
    ap75: float
    ar1: float
    ar10: float
    ar100: float
    ap50_by_class: dict[str, float]
    ap50_common: float  # The mean over classes in ten or more photos; 0 if there are none.
    curves: dict[str, list[float]]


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


def score_detections(instances: Record, detections: list[Record]) -> Scores:
    """COCO's AP and AR, from pycocotools."""
    evaluation = _evaluate(instances, detections, limits=[1, 10, 100])
    scored = evaluation.eval["recall"][0, :, 0, -1] >= 0
    precision = 100 * evaluation.eval["precision"][:, :, scored, 0, -1]  # [IoUs, recalls, classes]
    recall = 100 * evaluation.eval["recall"][:, scored, 0]  # [IoUs, classes, limits]
    class_ids = np.array(evaluation.params.catIds)[scored].tolist()
    names = _class_names(instances)
    curves = dict(zip(class_ids, precision[0].T, strict=True))
    photos = Counter(class_id for (_, class_id), boxes in _group(instances["annotations"]).items() if _plain(boxes))
    return Scores(
        ap=_mean(precision),
        ap50=_mean(precision[0]),
        ap75=_mean(precision[5]),
        ar1=_mean(recall[..., 0]),
        ar10=_mean(recall[..., 1]),
        ar100=_mean(recall[..., 2]),
        ap50_by_class={names[class_id]: _mean(curve) for class_id, curve in curves.items()},
        ap50_common=_mean([curve for class_id, curve in curves.items() if photos[class_id] >= COMMON_PHOTOS]),
        curves={names[class_id]: curve.tolist() for class_id, curve in curves.items()},
    )


def voc07_ap50(instances: Record, detections: list[Record]) -> dict[str, float]:
    """VOC 2007's 11-point AP by class name. `iscrowd` marks a difficult box, which is neither hit nor missed."""
    _check_ids(instances, detections)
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
    names = _class_names(instances)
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
    verdicts = {key: [_verdict(box, truth[key]) for box in boxes] for key, boxes in guesses.items()}
    counts = Counter(verdict for group in verdicts.values() for verdict in group if verdict)
    located = [verdicts.get(key, [])[:1] == ["right"] for key, boxes in truth.items() if _plain(boxes)]
    return PseudoBoxQuality(
        corloc=100 * _mean(located),
        precision=overall.precision,
        recall=overall.recall,
        **{verdict: _percent(counts[verdict], counts.total()) for verdict in VERDICTS},
    )


def _verdict(box: Record, truth: list[Record]) -> str | None:
    """One of VERDICTS, given the photo's true boxes of the same class; None for a box on a crowd."""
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
    evaluation = _evaluate(instances, detections, limits=[limit], thresholds=[MATCH_IOU])
    hits = guesses = objects = 0
    for result in filter(None, evaluation.evalImgs):
        counted = ~result["dtIgnore"][0]
        hits += int(np.count_nonzero(result["dtMatches"][0][counted]))
        guesses += int(np.count_nonzero(counted))
        objects += int(np.count_nonzero(result["gtIgnore"] == 0))
    precision = evaluation.eval["precision"]
    return ProposalQuality(100 * _mean(precision[precision >= 0]), _percent(hits, guesses), _percent(hits, objects))


def _evaluate(
    instances: Record, detections: list[Record], limits: list[int], thresholds: list[float] | None = None
) -> COCOeval:
    _check_ids(instances, detections)
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_index(instances, instances["annotations"]), _index(instances, detections), "bbox")
        evaluation.params.maxDets = limits
        evaluation.params.areaRng = [[0, np.inf]]  # Nothing is reported by size, which saves three quarters.
        if thresholds:
            evaluation.params.iouThrs = np.array(thresholds)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _index(instances: Record, boxes: list[Record]) -> COCO:
    """Copies of `boxes`, numbered from 1: pycocotools writes into them, and takes id 0 for "no match"."""
    index = COCO()
    index.dataset = {
        "images": instances["images"],
        "categories": instances["categories"],
        "annotations": [
            {"iscrowd": 0, **box, "id": number, "area": box["bbox"][2] * box["bbox"][3]}
            for number, box in enumerate(boxes, 1)
        ],
    }
    index.createIndex()
    return index


def _check_ids(instances: Record, detections: list[Record]) -> None:
    """pycocotools would skip boxes with unknown ids, and so flatter the score."""
    for field, section in (("image_id", "images"), ("category_id", "categories")):
        known = {entry["id"] for entry in instances[section]}
        for kind, boxes in (("An annotation", instances["annotations"]), ("A detection", detections)):
            for box in boxes:
                if box[field] not in known:
                    raise CapdetError(
                        f'{kind} has {field} {box[field]!r}, which the annotation file does not list under "{section}".'
                        " Add it there, or use the file that belongs to these photos and classes."
                    )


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


def _class_names(instances: Record) -> dict[int, str]:
    return {category["id"]: category["name"] for category in instances["categories"]}


def _mean(values: np.ndarray | list) -> float:
    return float(np.mean(values)) if np.size(values) else 0.0


def _percent(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0
