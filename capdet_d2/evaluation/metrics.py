"""How good detections are, against boxes in COCO's format.

`instances` is a parsed COCO annotation file. `detections` is a list of COCO results: `image_id`, `category_id`,
`bbox` (x, y, width, height in pixels) and `score`. Neither is changed. Every figure is times 100, and a class
without a true box has no entry.
"""

import io
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from capdet_d2.errors import CapdetError

Record = dict[str, Any]

COMMON_PHOTOS = 10  # A class seen in fewer photos has a very noisy AP.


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


def score_detections(instances: Record, detections: list[Record]) -> Scores:
    """COCO's AP and AR, from pycocotools."""
    evaluation = coco_evaluation(instances, detections, limits=[1, 10, 100])
    scored = evaluation.eval["recall"][0, :, 0, -1] >= 0
    precision = 100 * evaluation.eval["precision"][:, :, scored, 0, -1]  # [IoUs, recalls, classes]
    recall = 100 * evaluation.eval["recall"][:, scored, 0]  # [IoUs, classes, limits]
    class_ids = np.array(evaluation.params.catIds)[scored].tolist()
    names = {category["id"]: category["name"] for category in instances["categories"]}
    curves = dict(zip(class_ids, precision[0].T, strict=True))
    shown = {(box["image_id"], box["category_id"]) for box in instances["annotations"] if not box.get("iscrowd")}
    photos = Counter(class_id for _, class_id in shown)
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


def coco_evaluation(
    instances: Record, detections: list[Record], limits: list[int], thresholds: list[float] | None = None
) -> COCOeval:
    """Evaluated and accumulated for these `limits` on a photo's detections, and these IoU `thresholds`."""
    check_ids(instances, detections)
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


def check_ids(instances: Record, detections: list[Record]) -> None:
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


def _mean(values: np.ndarray | list) -> float:
    return float(np.mean(values)) if np.size(values) else 0.0
