"""What an export leaves behind, so that the readers can tell its boxes from a person's when it comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from capdet_d2.outputs.training_boxes import BoxedPhoto, TrainingBox
from capdet_d2.readers.box_marks import Corners, has_mark, with_mark
from capdet_d2.readers.export_records import ExportedBox, ExportedPhoto, ExportRecord, outline_bounds, save_record
from capdet_d2.storage.photo_files import length_of
from capdet_d2.storage.sequences import Keyed, spooled


def marked(photo: BoxedPhoto, names: Sequence[str]) -> BoxedPhoto:
    """A model's boxes get the mark, and real ones lose it. Tools that show an outline return its bounds as the box."""

    def mark(box: TrainingBox) -> TrainingBox:
        name, is_guess = names[box.label], box.score is not None
        if is_guess or has_mark(name, _corners(box)):
            left, top, right, bottom = with_mark(name, _corners(box), photo.size, is_guess)
            box = box._replace(bbox=[left, top, round(right - left, 2), round(bottom - top, 2)])
        for bounds in outline_bounds(box.segmentation)[:1]:
            if is_guess or has_mark(name, bounds):
                new = with_mark(name, bounds, photo.size, is_guess)
                box = box._replace(segmentation=[_rebounded(part, bounds, new) for part in box.segmentation])
        return box

    return replace(photo, boxes=list(map(mark, photo.boxes)))


def record_export(photos: Mapping[str, BoxedPhoto], names: Sequence[str], run: Path | None) -> None:
    """`photos` are the marked originals, by their names in the export."""

    def recorded(photo: BoxedPhoto) -> ExportedPhoto:
        boxes = [
            ExportedBox(names[b.label], [_corners(b), *outline_bounds(b.segmentation)], b.score is None, b.crowd)
            for b in photo.boxes
        ]
        path = photo.path.parent.resolve() / photo.path.name
        length = length_of(path) or 0
        return ExportedPhoto(
            photo.file_name, str(path), length, photo.size, boxes, len(set(photo.checked)) == len(names)
        )

    by_name = Keyed(photos, spooled(map(recorded, photos.values())))
    save_record(ExportRecord(by_name, list(names)), run)


def _corners(box: TrainingBox) -> Corners:
    x, y, width, height = box.bbox
    return x, y, round(x + width, 6), round(y + height, 6)


def _rebounded(polygon: list[float], old: Corners, new: Corners) -> list[float]:
    points = np.reshape(polygon, (-1, 2))
    points = np.where(points == old[:2], new[:2], np.where(points == old[2:], new[2:], points))
    return points.clip(new[:2], new[2:]).ravel().tolist()
