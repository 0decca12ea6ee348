"""From the frame that boxes were drawn in to the upright photo's pixels."""

import math
from collections.abc import Sequence
from dataclasses import replace

from capdet_d2.readers.box_records import Drawing, LabelledBox
from capdet_d2.readers.photos import photo_orientation
from capdet_d2.readers.records import Photo


def upright_boxes(drawing: Drawing, photo: Photo) -> list[LabelledBox] | None:
    """The stated size only hints at the frame that the boxes were drawn in. None if that frame is in doubt."""
    boxes, (width, height) = in_pixels(drawing, (photo.width, photo.height)), drawing.stated_size
    if drawing.counts_from_one:
        boxes = [replace(box, xyxy=counted_from_zero(box.xyxy)) for box in boxes]
    if not isinstance(width, int) or not isinstance(height, int) or (width, height) == (photo.width, photo.height):
        return boxes
    if not boxes or any(box.xyxy[2] > width + 1 or box.xyxy[3] > height + 1 for box in boxes):
        return boxes  # The stated size is simply wrong.
    if (height, width) == (photo.width, photo.height) and (orientation := photo_orientation(photo.path)) >= 5:
        return [_turned(box, orientation, photo) for box in boxes]
    is_resized = math.isclose(width * photo.height, height * photo.width, rel_tol=0.01) and abs(width - photo.width) > 1
    return None if is_resized else boxes


def counted_from_zero(xyxy: Sequence[float]) -> tuple[float, float, float, float]:
    """VOC counts pixels from 1, and includes the last."""
    left, top, right, bottom = xyxy
    return max(left - 1, 0), max(top - 1, 0), right, bottom


def in_pixels(drawing: Drawing, size: Sequence[int]) -> list[LabelledBox]:
    def scaled(values: Sequence[float]) -> list[float]:
        return [value * size[position % 2] for position, value in enumerate(values)]

    def converted(box: LabelledBox) -> LabelledBox:
        left, top, right, bottom = scaled(box.xyxy)
        polygons = box.segmentation and list(map(scaled, box.segmentation))
        return replace(box, xyxy=(left, top, right, bottom), segmentation=polygons)

    return list(map(converted, drawing.boxes)) if drawing.in_fractions else drawing.boxes


def _turned(box: LabelledBox, orientation: int, photo: Photo) -> LabelledBox:
    """From the stored pixels of a sideways photo (EXIF 5 to 8) to upright ones. The mask is left behind."""
    top, left, bottom, right = box.xyxy
    if orientation in (6, 7):
        left, right = photo.width - right, photo.width - left
    if orientation in (7, 8):
        top, bottom = photo.height - bottom, photo.height - top
    return replace(box, xyxy=(left, top, right, bottom), segmentation=None)
