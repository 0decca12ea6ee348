"""New pseudo boxes for a photo, from what a detector finds among the classes that its captions allow."""

from collections.abc import Sequence
from typing import Any

from capdet_d2.boxes.geometry import iou, nested
from capdet_d2.labels import IGNORED
from capdet_d2.pipeline.annotations import NESTED_ABOVE, annotation, corners, outlined, same_class
from capdet_d2.pipeline.knowledge import Knowledge
from capdet_d2.storage.records import Record

Dict = dict[str, Any]
FLOOR = 0.12  # The lowest score that is looked at.
SURE_FROM, SURE_SHARE = 0.4, 0.62  # A score, and a share of the best one of the same class.
POSSIBLE_FROM = 0.28
UNMENTIONED_FROM = 0.7
SAME_ABOVE = 0.7


def relabelled(found: Record, photo: Dict, earlier: Sequence[Dict], knowledge: Knowledge) -> Dict:
    """New "annotations" and labels for the dataset dict `photo`.

    `found` has "boxes" in the photo's pixels, "scores", "classes" and perhaps "masks", best first. A detection that
    repeats one of the `earlier` boxes takes its outline, which is sharper. One that is possible but not sure is neither
    taught nor trained against.
    """
    xyxy, present = found["boxes"], set(photo["present"])
    rows = zip(xyxy.tolist(), found["classes"].tolist(), found["scores"].tolist(), strict=True)
    boxes = [annotation(label, [x, y, right - x, bottom - y], score) for (x, y, right, bottom), label, score in rows]
    is_nested = nested(xyxy[:, None], xyxy, NESTED_ABOVE) & same_class(boxes, boxes)
    clashes = (is_nested | (iou(xyxy[:, None], xyxy) > SAME_ABOVE)).numpy()
    best = dict.fromkeys((box["category_id"] for box in knowledge.real), 0.0)
    sure: list[int] = []
    possible: list[Dict] = []
    for number in knowledge.allows(boxes).nonzero()[:, 0].tolist():
        label, score = boxes[number]["category_id"], boxes[number]["score"]
        is_needed = label in present and label not in best
        least = max(SURE_FROM, SURE_SHARE * best.setdefault(label, score)) if label in present else UNMENTIONED_FROM
        is_new = not clashes[number, sure].any()
        if is_needed or (is_new and score >= least):
            sure.append(number)
        elif is_new and score >= POSSIBLE_FROM:
            possible.append(boxes[number] | {"iscrowd": 1, "weight": IGNORED})
    taught = [boxes[number] for number in sure]
    for box, number, match in zip(taught, sure, _matches(taught, earlier), strict=True):
        box |= {key: match[key] for key in ("bbox", "segmentation", "outlined") if key in match}
        if "masks" in found and "segmentation" not in box:
            box |= outlined(box["bbox"], found["masks"][number].numpy())
    taught += [box for box in earlier if box["category_id"] not in best]
    boxed = {box["category_id"] for box in (*taught, *knowledge.real)}
    present |= boxed
    labels = {"present": sorted(present), "doubtful": sorted(set(photo["doubtful"]) - present)}
    return labels | {"annotations": taught + possible, "pending": present != boxed}


def _matches(boxes: Sequence[Dict], earlier: Sequence[Dict]) -> list[Dict]:
    """For each box, the earlier one that it repeats, or else an empty dict."""
    if not earlier:
        return [{} for _ in boxes]
    overlaps, nearest = (iou(corners(boxes)[:, None], corners(earlier)) * same_class(boxes, earlier)).max(1)
    return [earlier[own] if overlap > SAME_ABOVE else {} for overlap, own in zip(overlaps, nearest, strict=True)]
