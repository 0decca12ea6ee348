"""A run's pseudo_boxes.json: the photos and boxes that it learned from, with all that an update needs of them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from capdet_d2.data.coco_format import CocoBox, write_coco
from capdet_d2.pipeline.annotations import is_alternative
from capdet_d2.pipeline.lessons import Prepared
from capdet_d2.storage.sequences import Lazy

Dict = dict[str, Any]
TYPICAL_SCORE = 0.8  # Of a photo's best box for a class.


def write_box_record(path: Path, prepared: Prepared) -> None:
    """A COCO file whose images also have their path, captions and labels. Only pseudo boxes have a score."""
    powers = _score_powers(prepared.dicts)
    images = Lazy(lambda index: _image(prepared, index), range(len(prepared.dicts)))
    boxes = (
        [_coco_box(box, powers) for box in own["annotations"] if not is_alternative(box)] for own in prepared.dicts
    )
    write_coco(path, images, boxes, dict(enumerate(prepared.classes, 1)))


def _image(prepared: Prepared, index: int) -> Dict:
    entry, own = prepared.photos.entries[index], prepared.dicts[index]
    photo = entry.photo
    image: Dict = {"file_name": photo.file_name, "width": photo.width, "height": photo.height, "digest": entry.digest}
    image |= {"path": str(photo.path), "source_id": photo.image_id, "captions": photo.captions}
    image |= {"labels": _ids(own["present"]), "held_out": bool(prepared.held_out[index])}
    rare = {"tagged": photo.tagged, "doubtful": _ids(own["doubtful"]), "given": entry.has_given_boxes}
    if knowledge := prepared.knowledge.get(index):
        rare["checked"] = _ids(knowledge.checked)
        rare["rejected"] = [{"category_id": box["category_id"] + 1, "bbox": box["bbox"]} for box in knowledge.rejected]
    return image | {key: value for key, value in rare.items() if value}


def _ids(labels: Sequence[int]) -> list[int]:
    return [label + 1 for label in labels]


def _score_powers(photos: Sequence[Dict]) -> dict[int, float]:
    """By class, the power that puts weighed pseudo boxes on the detector's scale, so that its thresholds fit them."""
    best = defaultdict(list)
    for box in (box for photo in photos for box in photo["annotations"] if box.get("weight") == 1 and box["score"] > 0):
        best[box["category_id"]].append(box["score"])
    return {label: math.log(TYPICAL_SCORE) / math.log(min(median(own), TYPICAL_SCORE)) for label, own in best.items()}


def _coco_box(box: Dict, powers: dict[int, float]) -> CocoBox:
    segmentation = box.get("segmentation") if box.get("outlined", True) else None
    score = box.get("score")
    if score is not None:
        score = round(score ** powers.get(box["category_id"], 1) if score > 0 else score, 4)
    bbox = [round(side, 2) for side in box["bbox"]]
    return CocoBox(box["category_id"] + 1, bbox, bool(box["iscrowd"]), score, segmentation)
