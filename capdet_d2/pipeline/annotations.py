"""Boxes and labels as Detectron2's dataset dicts."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from detectron2.structures import BoxMode

from capdet_d2.labels import DOUBTFUL, PRESENT


def annotation(label: int, box: Sequence[float], size: tuple[int, int], mask: np.ndarray | None) -> dict[str, Any]:
    """`box` is xyxy in shares of a photo of `size`. A uint8 `mask` over the box becomes polygons."""
    left, top, right, bottom = (float(share) * side for share, side in zip(box, size * 2, strict=True))
    bbox = [left, top, right - left, bottom - top]
    entry = {"category_id": int(label), "bbox": bbox, "bbox_mode": BoxMode.XYWH_ABS}
    return entry if mask is None else entry | {"segmentation": polygons(mask, bbox)}


def polygons(mask: np.ndarray, bbox: Sequence[float]) -> list[list[float]]:
    """The outlines of a mask that spans `bbox` (x, y, width, height), or the box's own if the mask is empty."""
    outlines = cv2.findContours((mask > 127).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    shares = [outline[:, 0] / (np.array(mask.shape[::-1]) - 1) for outline in outlines if len(outline) >= 3]
    shares = shares or [np.array([[0, 0], [1, 0], [1, 1], [0, 1]])]
    return [(outline * bbox[2:] + bbox[:2]).ravel().tolist() for outline in shares]


def label_fields(labels: np.ndarray) -> dict[str, list[int]]:
    """A photo's labels, short enough for a thousand classes."""
    return {
        "present": np.flatnonzero(labels == PRESENT).tolist(),
        "doubtful": np.flatnonzero(labels == DOUBTFUL).tolist(),
    }
