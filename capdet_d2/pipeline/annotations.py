"""Boxes and labels as Detectron2's dataset dicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.structures import BoxMode

from capdet_d2.boxes.geometry import nested
from capdet_d2.boxes.outlines import box_outline, polygons
from capdet_d2.labels import DOUBTFUL, PRESENT

Dict = dict[str, Any]
NESTED_ABOVE = 0.8


def annotation(label: int, bbox: Sequence[float], score: float | None = None) -> Dict:
    """Only a pseudo box has a score."""
    own = {"category_id": label, "bbox": list(bbox), "bbox_mode": BoxMode.XYWH_ABS, "iscrowd": 0}
    return own if score is None else own | {"score": score}


def corners(annotations: Sequence[Dict]) -> torch.Tensor:
    """xyxy [N, 4]"""
    rows = [(x, y, x + width, y + height) for x, y, width, height in (box["bbox"] for box in annotations)]
    return torch.tensor(rows, dtype=torch.float32).view(-1, 4)


def same_class(first: Sequence[Dict], second: Sequence[Dict]) -> torch.Tensor:
    """bool [N, M]"""
    own, other = (torch.tensor([box["category_id"] for box in boxes]) for boxes in (first, second))
    return own[:, None] == other


def pseudo_annotations(found: Mapping[str, torch.Tensor], size: tuple[int, int], sure_above: float) -> list[Dict]:
    """From the "boxes", "scores", "classes" and any "masks" of a photo of `size`, best first.

    With `sure_above` over 0, each box has a "weight" beside its class's best. A weak one, or one that is nested with a
    better one, is only an alternative. It is marked as a crowd, so that only a head that reads weights learns from it.
    """
    boxes, scores, classes = found["boxes"], found["scores"], found["classes"]
    annotations: list[Dict] = []
    for number, (box, score, label) in enumerate(zip(boxes.tolist(), scores.tolist(), classes.tolist(), strict=True)):
        left, top, right, bottom = (share * side for share, side in zip(box, size * 2, strict=True))
        own = annotation(label, bbox := [left, top, right - left, bottom - top], score)
        if sure_above:
            best = float(scores[classes == label].max())  # Some criteria give scores below 0.
            own["weight"] = 1.0 if score == best else (score / best) ** 2 if score > 0 else 0.0
            rivals = [
                i for i, other in enumerate(annotations) if other["category_id"] == label and not other["iscrowd"]
            ]
            is_nested = nested(boxes[rivals], boxes[number], NESTED_ABOVE).any()
            own["iscrowd"] = int(own["weight"] < sure_above or bool(is_nested))
        if "masks" in found:
            own |= outlined(bbox, None if own["iscrowd"] else found["masks"][number].numpy())
        annotations.append(own)
    return annotations


def is_alternative(box: Dict) -> bool:
    return bool(box["iscrowd"]) and "score" in box


def real_annotations(
    boxes: Sequence[Dict], class_ids: dict[str, int], with_masks: bool, masks: torch.Tensor | None = None
) -> list[Dict]:
    """A box without a segmentation of its own takes its one of `masks`, or else its rectangle."""
    annotations = []
    for number, box in enumerate(boxes):
        if box["name"] in class_ids:
            own = annotation(class_ids[box["name"]], bbox := box["bbox"])
            if with_masks and box.get("segmentation"):
                own["segmentation"] = box["segmentation"]
            elif with_masks:
                own |= outlined(bbox, None if masks is None else masks[number].numpy())
            annotations.append(own | {"iscrowd": box.get("iscrowd", 0)})
    return annotations


def outlined(bbox: Sequence[float], mask: np.ndarray | None) -> Dict:
    """Detectron2 wants a segmentation for every box, so one without a mask gets its rectangle, and says so."""
    outlines = [] if mask is None else polygons(mask / 255, bbox)
    return {"segmentation": outlines} if outlines else {"segmentation": [box_outline(bbox)], "outlined": False}


def label_fields(labels: np.ndarray) -> dict[str, list[int]]:
    """A photo's labels, short enough for a thousand classes."""
    return {
        "present": np.flatnonzero(labels == PRESENT).tolist(),
        "doubtful": np.flatnonzero(labels == DOUBTFUL).tolist(),
    }
