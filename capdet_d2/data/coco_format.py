"""Boxed photos as a COCO annotation file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capdet_d2.readers import BoxedCollection
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.ownership import Manifest
from capdet_d2.storage.sequences import Lazy


class CocoBox(NamedTuple):
    category_id: int
    bbox: Sequence[float]  # x, y, width, height
    crowd: bool = False
    score: float | None = None
    segmentation: Any = None
    area: float | None = None  # By default the box's.


Images = Sequence[Mapping[str, Any]]
Boxes = Iterable[Iterable[CocoBox]]


def coco_file(images: Images, boxes: Boxes, categories: Mapping[int, str]) -> dict[str, Any]:
    """`boxes` has those of each of `images`. An image without an "id" gets its number, from 1."""
    return {"info": {}, **{key: list(records) for key, records in _lists(images, boxes, categories).items()}}


def write_coco(
    path: Path, images: Images, boxes: Boxes, categories: Mapping[int, str], manifest: Manifest | None = None
) -> None:
    """Writes `coco_file` one record at a time."""
    with atomic_path(path, manifest) as partial, partial.open("w", encoding="utf-8") as file:
        file.write('{"info": {}')
        for key, records in _lists(images, boxes, categories).items():
            file.write(f', "{key}": [')
            file.writelines((", " if number else "") + json.dumps(own) for number, own in enumerate(records))
            file.write("]")
        file.write("}\n")


def _lists(images: Images, boxes: Boxes, categories: Mapping[int, str]) -> dict[str, Iterable[dict[str, Any]]]:
    numbered = Lazy(lambda index: {"id": index + 1, **images[index]}, range(len(images)))
    owned = ((image["id"], box) for image, own in zip(numbered, boxes, strict=True) for box in own)
    annotations = (_annotation(number, *pair) for number, pair in enumerate(owned, 1))
    named = [{"id": key, "name": name, "supercategory": ""} for key, name in sorted(categories.items())]
    return {"licenses": [], "images": numbered, "annotations": annotations, "categories": named}


def _annotation(number: int, image_id: int, box: CocoBox) -> dict[str, Any]:
    area = round(box.bbox[2] * box.bbox[3], 2) if box.area is None else box.area
    return (
        {"id": number, "image_id": image_id, "category_id": box.category_id}
        | {"bbox": list(box.bbox), "area": area, "iscrowd": int(box.crowd)}
        | ({} if box.segmentation is None else {"segmentation": box.segmentation})
        | ({} if box.score is None else {"score": box.score})
    )


def as_coco(collection: BoxedCollection) -> dict[str, Any]:
    """Category ids are the source's own, and so are image ids where it has them."""
    photos = [entry.photo for entry in collection.photos]
    has_ids = all(photo.image_id is not None for photo in photos)
    images = [
        {"file_name": photo.file_name, "width": photo.width, "height": photo.height}
        | ({"id": photo.image_id} if has_ids else {})
        for photo in photos
    ]
    boxes = (
        [CocoBox(box.category_id, box.xywh, box.crowd, None, box.segmentation or None, box.area) for box in entry.boxes]
        for entry in collection.photos
    )
    return coco_file(images, boxes, collection.categories)
