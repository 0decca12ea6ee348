"""Pascal VOC annotations, as labelImg saves them: an XML file for each photo."""

import math
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from defusedxml import ElementTree

from capdet_d2.errors import CapdetError
from capdet_d2.readers.box_records import Drawing, Drawings, LabelledBox
from capdet_d2.readers.coco import coco_id
from capdet_d2.readers.limits import MAX_SIDECAR_BYTES
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.splits import split_named
from capdet_d2.readers.text_files import lines_of, read_text

_XML_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")


class VocObject(NamedTuple):
    name: str
    xyxy: tuple[float, float, float, float]  # As stated.
    difficult: bool


class VocAnnotation(NamedTuple):
    file_name: str
    size: tuple[int | str, int | str]  # As stated, which may be anything.
    objects: list[VocObject]


def read_voc_file(path: Path, encoding: str | None = None) -> VocAnnotation | None:
    """None for XML of another kind."""
    try:
        root = ElementTree.fromstring(read_text(path, encoding, MAX_SIDECAR_BYTES).lstrip())
    except (SyntaxError, ValueError) as error:
        raise CapdetError(f"Cannot read the VOC annotation {path}: {error}. Save it again.") from None
    if root.tag != "annotation":
        return None
    size = coco_id(root.findtext("size/width")), coco_id(root.findtext("size/height"))
    objects = [_read_object(entry, path) for entry in root.findall("object")]
    return VocAnnotation(root.findtext("filename", "").strip(), size, objects)


def read_voc_boxes(
    root: Path, files: list[str], names: list[str], images: PhotoIndex, encoding: str | None
) -> Drawings:
    """`names` are the XML files among the `files` of `root`."""
    annotations = {name: found for name in names if (found := read_voc_file(root / name, encoding))}
    if not annotations:
        raise CapdetError(f"No XML file in {root} is a VOC annotation. Export the boxes as COCO, YOLO or Pascal VOC.")
    classes = sorted({entry.name for annotation in annotations.values() for entry in annotation.objects})
    ids = {name: number for number, name in enumerate(classes, 1)}
    beside, splits, drawings = PhotoIndex(root, files), _listed_splits(root, files), []
    for name, annotation in annotations.items():
        path = PurePosixPath(name).with_suffix("")
        folders = [part for part in path.parent.parts if part.lower() not in _XML_FOLDERS]
        # The name inside goes stale when photos are renamed, so the file's own comes first.
        homes = ["/".join([*folders, inner, path.name]) for inner in ("", "JPEGImages", "images")]
        choices = [str(path), *(home.replace("//", "/").lstrip("/") for home in homes), annotation.file_name]
        photo = next((own for own in choices if own in images or own in beside), str(path))
        boxes = [LabelledBox(ids[entry.name], entry.xyxy, entry.difficult) for entry in annotation.objects]
        split = splits.get(path.name)
        drawings.append(Drawing(photo, boxes, stated_size=annotation.size, split=split, counts_from_one=True))
    return Drawings(drawings, {number: name for name, number in ids.items()}, beside)


def _read_object(entry: Any, path: Path) -> VocObject:
    name = entry.findtext("name", "").strip()
    try:
        sides = (entry.findtext(f"bndbox/{side}", "").replace(",", ".") for side in ("xmin", "ymin", "xmax", "ymax"))
        left, top, right, bottom = map(float, sides)
    except ValueError:
        left = top = right = bottom = math.nan
    if not name or not math.isfinite(left + top + right + bottom):
        raise CapdetError(f"{path}: each object needs a name, and a bndbox with xmin, ymin, xmax and ymax.")
    is_difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
    return VocObject(name, (left, top, right, bottom), is_difficult)


def _listed_splits(root: Path, files: list[str]) -> dict[str, str]:
    """By the photo's name without its extension."""
    listings = [PurePosixPath(name) for name in files if "ImageSets/Main/" in name]
    splits: dict[str, str] = {}
    # trainval comes first, so that val can take its own from it.
    for listing in sorted(listings, key=lambda listing: listing.stem != "trainval"):
        if split := split_named(listing.stem):
            splits |= dict.fromkeys(lines_of(read_text(root / listing)), split)
    return splits
