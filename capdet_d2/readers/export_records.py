"""What each export held, which tells deleted boxes and the originals of copies when it comes back."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.readers.box_marks import Corners
from capdet_d2.storage.files import atomic_path, cache_dir
from capdet_d2.storage.ownership import Manifest
from capdet_d2.storage.sequences import spooled

EXPORTS = "exports"
_FORMAT = 1


class ExportedBox(NamedTuple):
    name: str
    forms: list[Corners]  # The box, and then the bounds of its outlines, which some tools return in its place.
    is_real: bool
    crowd: bool = False


class ExportedPhoto(NamedTuple):
    file_name: str  # Of the original, as are the next two.
    path: str
    length: int  # In bytes.
    size: tuple[int, int]
    boxes: list[ExportedBox]
    complete: bool = False


class ExportRecord(NamedTuple):
    photos: Mapping[str, ExportedPhoto]  # By the name in the export.
    classes: list[str]
    is_exact: bool = True  # Otherwise it has boxes that the export may have left out.


def save_record(record: ExportRecord, run: Path | None) -> None:
    """In the cache, and in the run if that can be written. Never in the export, which is shared and has no paths."""
    text, content = spooled(_as_json(record)), hashlib.sha256()
    for piece in text:
        content.update(piece.encode())

    def write(folder: Path, manifest: Manifest | None = None) -> None:
        path = folder / EXPORTS / f"{content.hexdigest()[:32]}.json"
        with atomic_path(path, manifest) as partial, partial.open("w") as file:
            file.writelines(text)

    write(cache_dir())
    if run:
        with suppress(OSError, CapdetError):
            write(run, Manifest(run))


def _as_json(record: ExportRecord) -> Iterator[str]:
    yield f'{{"format": {_FORMAT}, "photos": {{'
    for number, (name, photo) in enumerate(record.photos.items()):
        yield f"{', ' if number else ''}{json.dumps(name)}: {json.dumps(photo)}"
    yield f'}}, "classes": {json.dumps(record.classes)}, "is_exact": {json.dumps(record.is_exact)}}}'


def saved_records(run: Path | None) -> Iterator[ExportRecord]:
    folders = [folder / EXPORTS for folder in (cache_dir(), run) if folder]
    for path in {path.name: path for folder in folders for path in sorted(folder.glob("[!.]*.json"))}.values():
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # The marks stand in for it.
            content = json.loads(path.read_bytes())
            if content.pop("format") == _FORMAT:
                photos = {name: ExportedPhoto(*own) for name, own in content.pop("photos").items()}
                for photo in photos.values():
                    photo.boxes[:] = [ExportedBox(*box) for box in photo.boxes]
                yield ExportRecord(photos, **content)


def records_of_pseudo_boxes(run: Path | None) -> Iterator[ExportRecord]:
    """What the run would export. It stands in for exports without a record, such as those of release 0.1."""
    if run is None:
        return
    with suppress(OSError, ValueError, LookupError, TypeError):
        content = json.loads((run / "pseudo_boxes.json").read_bytes())
        names, boxes = {entry["id"]: entry["name"] for entry in content["categories"]}, defaultdict(list)
        for box in content["annotations"]:
            x, y, width, height = box["bbox"]
            forms = [(x, y, x + width, y + height), *outline_bounds(box.get("segmentation"))]
            own = ExportedBox(names[box["category_id"]], forms, "score" not in box, bool(box["iscrowd"]))
            boxes[box["image_id"]].append(own)
        photos = {
            own["file_name"]: ExportedPhoto(own["file_name"], "", 0, (own["width"], own["height"]), boxes[own["id"]])
            for own in content["images"]
        }
        yield ExportRecord(photos, list(names.values()), is_exact=False)


def outline_bounds(segmentation: object) -> list[Corners]:
    """Of COCO polygons: around all of them, and then around each if there are several."""
    if not segmentation or not isinstance(segmentation, list):
        return []
    parts = [[value for part in segmentation for value in part], *(segmentation if len(segmentation) > 1 else [])]
    return [(min(part[::2]), min(part[1::2]), max(part[::2]), max(part[1::2])) for part in parts]
