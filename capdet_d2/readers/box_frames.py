"""From the frame that boxes were drawn in to the upright photo's pixels."""

import math
from collections.abc import Sequence
from dataclasses import replace

from capdet_d2.readers.box_records import Drawing, LabelledBox
from capdet_d2.readers.photos import photo_orientation
from capdet_d2.readers.records import Photo


def upright_boxes(drawing: Drawing, photo: Photo) -> list[LabelledBox] | None:
    """The stated size only hints at the frame that the boxes were drawn in. None if that frame is in doubt."""
    boxes, (width, height) = drawing.boxes, drawing.stated_size
    if drawing.in_fractions:
        return [_in_pixels(box, photo) for box in boxes]
    if not isinstance(width, int) or not isinstance(height, int) or (width, height) == (photo.width, photo.height):
        return boxes
    if not boxes or any(box.xyxy[2] > width + 1 or box.xyxy[3] > height + 1 for box in boxes):
        return boxes  # The stated size is simply wrong.
    if (height, width) == (photo.width, photo.height) and (orientation := photo_orientation(photo.path)) >= 5:
        return [_turned(box, orientation, photo) for box in boxes]
    is_resized = math.isclose(width * photo.height, height * photo.width, rel_tol=0.01) and abs(width - photo.width) > 1
    return None if is_resized else boxes


def _in_pixels(box: LabelledBox, photo: Photo) -> LabelledBox:
    def scaled(values: Sequence[float]) -> list[float]:
        return [value * (photo.height if position % 2 else photo.width) for position, value in enumerate(values)]

    left, top, right, bottom = scaled(box.xyxy)
    polygons = box.segmentation and list(map(scaled, box.segmentation))
    return replace(box, xyxy=(left, top, right, bottom), segmentation=polygons)


def _turned(box: LabelledBox, orientation: int, photo: Photo) -> LabelledBox:
    """From the stored pixels of a sideways photo (EXIF 5 to 8) to upright ones. The mask is left behind."""
    top, left, bottom, right = box.xyxy
    if orientation in (6, 7):
        left, right = photo.width - right, photo.width - left
    if orientation in (7, 8):
        top, bottom = photo.height - bottom, photo.height - top
    return replace(box, xyxy=(left, top, right, bottom), segmentation=None)
