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


def pseudo_annotations(found: Mapping[str, torch.Tensor], size: tuple[int, int], sure_above: float) -> list[Dict]:
    """From the "boxes", "scores", "classes" and any "masks" of a photo of `size`, best first.

    With `sure_above` over 0, each box has a "weight" beside its class's best. A weak one, or one that is nested with a
    better one, is only an alternative. It is marked as a crowd, so that only a head that reads weights learns from it.
    """
    boxes, scores, classes = found["boxes"], found["scores"], found["classes"]
    annotations: list[Dict] = []
    for number, (box, score, label) in enumerate(zip(boxes.tolist(), scores.tolist(), classes.tolist(), strict=True)):
        left, top, right, bottom = (share * side for share, side in zip(box, size * 2, strict=True))
        bbox = [left, top, right - left, bottom - top]
        own = {"category_id": label, "bbox": bbox, "bbox_mode": BoxMode.XYWH_ABS, "score": score, "iscrowd": 0}
        if sure_above:
            best = float(scores[classes == label].max())  # Some criteria give scores below 0.
            own["weight"] = 1.0 if score == best else (score / best) ** 2 if score > 0 else 0.0
            rivals = [
                i for i, other in enumerate(annotations) if other["category_id"] == label and not other["iscrowd"]
            ]
            is_nested = nested(boxes[rivals], boxes[number], NESTED_ABOVE).any()
            own["iscrowd"] = int(own["weight"] < sure_above or bool(is_nested))
        if "masks" in found:
            own |= _outlined(bbox, None if own["iscrowd"] else found["masks"][number].numpy())
        annotations.append(own)
    return annotations


def is_alternative(box: Dict) -> bool:
    return bool(box["iscrowd"]) and "score" in box


def real_annotations(
    boxes: list[Dict], class_ids: dict[str, int], with_masks: bool, masks: torch.Tensor | None = None
) -> list[Dict]:
    """A box without a segmentation of its own takes its one of `masks`, or else its rectangle."""
    annotations = []
    for number, box in enumerate(boxes):
        if box["name"] in class_ids:
            bbox = list(BoxMode.convert(box["bbox"], box["bbox_mode"], BoxMode.XYWH_ABS))
            own = {"category_id": class_ids[box["name"]], "bbox": bbox, "bbox_mode": BoxMode.XYWH_ABS}
            if with_masks and box.get("segmentation"):
                own["segmentation"] = box["segmentation"]
            elif with_masks:
                own |= _outlined(bbox, None if masks is None else masks[number].numpy())
            annotations.append(own | {"iscrowd": box.get("iscrowd", 0)})
    return annotations


def _outlined(bbox: Sequence[float], mask: np.ndarray | None) -> Dict:
    """Detectron2 wants a segmentation for every box, so one without a mask gets its rectangle, and says so."""
    outlines = [] if mask is None else polygons(mask / 255, bbox)
    return {"segmentation": outlines} if outlines else {"segmentation": [box_outline(bbox)], "outlined": False}


def label_fields(labels: np.ndarray) -> dict[str, list[int]]:
    """A photo's labels, short enough for a thousand classes."""
    return {
        "present": np.flatnonzero(labels == PRESENT).tolist(),
        "doubtful": np.flatnonzero(labels == DOUBTFUL).tolist(),
    }
