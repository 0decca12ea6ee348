"""A photo's lines in a YOLO dataset."""

import numpy as np

from capdet_d2.boxes.outlines import box_outline, polygons
from capdet_d2.outputs.training_boxes import BoxedPhoto, TrainingBox


def yolo_lines(photo: BoxedPhoto, masks: bool) -> str:
    """Boxes, or with `masks` only outlines, since Ultralytics refuses a file that has both."""
    lines = []
    for box in photo.boxes:
        if not box.crowd:  # The format cannot tell a crowd from one object.
            values = (_outline(box) / photo.size).clip(0, 1).ravel().tolist() if masks else _centred(photo.shares(box))
            lines.append(f"{box.label} {' '.join(f'{value:.6f}' for value in values)}\n")
    return "".join(lines)


def _centred(corners: list[float]) -> list[float]:
    left, top, right, bottom = corners
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def _outline(box: TrainingBox) -> np.ndarray:
    """Corners [N, 2] of one polygon. A mask's parts are joined by lines without width, where they are nearest."""
    parts = _decoded(box.segmentation) if isinstance(box.segmentation, dict) else box.segmentation
    whole, *others = (np.reshape(part, (-1, 2)) for part in parts or [box_outline(box.bbox)])
    for part in others:
        distances = np.linalg.norm(whole[:, None] - part, axis=2)
        here, there = divmod(int(distances.argmin()), len(part))
        whole = np.concatenate([whole[: here + 1], part[there:], part[: there + 1], whole[here:]])
    return whole


def _decoded(rle: dict) -> list[list[float]]:
    from pycocotools import mask  # Only a run's real boxes can have one, so an ONNX file's user needs none.

    height, width = rle["size"]
    pixels = mask.decode(mask.frPyObjects(rle, height, width) if isinstance(rle["counts"], list) else rle)
    return polygons(pixels.astype(np.float32), [0, 0, width, height])
