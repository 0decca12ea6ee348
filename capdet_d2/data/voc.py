"""Pascal VOC's own layout. Detectron2 0.6's reader of it fails on NumPy 1.24 and later."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from defusedxml import ElementTree
from detectron2.structures import BoxMode

from capdet_d2.errors import CapdetError
from capdet_d2.readers import read_text


def read_voc(folder: Path, split: str, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Detectron2's dicts, in which difficult objects are crowds."""
    listing = folder / "ImageSets" / "Main" / f"{split}.txt"
    if not listing.is_file():
        raise CapdetError(f"{listing} does not exist. Set DETECTRON2_DATASETS to the folder that holds {folder.name}.")
    return [_read_photo(folder, name, classes) for name in read_text(listing).split()]


def _read_photo(folder: Path, name: str, classes: Sequence[str]) -> dict[str, Any]:
    path = folder / "Annotations" / f"{name}.xml"
    try:
        root = ElementTree.parse(path)
        return {
            "file_name": str((folder / "JPEGImages" / f"{name}.jpg").absolute()),
            "image_id": name,
            "width": int(root.findtext("size/width")),
            "height": int(root.findtext("size/height")),
            "annotations": [_read_object(entry, classes) for entry in root.findall("object")],
        }
    except (OSError, ElementTree.ParseError, TypeError, ValueError) as error:
        raise CapdetError(f"Cannot read the VOC annotation {path}: {error}") from None


def _read_object(entry: Any, classes: Sequence[str]) -> dict[str, Any]:
    if (name := entry.findtext("name")) not in classes:
        raise ValueError(f"{name!r} is not one of the dataset's classes.")
    left, top, right, bottom = (float(entry.findtext(f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax"))
    return {
        "category_id": classes.index(name),
        "bbox": [left - 1, top - 1, right, bottom],  # VOC counts pixels from 1, and includes the last.
        "bbox_mode": BoxMode.XYXY_ABS,
        "iscrowd": int(entry.findtext("difficult", "0")),
    }
