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
    is_ours: bool = False  # The file itself shows that a model of ours made it.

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
    notes: list[str] = field(default_factory=list)  # What became of an export's boxes. Empty for any other source.

    def summary(self) -> str:
        """What is used, and what is skipped and why."""
        count = sum(len(entry.boxes) for entry in self.photos)
        lines = [f"Using {count:,} real box{'' if count == 1 else 'es'} on {counted(len(self.photos), 'photo')}."]
        if empty := sum(entry.complete and not entry.boxes for entry in self.photos):
            lines.append(f"Kept as negatives: {counted(empty, 'photo')} without a box.")
        if partial := sum(not entry.complete for entry in self.photos):
            wrong = sum(len(entry.rejected) for entry in self.photos)
            lines.append(f"Not complete: {counted(partial, 'photo')}. Rejected boxes: {wrong:,}.")
        return "\n".join(self.notes + lines + self.splits.notes + describe_skipped(self.skipped))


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
    digest: str = ""  # Of the photo's file.
    counts_from_one: bool = False  # As VOC does, which also includes the last pixel.
    is_submitted: bool = False  # A person has declared the photo done.


@dataclass(frozen=True)
class Drawings:
    """The result of every box format's reader."""

    drawings: list[Drawing]
    categories: dict[int, str]
    beside: PhotoIndex  # The dataset's own photos.
    skipped: list[Skipped] = field(default_factory=list)
    is_checked: bool = False  # A run's corrections. They hold boxes of ours only where a person accepted them.
    hides_unfinished: bool | None = None  # Whether an empty photo may be an unfinished task; None if unknown.
