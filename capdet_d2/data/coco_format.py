"""Boxed photos as a COCO annotation file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from capdet_d2.readers import BoxedCollection


class CocoBox(NamedTuple):
    category_id: int
    bbox: Sequence[float]  # x, y, width, height
    crowd: bool = False
    score: float | None = None
    segmentation: Any = None
    area: float | None = None  # By default the box's.


def coco_file(
    images: Sequence[Mapping[str, Any]], boxes: Iterable[Iterable[CocoBox]], categories: Mapping[int, str]
) -> dict[str, Any]:
    """`boxes` has those of each of `images`. An image without an "id" gets its number, from 1."""
    numbered = [{"id": number, **image} for number, image in enumerate(images, 1)]
    annotations: list[dict[str, Any]] = []
    for image, own in zip(numbered, boxes, strict=True):
        for box in own:
            area = round(box.bbox[2] * box.bbox[3], 2) if box.area is None else box.area
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image["id"], "category_id": box.category_id}
                | {"bbox": list(box.bbox), "area": area, "iscrowd": int(box.crowd)}
                | ({} if box.segmentation is None else {"segmentation": box.segmentation})
                | ({} if box.score is None else {"score": box.score})
            )
    named = [{"id": key, "name": name, "supercategory": ""} for key, name in sorted(categories.items())]
    return {"info": {}, "licenses": [], "images": numbered, "annotations": annotations, "categories": named}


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
