"""Pascal VOC's own layout. Detectron2 0.6's reader of it fails on NumPy 1.24 and later."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.structures import BoxMode

from capdet_d2.errors import CapdetError
from capdet_d2.readers import read_text
from capdet_d2.readers.box_frames import counted_from_zero
from capdet_d2.readers.voc_boxes import read_voc_file


def read_voc(folder: Path, split: str, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Detectron2's dicts, in which difficult objects are crowds."""
    listing = folder / "ImageSets" / "Main" / f"{split}.txt"
    if not listing.is_file():
        raise CapdetError(f"{listing} does not exist. Set DETECTRON2_DATASETS to the folder that holds {folder.name}.")
    return [_read_photo(folder, name, classes) for name in read_text(listing).split()]


def _read_photo(folder: Path, name: str, classes: Sequence[str]) -> dict[str, Any]:
    path = folder / "Annotations" / f"{name}.xml"
    annotation = read_voc_file(path)
    if annotation is None or not all(isinstance(side, int) for side in annotation.size):
        raise CapdetError(f"Cannot read the VOC annotation {path}: it needs the photo's width and height.")
    if unknown := [entry.name for entry in annotation.objects if entry.name not in classes]:
        raise CapdetError(f"Cannot read the VOC annotation {path}: {unknown[0]!r} is not one of the dataset's classes.")
    boxes = [
        {
            "category_id": classes.index(entry.name),
            "bbox": list(counted_from_zero(entry.xyxy)),
            "bbox_mode": BoxMode.XYXY_ABS,
        }
        | {"iscrowd": int(entry.difficult)}
        for entry in annotation.objects
    ]
    return {
        "file_name": str((folder / "JPEGImages" / f"{name}.jpg").absolute()),
        "image_id": name,
        "width": annotation.size[0],
        "height": annotation.size[1],
        "annotations": boxes,
    }
