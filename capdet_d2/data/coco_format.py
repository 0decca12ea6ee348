"""Boxed photos as a COCO annotation file."""

from typing import Any

from capdet_d2.readers import BoxedCollection


def as_coco(collection: BoxedCollection) -> dict[str, Any]:
    """Category ids are the source's own, and so are image ids where it has them."""
    images = []
    annotations: list[dict[str, Any]] = []
    has_ids = all(entry.photo.image_id is not None for entry in collection.photos)
    for number, entry in enumerate(collection.photos, 1):
        photo = entry.photo
        image_id = photo.image_id if has_ids else number
        images.append({"id": image_id, "file_name": photo.file_name, "width": photo.width, "height": photo.height})
        for box in entry.boxes:
            left, top, width, height = box.xywh
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": box.category_id,
                    "bbox": [left, top, width, height],
                    "area": width * height if box.area is None else box.area,
                    "iscrowd": int(box.crowd),
                    **({"segmentation": box.segmentation} if box.segmentation else {}),
                }
            )
    categories = [{"id": key, "name": name} for key, name in sorted(collection.categories.items())]
    return {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}
