"""YOLO datasets: a text file of boxes for each photo, in fractions of its upright size."""

from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.box_records import NO_AREA, BoxedCollection, BoxedPhoto, LabelledBox, locate_photos
from capdet_d2.readers.folders import is_photo_name, list_files
from capdet_d2.readers.limits import MAX_CLASSES
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import Photo
from capdet_d2.readers.text_files import read_text

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt")
_NOT_LABELS = ("classes", "labels", "train", "val", "valid", "test", "readme", "license")


def read_yolo_boxes(source: Path, images: Path) -> BoxedCollection:
    root = source if source.is_dir() else source.parent
    files = list_files(root)
    settings = _settings(source, files)
    categories = _categories(settings.get("names"), source)
    if not _label_files(files) and (root / str(settings.get("path", ""))).is_dir():
        root = root / str(settings.get("path", ""))
        files = list_files(root)
    labels: dict[str, str | None] = dict(_label_files(files))
    if not labels:
        raise CapdetError(f"{root} has no YOLO label files. Expected a .txt for each photo, usually under labels/.")
    # In YOLO, a photo of the dataset without a label file shows none of the classes.
    folders = {PurePosixPath(name).parent for name in labels}
    for name in filter(is_photo_name, files):
        if PurePosixPath(name).parent in folders:
            labels.setdefault(name.rpartition(".")[0], None)

    photos, skipped = locate_photos(labels, images, lambda _: PhotoIndex(root, files))
    boxed: dict[Path, BoxedPhoto] = {}
    for name, photo in photos.items():
        label_file = labels[name]
        boxes = _read_labels(root / label_file, photo, categories, "kpt_shape" in settings) if label_file else []
        boxed.setdefault(photo.path, BoxedPhoto(photo, [])).boxes.extend(box for box in boxes if box.overlaps(photo))
        skipped += [Skipped(photo.file_name, NO_AREA) for box in boxes if not box.overlaps(photo)]
    return BoxedCollection(list(boxed.values()), categories, skipped)


def _settings(source: Path, files: list[str]) -> dict[str, Any]:
    """data.yaml, or its equivalent made from a plain list of names."""
    if source.is_dir():
        found = [name for name in files if name.lower().endswith((".yaml", ".yml")) and "/" not in name]
        found = [name for name in found if name.lower().startswith("data")] or found
        lists = [name for name in files if PurePosixPath(name).name.lower() in _NAME_FILES]
        if not found and lists:
            return {"names": read_text(source / lists[0]).rstrip().split("\n")}
        if len(found) != 1:
            raise CapdetError(f"{source} needs one data.yaml or classes.txt that names the classes. Or name the file.")
        source = source / found[0]
    try:
        # The base loader keeps classes such as "no" and "007" as text.
        settings = yaml.load(read_text(source), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise CapdetError(f"{source} is not valid YAML: {error}") from error
    return settings if isinstance(settings, dict) else {}


def _categories(names: Any, source: Path) -> dict[int, str]:
    pairs = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else [])
    numbered = {str(key): name for key, name in pairs}
    if not numbered or not all(key.isdecimal() and isinstance(name, str) for key, name in numbered.items()):
        raise CapdetError(f"{source} must list the classes under 'names', such as 'names: [cat, dog]'.")
    if len(numbered) > MAX_CLASSES:
        raise CapdetError(f"{source} has more than the limit of {MAX_CLASSES:,} classes.")
    return {int(key): name.strip() for key, name in numbered.items()}


def _label_files(files: list[str]) -> dict[str, str]:
    """Each label file, by its photo's name without the extension."""
    texts = [PurePosixPath(name) for name in files if name.lower().endswith(".txt")]
    texts = [path for path in texts if "labels" in path.parts] or texts
    stems = {PurePosixPath(name).stem for name in files if is_photo_name(name)}
    return {
        "/".join("images" if part == "labels" else part for part in path.with_suffix("").parts): str(path)
        for path in texts
        if path.stem in stems or path.name.lower().partition(".")[0] not in _NOT_LABELS
    }


def _read_labels(path: Path, photo: Photo, categories: dict[int, str], has_keypoints: bool) -> list[LabelledBox]:
    boxes = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        where = f"{path}, line {number}"
        try:
            category, *values = (float(word.replace(",", ".")) for word in line.split())
        except ValueError as error:
            raise CapdetError(f"{where}: expected numbers separated by spaces: class, x, y, width, height.") from error
        if category not in categories:
            raise CapdetError(f"{where}: class {category:g} is not among the dataset's {len(categories)} names.")
        if has_keypoints or len(values) == 5:  # A fifth value is a detector's score.
            values = values[:4]
        if len(values) < 4 or len(values) % 2 or not all(-0.5 <= value <= 1.5 for value in values):
            raise CapdetError(f"{where}: expected x, y, width and height, or a polygon, as fractions from 0 to 1.")
        pixels = [value * (photo.height if position % 2 else photo.width) for position, value in enumerate(values)]
        if len(pixels) == 4:
            x, y, width, height = pixels
            boxes.append(LabelledBox(int(category), (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))
        else:
            xs, ys = pixels[::2], pixels[1::2]
            boxes.append(LabelledBox(int(category), (min(xs), min(ys), max(xs), max(ys)), segmentation=[pixels]))
    return boxes
