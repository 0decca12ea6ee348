"""YOLO datasets: a text file of boxes for each photo, in fractions of its upright size."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, examples
from capdet_d2.readers.box_records import Drawing, Drawings, LabelledBox
from capdet_d2.readers.folders import folder_of, is_photo_name, list_files
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.splits import TEST, TRAIN, VAL, split_named
from capdet_d2.readers.text_files import lines_of, read_text
from capdet_d2.storage.ownership import MANIFEST

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
_NOT_LABELS = ("classes", "labels", "train", "val", "valid", "test", "readme", "license", "complete", "labelmap")
_TWIN_FOLDERS = ("labels", "images", "JPEGImages")  # A label file and its photo differ only in these.


def read_yolo_boxes(source: Path, files: list[str], encoding: str | None) -> Drawings:
    """`source` is the dataset's folder or its data.yaml, and `files` lists the folder."""
    root = source if source.is_dir() else source.parent
    settings = _settings(source, files, encoding)
    if not label_files(files) and (root / str(settings.get("path", ""))).is_dir():
        root = root / str(settings.get("path", ""))
        files = list_files(root, with_own=True)
    labels = label_files(files)
    if not labels:
        raise CapdetError(f"{root} has no YOLO label files. Expected a .txt for each photo, usually under labels/.")
    lists = {"": _listed_names(settings.get("names"), source)} if settings else _name_files(root, files, encoding)
    categories, ids = _merged(lists)
    photos = {_key(name): name for name in files if is_photo_name(name)}
    if settings.get("path") == ".":
        photos = _listed_photos(root, files, settings, encoding) | photos
    splits = _declared_splits(root, files, settings, [*labels, *photos])
    is_first_release = (root / "labels" / ".capdet-export").is_file() and not (root / MANIFEST).is_file()

    drawings, skipped = [], []
    for key, name in labels.items():
        boxes = _read_labels(root / name, _nearest_list(name, ids, root), "kpt_shape" in settings)
        boxes = [replace(box, is_ours=True) for box in boxes] if is_first_release else boxes
        drawings.append(Drawing(photos.get(key, key), boxes, in_fractions=True, split=splits.get(key)))
    # In YOLO a photo without a label file shows nothing. Where most have none, the labelling is rather unfinished.
    unlabelled = [key for key in photos if key not in labels]
    done, undone = Counter(map(folder_of, labels)), Counter(map(folder_of, unlabelled))
    for key in unlabelled:
        if done[folder_of(key)] >= undone[folder_of(key)]:
            drawings.append(Drawing(photos[key], [], split=splits.get(key)))
        else:
            skipped.append(Skipped(photos[key], "no label file, like most in its folder (an empty one says 'none')"))
    is_label_studio = "notes.json" in files and '"Label Studio"' in read_text(root / "notes.json")
    return Drawings(drawings, categories, PhotoIndex(root, files), skipped, hides_unfinished=is_label_studio or None)


def _listed_photos(root: Path, files: list[str], settings: dict[str, Any], encoding: str | None) -> dict[str, str]:
    """By key. If CVAT exports no photos, only these lists show one whose last box was deleted."""
    listings = [name for name in settings.values() if isinstance(name, str) and name.endswith(".txt") and name in files]
    names = (line.removeprefix("data/") for name in listings for line in lines_of(read_text(root / name, encoding)))
    return {_key(name): name for name in names if name.startswith("images/") and is_photo_name(name)}


def label_files(files: list[str]) -> dict[str, str]:
    """Each label file, by the key that it shares with its photo."""
    texts = [PurePosixPath(name) for name in files if name.lower().endswith(".txt") and "ImageSets/" not in name]
    texts = [path for path in texts if "labels" in path.parts] or texts
    stems = {PurePosixPath(name).stem for name in files if is_photo_name(name)}
    return {
        _key(str(path)): str(path)
        for path in texts
        if path.stem in stems or path.name.lower().partition(".")[0] not in _NOT_LABELS
    }


def _key(name: str) -> str:
    return _twinned(name.rpartition(".")[0])


def _twinned(path: str) -> str:
    parts = [part for part in path.replace("\\", "/").split("/") if part.strip(".")]
    return "/".join("images" if part in _TWIN_FOLDERS else part for part in parts)


def _settings(source: Path, files: list[str], encoding: str | None) -> dict[str, Any]:
    """data.yaml. Empty if plain lists name the classes instead."""
    if source.is_dir():
        found = [name for name in files if name.lower().endswith((".yaml", ".yml")) and "/" not in name]
        found = [name for name in found if name.lower().startswith("data")] or found
        if not found and any(PurePosixPath(name).name.lower() in _NAME_FILES for name in files):
            return {}
        if len(found) != 1:
            raise CapdetError(f"{source} needs one data.yaml or classes.txt that names the classes. Or name the file.")
        source = source / found[0]
    try:
        # The base loader keeps classes such as "no" and "007" as text.
        settings = yaml.load(read_text(source, encoding), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise CapdetError(f"{source} is not valid YAML: {error}") from error
    return {"names": None} | (settings if isinstance(settings, dict) else {})


def _listed_names(names: Any, source: Path) -> dict[int, str]:
    pairs = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else [])
    numbered = {str(key): name for key, name in pairs}
    if not numbered or not all(key.isdecimal() and isinstance(name, str) for key, name in numbered.items()):
        raise CapdetError(f"{source} must list the classes under 'names', such as 'names: [cat, dog]'.")
    return {int(key): name.strip() for key, name in numbered.items()}


def _name_files(root: Path, files: list[str], encoding: str | None) -> dict[str, dict[int, str]]:
    """By folder, since labelImg keeps a list in each."""
    return {
        folder_of(name): _listed_names(read_text(root / name, encoding).rstrip().split("\n"), root / name)
        for name in files
        if PurePosixPath(name).name.lower() in _NAME_FILES
    }


def _merged(lists: dict[str, dict[int, str]]) -> tuple[dict[int, str], dict[str, dict[int, int]]]:
    """The categories, numbered as in the first list, and for each list the ids that its numbers stand for."""
    first = next(iter(lists.values()))
    categories, by_name = dict(first), {name: key for key, name in first.items()}
    for name in (name for names in lists.values() for name in names.values()):
        if name not in by_name:
            by_name[name] = len(categories)
            categories[len(categories)] = name
    return categories, {folder: {key: by_name[name] for key, name in own.items()} for folder, own in lists.items()}


def _nearest_list(label_file: str, ids: dict[str, dict[int, int]], root: Path) -> dict[int, int]:
    if above := [folder for folder in ids if label_file.startswith(folder)]:
        return ids[max(above, key=len)]
    first, *others = ids.values()
    if any(other != first for other in others):
        raise CapdetError(
            f"The lists of classes in {examples(ids)} differ. Put the right classes.txt beside {root / label_file}."
        )
    return first


def _declared_splits(root: Path, files: list[str], settings: dict[str, Any], keys: list[str]) -> dict[str, str]:
    """By key, from the folders and lists that data.yaml names, or from Darknet's train.txt and valid.txt."""
    named = {split_named(key): value for key, value in settings.items()}
    lists = {split_named(name[:-4]): name for name in files if name.endswith(".txt") and "/" not in name}
    known, folders = set(keys), {str(folder) for key in keys for folder in PurePosixPath(key).parents}
    splits: dict[str, str] = {}
    # A photo in several splits has been trained on, so train comes first.
    for split in (TRAIN, VAL, TEST):
        value = named.get(split) or lists.get(split) or []
        for entry in map(str, value if isinstance(value, list) else [value]):
            members = []
            if listing := next((tail for tail in _tails(entry) if tail.endswith(".txt") and tail in files), None):
                paths = map(_key, lines_of(read_text(root / listing)))
                members = [next((tail for tail in _tails(path) if tail in known), "") for path in paths]
            elif folder := next((tail for tail in _tails(_twinned(entry)) if tail in folders), None):
                members = [key for key in keys if key.startswith(f"{folder}/")]
            splits = dict.fromkeys(members, split) | splits
    return splits


def _tails(path: str) -> Iterator[str]:
    """A path may begin with the folders of another computer."""
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _read_labels(path: Path, ids: dict[int, int], has_keypoints: bool) -> list[LabelledBox]:
    boxes = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        where = f"{path}, line {number}"
        try:
            category, *values = (float(word.replace(",", ".")) for word in line.split())
        except ValueError as error:
            raise CapdetError(f"{where}: expected numbers separated by spaces: class, x, y, width, height.") from error
        if category not in ids:
            raise CapdetError(f"{where}: class {category:g} is not among the dataset's {len(ids)} names.")
        if has_keypoints or len(values) == 5:  # A fifth value is a detector's score.
            values = values[:4]
        if len(values) < 4 or len(values) % 2 or not all(-0.5 <= value <= 1.5 for value in values):
            raise CapdetError(f"{where}: expected x, y, width and height, or a polygon, as fractions from 0 to 1.")
        key = ids[int(category)]
        if len(values) == 4:
            x, y, width, height = values
            boxes.append(LabelledBox(key, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))
        else:
            xs, ys = values[::2], values[1::2]
            boxes.append(LabelledBox(key, (min(xs), min(ys), max(xs), max(ys)), segmentation=[values]))
    return boxes
