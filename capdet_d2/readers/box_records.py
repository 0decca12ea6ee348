"""What the box readers return, and how they find their photos."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capdet_d2.messages import Skipped
from capdet_d2.readers.folders import list_files
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.photos import UnreadablePhoto, photo_size
from capdet_d2.readers.records import Photo

NO_AREA = "box has no area inside the photo"


@dataclass(frozen=True, slots=True)
class LabelledBox:
    category_id: int
    xyxy: tuple[float, float, float, float]  # In the upright photo's pixels.
    crowd: bool = False
    segmentation: Any = None  # COCO polygons or RLE.
    area: float | None = None  # As a COCO file states it, which decides small, medium and large in evaluation.

    def overlaps(self, photo: Photo) -> bool:
        left, top, right, bottom = self.xyxy
        return min(right, photo.width) > max(left, 0) and min(bottom, photo.height) > max(top, 0)


@dataclass(frozen=True, slots=True)
class BoxedPhoto:
    photo: Photo
    boxes: list[LabelledBox]


@dataclass(frozen=True)
class BoxedCollection:
    photos: list[BoxedPhoto]  # Sorted by file name.
    categories: dict[int, str]  # By the file's own ids.
    skipped: list[Skipped]


def locate_photos(
    names: Iterable[str], images: Path, beside: Callable[[list[str]], PhotoIndex]
) -> tuple[dict[str, Photo], list[Skipped]]:
    """The photo for each name. `beside` lists the photos near the box file, given the names that `images` lacks."""
    found, skipped = PhotoIndex(images, list_files(images)).match(names)
    places = {name: (images, file_name) for name, file_name in found.items()}
    if skipped:
        missing = [item.file_name for item in skipped]
        index = beside(missing)
        places |= {name: (index.root, file_name) for name, file_name in index.match(missing)[0].items()}
        skipped = [item for item in skipped if item.file_name not in places]
    photos = {}
    for name, (root, file_name) in places.items():
        try:
            photos[name] = Photo(file_name, root / file_name, *photo_size(root / file_name), captions=())
        except UnreadablePhoto as error:
            skipped.append(Skipped(file_name, error.reason))
    return photos, skipped
