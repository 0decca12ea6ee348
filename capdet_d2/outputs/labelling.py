"""A prediction's photos and frames as a labelled dataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from capdet_d2.inference.objects import Objects
from capdet_d2.outputs.training_boxes import BoxedPhoto, TrainingBox

DATASET = "dataset"
VALIDATE_EVERY = 10


class Labelling:
    """Gathers `photos` for `write_dataset`. Frames wait as files in `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self.photos: list[BoxedPhoto] = []
        self._scratch = scratch

    def add(self, name: str, found: Objects, rows: list[dict[str, Any]]) -> None:
        path = found.path
        if found.frame is not None or path is None:
            name, path = (
                f"{Path(name).with_suffix('').as_posix()}_frame{found.frame:06d}.jpg",
                self._scratch / f"{len(self.photos)}.jpg",
            )
            found.origin.load().save(path, quality=95)
        boxes = [
            TrainingBox(label, row["bbox"], row["score"], False, row.get("segmentation", []))
            for label, row in zip(found.labels.tolist(), rows, strict=True)
        ]
        is_held_out = found.frame is None and len(self.photos) % VALIDATE_EVERY == 1
        self.photos.append(BoxedPhoto(name, path, found.size, [], [], is_held_out, boxes))

    def end_video(self, frames: int) -> None:
        """Its last frames validate. Any others would be near copies of the frames that train."""
        if frames > 1:
            last = slice(-max(frames // VALIDATE_EVERY, 1), None)
            self.photos[last] = [replace(photo, held_out=True) for photo in self.photos[last]]
