"""COCO instances files."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.box_records import NO_AREA, BoxedCollection, BoxedPhoto, LabelledBox, locate_photos
from capdet_d2.readers.coco import coco_id, coco_images, coco_list
from capdet_d2.readers.limits import MAX_CLASSES
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.photos import photo_orientation
from capdet_d2.readers.records import Photo
from capdet_d2.readers.text_files import read_json


def read_coco_boxes(path: Path, images: Path) -> BoxedCollection:
    data = read_json(path)
    names = coco_images(data, path)
    categories = _categories(data, path)
    boxes = defaultdict(list)
    for number, annotation in enumerate(coco_list(data, "annotations", path), 1):
        boxes[coco_id(annotation.get("image_id"))].append(_box(annotation, categories, f"{path}, annotation {number}"))
    photos, skipped = locate_photos(names.values(), images, lambda missing: _photos_beside(path, missing))
    stated = {coco_id(image["id"]): (image.get("width"), image.get("height")) for image in data["images"]}
    boxed: dict[Path, BoxedPhoto] = {}
    for key, name in names.items():
        if name not in photos:
            continue
        photo = replace(photos[name], image_id=key if isinstance(key, int) else None)
        upright = _in_upright_frame(boxes[key], photo, *map(coco_id, stated[key]))
        if upright is None:
            skipped.append(
                Skipped(photo.file_name, "boxes were drawn on a copy of another size (fix width and height)")
            )
            continue
        boxed.setdefault(photo.path, BoxedPhoto(photo, [])).boxes.extend(box for box in upright if box.overlaps(photo))
        skipped += [Skipped(photo.file_name, NO_AREA) for box in upright if not box.overlaps(photo)]
    skipped += [Skipped(f"image_id {key}", "box for an id that 'images' lacks") for key in boxes if key not in names]
    return BoxedCollection(list(boxed.values()), categories, skipped)


def _categories(data: dict[str, Any], path: Path) -> dict[int, str]:
    categories: dict[int, str] = {}
    for category in coco_list(data, "categories", path):
        key, name = coco_id(category.get("id")), str(category.get("name") or "").strip()
        if not isinstance(key, int) or not name or categories.setdefault(key, name) != name:
            raise CapdetError(
                f"{path}: each category needs a name and a whole number of its own as id, unlike {name!r}."
            )
    if len(categories) > MAX_CLASSES:
        raise CapdetError(f"{path} has more than the limit of {MAX_CLASSES:,} classes.")
    return categories


def _box(annotation: dict[str, Any], categories: dict[int, str], where: str) -> LabelledBox:
    category = coco_id(annotation.get("category_id"))
    if not isinstance(category, int) or category not in categories:
        raise CapdetError(f"{where}: category_id {category!r} is not among the file's categories.")
    try:
        x, y, width, height = map(float, list.copy(annotation["bbox"]))
        area = None if annotation.get("area") is None else float(annotation["area"])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise CapdetError(f"{where}: 'bbox' must be four numbers (x, y, width, height), and 'area' one.") from error
    if not math.isfinite(x + y + width + height):
        raise CapdetError(f"{where}: 'bbox' holds a number that is not finite.")
    crowd = str(annotation.get("iscrowd")).lower() in ("1", "1.0", "true")
    return LabelledBox(category, (x, y, x + width, y + height), crowd, annotation.get("segmentation") or None, area)


def _photos_beside(path: Path, names: list[str]) -> PhotoIndex:
    """Only where labelling tools put them: the file's folder may be as large as a home folder."""
    relative = (PurePosixPath(name.replace("\\", "/")) for name in names)
    safe = [name for name in relative if not name.is_absolute() and ".." not in name.parts and len(str(name)) < 250]
    candidates = (f"{folder}{name}" for name in safe for folder in ("", "images/", "data/"))
    return PhotoIndex(path.parent, [name for name in candidates if (path.parent / name).is_file()])


def _in_upright_frame(
    boxes: list[LabelledBox], photo: Photo, width: int | str, height: int | str
) -> list[LabelledBox] | None:
    """The stated size only hints at the frame that the boxes were drawn in. None if that frame is in doubt."""
    if not isinstance(width, int) or not isinstance(height, int) or (width, height) == (photo.width, photo.height):
        return boxes
    if not boxes or any(box.xyxy[2] > width + 1 or box.xyxy[3] > height + 1 for box in boxes):
        return boxes  # The stated size is simply wrong.
    if (height, width) == (photo.width, photo.height) and (orientation := photo_orientation(photo.path)) >= 5:
        return [_turned(box, orientation, photo) for box in boxes]
    is_resized = math.isclose(width * photo.height, height * photo.width, rel_tol=0.01) and abs(width - photo.width) > 1
    return None if is_resized else boxes


def _turned(box: LabelledBox, orientation: int, photo: Photo) -> LabelledBox:
    """From the stored pixels of a sideways photo (EXIF 5 to 8) to upright ones. The mask is left behind."""
    top, left, bottom, right = box.xyxy
    if orientation in (6, 7):
        left, right = photo.width - right, photo.width - left
    if orientation in (7, 8):
        top, bottom = photo.height - bottom, photo.height - top
    return replace(box, xyxy=(left, top, right, bottom), segmentation=None)
