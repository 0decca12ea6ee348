"""What the user has said about a run's photos. It is a COCO file of the user's own, which no command replaces."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from pycocotools import mask as coco_mask

from capdet_d2.data.coco_format import CocoBox, coco_file
from capdet_d2.errors import CapdetError
from capdet_d2.readers import read_json
from capdet_d2.storage.files import writing_to

CORRECTIONS = "corrections.json"
SAME_BOX_ABOVE = 0.9


class NamedBox(NamedTuple):
    name: str
    bbox: tuple[float, float, float, float]  # x, y, width, height in the upright photo's pixels.
    crowd: bool = False


@dataclass
class Correction:
    """Only in a `complete` photo does a thing without a box count as background."""

    file_name: str
    width: int
    height: int
    boxes: list[NamedBox] = field(default_factory=list)
    rejected: list[NamedBox] = field(default_factory=list)
    complete: bool = False
    complete_for: Sequence[str] = ()  # The classes that it is complete for, if not for all.


Corrections = dict[str, Correction]  # By the digest of the photo's file, so that renaming it loses nothing.


def read_corrections(path: Path) -> Corrections:
    if not path.exists():
        return {}
    content = read_json(path)
    try:
        names = {category["id"]: category["name"] for category in content["categories"]}
        by_id = {
            image["id"]: Correction(
                image["file_name"],
                image["width"],
                image["height"],
                complete=image["complete"],
                complete_for=tuple(image.get("complete_for", ())),
            )
            for image in content["images"]
        }
        for key, kind in (("annotations", "boxes"), ("rejected", "rejected")):
            for box in content.get(key, ()):
                x, y, width, height = map(float, box["bbox"])
                own = NamedBox(names[box["category_id"]], (x, y, width, height), bool(box.get("iscrowd")))
                getattr(by_id[box["image_id"]], kind).append(own)
        return {image["digest"]: by_id[image["id"]] for image in content["images"]}
    except (LookupError, TypeError, ValueError) as error:
        raise CapdetError(f"{path} is damaged ({error!r}). Mend it, or move it away. It was not changed.") from None


@contextmanager
def editing_corrections(path: Path) -> Iterator[Corrections]:
    """What the file holds now. Changes are on the disk when the block ends, and other writers wait for that."""
    with filelock.FileLock(path.with_name(f".{path.name}.lock")), writing_to(path):
        corrections = read_corrections(path)
        yield corrections
        draft = path.with_name(f".{path.name}.draft")
        with draft.open("w", encoding="ascii") as file:
            file.write(json.dumps(_as_coco(corrections)) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def others_than(boxes: Sequence[NamedBox], spoken: Sequence[NamedBox]) -> list[NamedBox]:
    """The `boxes` that lie where none of `spoken` does."""
    if not boxes or not spoken:
        return list(boxes)
    overlaps = coco_mask.iou(*([list(box.bbox) for box in own] for own in (boxes, spoken)), [0] * len(spoken))
    return list(compress(boxes, overlaps.max(1) <= SAME_BOX_ABOVE))


def merge_corrections(corrections: Corrections, added: Corrections) -> None:
    """Where the two differ about a box, `added` is the later word."""
    for digest, new in added.items():
        if (old := corrections.get(digest)) and not new.complete:
            right, wrong = (others_than(boxes, new.boxes + new.rejected) for boxes in (old.boxes, old.rejected))
            right = [box for box in right if box.name not in new.complete_for] + new.boxes
            complete_for = tuple(dict.fromkeys([*old.complete_for, *new.complete_for]))
            new = replace(old, boxes=right, rejected=wrong + new.rejected, complete_for=complete_for)
        corrections[digest] = new


def _as_coco(corrections: Corrections) -> dict[str, Any]:
    """Wrong boxes have a list of their own, so that other tools do not take them for right ones."""
    told = {
        digest: own
        for digest, own in corrections.items()
        if own.boxes or own.rejected or own.complete or own.complete_for
    }
    names = dict.fromkeys(box.name for own in told.values() for box in own.boxes + own.rejected)
    ids = {name: number for number, name in enumerate(names, 1)}
    images = [
        {"file_name": own.file_name, "width": own.width, "height": own.height}
        | {"digest": digest, "complete": own.complete}
        | ({"complete_for": own.complete_for} if own.complete_for else {})
        for digest, own in told.items()
    ]

    def coco(boxes: list[list[NamedBox]]) -> dict[str, Any]:
        numbered = ([CocoBox(ids[box.name], box.bbox, box.crowd) for box in own] for own in boxes)
        return coco_file(images, numbered, dict(enumerate(names, 1)))

    rejected = coco([own.rejected for own in told.values()])["annotations"]
    return coco([own.boxes for own in told.values()]) | {"rejected": rejected}
