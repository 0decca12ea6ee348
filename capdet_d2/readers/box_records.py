"""What the box readers return."""

from dataclasses import dataclass, field
from typing import Any

from capdet_d2.messages import Skipped, counted, describe_skipped
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import Photo, SplitChoice


@dataclass(frozen=True, slots=True)
class LabelledBox:
    category_id: int
    xyxy: tuple[float, float, float, float]  # In the upright photo's pixels.
    crowd: bool = False
    segmentation: Any = None  # COCO polygons or RLE.
    area: float | None = None  # As a COCO file states it, which decides small, medium and large in evaluation.

    @property
    def xywh(self) -> list[float]:
        left, top, right, bottom = self.xyxy
        return [left, top, right - left, bottom - top]

    def overlaps(self, photo: Photo) -> bool:
        left, top, right, bottom = self.xyxy
        return min(right, photo.width) > max(left, 0) and min(bottom, photo.height) > max(top, 0)


@dataclass(frozen=True, slots=True)
class BoxedPhoto:
    """Only in a `complete` photo does a thing without a box count as background."""

    photo: Photo
    boxes: list[LabelledBox]
    complete: bool = True
    rejected: list[LabelledBox] = field(default_factory=list)  # Known to be wrong.


@dataclass(frozen=True)
class BoxedCollection:
    photos: list[BoxedPhoto]  # Sorted by file name.
    categories: dict[int, str]  # By the file's own ids.
    skipped: list[Skipped]
    splits: SplitChoice = field(default_factory=SplitChoice)

    def summary(self) -> str:
        """What is used, and what is skipped and why."""
        count = sum(len(entry.boxes) for entry in self.photos)
        lines = [f"Using {count:,} box{'' if count == 1 else 'es'} on {counted(len(self.photos), 'photo')}."]
        if empty := sum(entry.complete and not entry.boxes for entry in self.photos):
            lines.append(f"Kept as negatives: {counted(empty, 'photo')} without a box.")
        return "\n".join(lines + self.splits.notes + describe_skipped(self.skipped))


@dataclass(frozen=True, slots=True)
class Drawing:
    """The boxes that a source has for one photo, before the photo is looked for."""

    name: str
    boxes: list[LabelledBox]
    in_fractions: bool = False  # Of the upright photo's size, in place of pixels.
    stated_size: tuple[int | str, int | str] = ("", "")
    image_id: int | None = None
    split: str | None = None
    complete: bool = True
    rejected: list[LabelledBox] = field(default_factory=list)


@dataclass(frozen=True)
class Drawings:
    """The result of every box format's reader."""

    drawings: list[Drawing]
    categories: dict[int, str]
    beside: PhotoIndex  # The dataset's own photos.
    skipped: list[Skipped] = field(default_factory=list)
