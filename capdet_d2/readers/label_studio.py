"""Label Studio's full JSON export, the only one that tells a submitted task from an unfinished one."""

import math
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.box_records import Drawing, Drawings, LabelledBox
from capdet_d2.readers.folders import is_photo_name
from capdet_d2.readers.names import PhotoIndex

UNFINISHED = "task was not submitted in Label Studio"


def read_label_studio(tasks: list[Any], path: Path) -> Drawings:
    ids: dict[str, int] = {}
    drawings, skipped = [], []
    for number, task in enumerate(tasks, 1):
        try:
            texts = [value for value in task["data"].values() if isinstance(value, str)]
            name = next((text for text in texts if is_photo_name(text) or is_photo_name(text.split("?")[0])), texts[0])
            done = [own for own in task.get("annotations", ()) if not own.get("was_cancelled")]
            if not done:
                skipped.append(Skipped(name, UNFINISHED))
                continue
            # An annotation that was imported, and that nobody has submitted since, took no time.
            latest = max(reversed(done), key=lambda own: (bool(own.get("lead_time")), own.get("updated_at") or ""))
            boxes = [box for region in latest.get("result") or () if (box := _box(region, ids))]
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            raise CapdetError(
                f"{path} is neither in COCO format nor Label Studio's JSON (see entry {number}). "
                "From Label Studio, export as JSON, not JSON-MIN."
            ) from None
        drawings.append(Drawing(name, boxes, in_fractions=True, is_submitted=bool(latest.get("lead_time"))))
    categories = {key: name for name, key in ids.items()}
    return Drawings(drawings, categories, PhotoIndex(path.parent, []), skipped, hides_unfinished=False)


def _box(region: dict[str, Any], ids: dict[str, int]) -> LabelledBox | None:
    """From percent of the photo's sides. None for a region of another kind, or without a label."""
    value = region.get("value", {})
    labels = value.get("rectanglelabels") or value.get("polygonlabels") or value.get("labels")
    if not labels or not ("points" in value or {"x", "y", "width", "height"} <= set(value)):
        return None
    points = value.get("points") or _corners(value, region.get("original_width", 1) / region.get("original_height", 1))
    shares = [float(number) / 100 for x, y in points for number in (x, y)]
    if not math.isfinite(sum(shares)):
        raise ValueError
    xs, ys = shares[::2], shares[1::2]
    key = ids.setdefault(labels[0].strip(), len(ids) + 1)
    return LabelledBox(key, (min(xs), min(ys), max(xs), max(ys)), segmentation=[shares] if "points" in value else None)


def _corners(value: dict[str, float], aspect: float) -> list[tuple[float, float]]:
    """A rectangle turns clockwise about its first corner."""
    angle = math.radians(value.get("rotation") or 0)
    cos, sin = math.cos(angle), math.sin(angle)
    return [
        (value["x"] + across * cos - down * sin / aspect, value["y"] + across * sin * aspect + down * cos)
        for across in (0, value["width"])
        for down in (0, value["height"])
    ]
