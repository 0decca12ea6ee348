"""What COCO's caption and instance files share."""

import re
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.readers.splits import split_named


def coco_id(value: Any) -> int | str:
    """One form for ids, which tools write as 7, 7.0 or "7"."""
    number = re.fullmatch(r"(-?\d{1,30})(\.0)?", str(value).strip())
    return int(number[1]) if number else str(value)


def coco_list(data: Any, key: str, path: Path) -> list[dict[str, Any]]:
    records = data.get(key) if isinstance(data, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise CapdetError(f"{path} is not in COCO format: '{key}' must be a list of objects.")
    return records


def coco_images(data: Any, path: Path) -> dict[int | str, str]:
    """The name of each photo, by id. The stated sizes are not trusted."""
    names: dict[int | str, str] = {}
    for number, image in enumerate(coco_list(data, "images", path), 1):
        name = image.get("file_name") or image.get("filename") or image.get("coco_url")
        if name is None or image.get("id") is None:
            raise CapdetError(f"{path}: entry {number} of 'images' needs an 'id' and a 'file_name'.")
        if names.setdefault(coco_id(image["id"]), str(name)) != str(name):
            raise CapdetError(f"{path}: two photos have the id {image['id']!r}. Give each its own.")
    return names


def coco_splits(data: dict[str, Any]) -> dict[int | str, str | None]:
    """By id, for the photos that state one."""
    return {coco_id(image["id"]): split_named(str(image["split"])) for image in data["images"] if "split" in image}
