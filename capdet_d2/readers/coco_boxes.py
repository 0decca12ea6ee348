"""COCO instances files."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.box_records import Drawing, Drawings, LabelledBox
from capdet_d2.readers.coco import coco_id, coco_images, coco_list, coco_splits
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.splits import split_named
from capdet_d2.readers.text_files import read_json


def read_coco_boxes(data: Any, path: Path) -> Drawings:
    names, categories, splits = coco_images(data, path), _categories(data, path), coco_splits(data)
    boxes = _by_photo(data, "annotations", categories, path)
    rejected = _by_photo(data, "rejected", categories, path) if "rejected" in data else defaultdict(list)
    drawings = [
        Drawing(
            names[key],
            boxes[key],
            stated_size=(coco_id(image.get("width")), coco_id(image.get("height"))),
            image_id=key if isinstance(key, int) else None,
            split=splits.get(key),
            complete=image.get("complete") is not False,
            rejected=rejected[key],
            digest=str(image.get("digest", "")) if "rejected" in data else "",
        )
        for key, image in {coco_id(image["id"]): image for image in data["images"]}.items()
    ]
    skipped = [Skipped(f"image_id {key}", "box for an id that 'images' lacks") for key in boxes if key not in names]
    used = {box.category_id for own in (*boxes.values(), *rejected.values()) for box in own}
    info = data.get("info")
    return Drawings(
        drawings,
        _without_roots(categories, data, used),
        _photos_beside(path, names.values()),
        skipped,
        is_checked="rejected" in data,
        hides_unfinished=True if isinstance(info, dict) and info.get("contributor") == "Label Studio" else None,
    )


def read_coco_splits(folder: Path, subsets: dict[str, str], encoding: str | None) -> Drawings:
    """A file for each subset, as CVAT writes them. `subsets` is by file name."""
    ids: dict[str, int] = {}
    drawings, skipped, photos = [], [], list[str]()
    for file_name, subset in subsets.items():
        read = read_coco_boxes(read_json(folder / file_name, encoding), folder / file_name)
        for key, name in read.categories.items():
            ids.setdefault(name, max(ids.values()) + 1 if key in ids.values() else key)
        # Subsets may reuse names, so a photo that lies in the dataset goes by its whole path.
        found, _ = read.beside.match(drawing.name for drawing in read.drawings)
        paths = {
            name: os.path.relpath(read.beside.root / own, folder).replace("\\", "/") for name, own in found.items()
        }
        for drawing in read.drawings:
            boxes = [replace(box, category_id=ids[read.categories[box.category_id]]) for box in drawing.boxes]
            name = paths.get(drawing.name, drawing.name)
            drawings.append(replace(drawing, name=name, boxes=boxes, image_id=None, split=split_named(subset)))
        skipped += read.skipped
        photos += paths.values()
    return Drawings(drawings, {key: name for name, key in ids.items()}, PhotoIndex(folder, photos), skipped)


def _by_photo(data: Any, key: str, categories: dict[int, str], path: Path) -> dict[int | str, list[LabelledBox]]:
    boxes, annotations = defaultdict(list), coco_list(data, key, path)
    # Every release has begun its COCO files so, and has given scores only to the boxes of a model.
    is_our_file = list(data.items())[:2] == [("info", {}), ("licenses", [])]
    has_guesses = is_our_file and any(annotation.get("score") not in (None, 1) for annotation in annotations)
    for number, annotation in enumerate(annotations, 1):
        box = _box(annotation, categories, f"{path}, annotation {number}")
        is_ours = has_guesses and annotation.get("score") is not None
        boxes[coco_id(annotation.get("image_id"))].append(replace(box, is_ours=True) if is_ours else box)
    return boxes


def _without_roots(categories: dict[int, str], data: dict[str, Any], used: set[int]) -> dict[int, str]:
    """Roboflow lists the parent of its classes as a category without boxes, at times under a class's name."""
    parents = {(coco_id(entry["id"]), str(entry.get("supercategory"))) for entry in data["categories"]}
    roots = {parent for key, parent in parents if key in used} | {categories[key] for key in used}
    return {key: name for key, name in categories.items() if key in used or name not in roots}


def _categories(data: dict[str, Any], path: Path) -> dict[int, str]:
    categories: dict[int, str] = {}
    for category in coco_list(data, "categories", path):
        key, name = coco_id(category.get("id")), str(category.get("name") or "").strip()
        if not isinstance(key, int) or not name or categories.setdefault(key, name) != name:
            raise CapdetError(
                f"{path}: each category needs a name and a whole number of its own as id, unlike {name!r}."
            )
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


def _photos_beside(path: Path, names: Iterable[str]) -> PhotoIndex:
    """Only where labelling tools put them: the file's folder may be as large as a home folder."""
    relative = (PurePosixPath(name.replace("\\", "/")) for name in names)
    safe = [name for name in relative if not name.is_absolute() and ".." not in name.parts and len(str(name)) < 250]
    root, folders = path.parent, ["", "images/", "data/"]
    if root.name == "annotations":  # CVAT's layout, and ours.
        root, folders = root.parent, [f"images/{path.stem.partition('_')[2]}/", "images/", "annotations/"]
    folders = [folder.replace("//", "/") for folder in folders if (root / folder).is_dir()]
    homes = ([f"{folder}{name}" for folder in folders if (root / folder / name).is_file()] for name in safe)
    return PhotoIndex(root, [name for own in homes for name in own[:1]])
