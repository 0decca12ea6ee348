"""Boxes that people drew or corrected, joined with their photos."""

from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import describe_skipped
from capdet_d2.readers.box_records import BoxedCollection
from capdet_d2.readers.coco_boxes import read_coco_boxes
from capdet_d2.readers.yolo_boxes import read_yolo_boxes


def read_boxes(source: Path, images: Path) -> BoxedCollection:
    """Read a COCO instances file or a YOLO dataset. Photos are looked for under `images`, then beside `source`."""
    source, images = Path(source), Path(images)
    is_yolo = source.is_dir() or source.suffix.lower() in (".yaml", ".yml")
    collection = read_yolo_boxes(source, images) if is_yolo else read_coco_boxes(source, images)
    if not collection.photos:
        head = f"No usable photo of {source} is in {images} or beside it. Check --images."
        raise CapdetError("\n".join([head, *describe_skipped(collection.skipped)]))
    collection.photos.sort(key=lambda boxed: boxed.photo.file_name)
    return collection
