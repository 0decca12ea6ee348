"""The photos of a config's training datasets, as one list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from os.path import realpath
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import Metadata, MetadataCatalog
from detectron2.structures import BoxMode

import capdet_d2.data.builtin  # noqa: F401  (registers COCO and VOC)
from capdet_d2.boxes.geometry import iou
from capdet_d2.data.datasets import dataset_dicts, register_config_datasets
from capdet_d2.errors import CapdetError
from capdet_d2.messages import counted, describe_skipped
from capdet_d2.pipeline.annotations import corners
from capdet_d2.pipeline.earlier import Earlier
from capdet_d2.progress import say
from capdet_d2.readers import Photo, Skipped
from capdet_d2.storage.corrections import SAME_BOX_ABOVE, Correction, Corrections
from capdet_d2.storage.files import digest, file_digest
from capdet_d2.storage.sequences import Lazy, chained, picked, spooled
from capdet_d2.storage.stages import gather_shares, own_share
from capdet_d2.threads import prefetched

Box = dict[str, Any]


def named_box(name: str, bbox: Sequence[float], crowd: bool = False) -> Box:
    return {"name": name, "bbox": list(bbox), "bbox_mode": BoxMode.XYWH_ABS, "iscrowd": int(crowd)}


@dataclass(frozen=True, slots=True)
class TrainingPhoto:
    photo: Photo
    digest: str = ""  # Of the file's content.
    # Real boxes, as Detectron2's annotations with the class's "name". It has no others of the `checked` classes.
    boxes: list[Box] | None = None
    checked: Sequence[str] = ()
    # Single boxes that the user called right or wrong, in a photo that may hold more.
    confirmed: Sequence[Box] = ()
    rejected: Sequence[Box] = ()
    has_given_boxes: bool = False  # They came with the training's inputs, and not as corrections.

    @property
    def real_boxes(self) -> list[Box]:
        return [*(self.boxes or ()), *self.confirmed]

    @property
    def has_knowledge(self) -> bool:
        return self.boxes is not None or bool(self.confirmed or self.rejected)

    def corrected(self, correction: Correction, classes: Sequence[str]) -> "TrainingPhoto":
        """`classes` are those that a complete photo has been checked for."""
        right, wrong = ([named_box(*box) for box in boxes] for boxes in (correction.boxes, correction.rejected))
        if correction.complete:
            checked = [*classes, *(box.name for box in correction.boxes)]
            return replace(self, boxes=right, checked=checked, confirmed=(), rejected=wrong)
        is_replaced = (iou(corners(self.real_boxes)[:, None], corners(right + wrong)) > SAME_BOX_ABOVE).any(1)
        right += (box for box in compress(self.real_boxes, ~is_replaced) if box["name"] not in correction.complete_for)
        if checked := [*self.checked, *correction.complete_for]:
            return replace(self, boxes=right, checked=checked, confirmed=(), rejected=wrong)
        return replace(self, confirmed=right, rejected=[*self.rejected, *wrong])

    def box_shares(self) -> torch.Tensor:
        """[N, 4]: the real boxes as xyxy shares of the photo."""
        return corners(self.boxes or ()) / torch.tensor([self.photo.width, self.photo.height] * 2)


@dataclass(frozen=True)
class TrainingPhotos:
    entries: Sequence[TrainingPhoto]
    listed_classes: dict[str, tuple[str, ...]]  # Empty if the user gave none.
    boxed_classes: list[str]
    skipped: list[Skipped]

    @cached_property
    def digests(self) -> list[str]:
        return [entry.digest for entry in self.entries]

    @property
    def captions(self) -> Sequence[tuple[str, ...]]:
        return Lazy(lambda entry: entry.photo.captions, self.entries)

    @cached_property
    def tagged(self) -> list[bool]:
        return [entry.photo.tagged for entry in self.entries]

    @cached_property
    def has_given_boxes(self) -> np.ndarray:
        return np.array([entry.has_given_boxes for entry in self.entries])

    @cached_property
    def has_knowledge(self) -> np.ndarray:
        return np.array([entry.has_knowledge for entry in self.entries])

    def known(self) -> Iterator[tuple[int, TrainingPhoto]]:
        """The photos of which the user knows something, with their indices."""
        return ((index, self.entries[index]) for index in np.flatnonzero(self.has_knowledge).tolist())

    @cached_property
    def key(self) -> str:
        """Covers all that training reads, and not where it lies."""
        photos = [
            digest(e.digest, e.photo.file_name, e.photo.captions, e.photo.tagged, e.boxes, *e.confirmed, *e.rejected)
            for e in self.entries
        ]
        return digest(photos, self.listed_classes, self.boxed_classes)

    def corrected(self, corrections: Corrections, earlier: Earlier) -> "TrainingPhotos":
        """A complete photo has been checked for the classes that there were when it was first learned from."""
        told = [corrections[key] for key in self.digests if key in corrections]
        if len(told) < len(corrections):
            say(f"Leaving out the corrections of {counted(len(corrections) - len(told), 'photo')} that this run lacks.")
        if not told:
            return self
        right, wrong = sum(len(own.boxes) for own in told), sum(len(own.rejected) for own in told)
        say(f"Using corrections on {counted(len(told), 'photo')}. Boxes called right: {right:,}, wrong: {wrong:,}.")
        drawn = [name for own in told for name in (*(box.name for box in own.boxes), *own.complete_for)]
        classes = tuple(dict.fromkeys([*list(self.listed_classes)[: earlier.classes or None], *drawn]))
        entries = spooled(
            entry.corrected(corrections[entry.digest], earlier.checked.get(entry.digest, classes))
            if entry.digest in corrections
            else entry
            for entry in self.entries
        )
        return replace(self, entries=entries, boxed_classes=list(dict.fromkeys([*self.boxed_classes, *classes])))

    def without(self, unreadable: list[int]) -> "TrainingPhotos":
        skipped = [Skipped(self.entries[i].photo.file_name, "photo is damaged or cut short") for i in unreadable]
        entries = picked(self.entries, np.delete(np.arange(len(self.entries)), unreadable))
        for line in describe_skipped(skipped):
            say(line)
        if not entries:
            raise CapdetError("None of the photos can be decoded. Check that they open in a viewer.")
        return replace(self, entries=entries, skipped=self.skipped + skipped)


def gather_photos(cfg: CfgNode) -> TrainingPhotos:
    """Any registered dataset with "captions" or "annotations" will do. A photo in both kinds keeps both."""
    register_config_datasets(cfg)
    parts: list[Sequence[TrainingPhoto]] = []
    captioned: dict[str, int] = {}  # By the file's real path, its place among the parts' photos.
    boxed: dict[str, int] = {}
    listed: dict[str, tuple[str, ...]] = {}
    boxed_classes: list[str] = []
    skipped = []
    left_out: set[str] = set()
    for name in cfg.DATASETS.TRAIN:
        dicts, metadata = dataset_dicts(name), MetadataCatalog.get(name)
        if summary := metadata.get("summary"):
            say(summary)
        skipped += metadata.get("skipped", [])
        left_out |= set(map(realpath, metadata.get("left_out", [])))
        listed |= metadata.get("classes", {})
        for place, entry in enumerate(dicts, sum(map(len, parts))):
            (boxed if "annotations" in entry else captioned)[realpath(entry["file_name"])] = place
        parts.append(Lazy(partial(_training_photo, metadata=metadata), dicts))
        if dicts and "annotations" in dicts[0]:
            boxed_classes += metadata.thing_classes
    # A photo that one source puts in the test split stays there, whatever another says.
    found = [place for source in (captioned, boxed) for path, place in source.items() if path not in left_out]
    if not found:
        raise CapdetError("There are no photos to train on. Name a dataset in DATASETS.TRAIN.")
    entries = joined(with_digests(picked(chained(parts), found)))
    return TrainingPhotos(entries, listed, list(dict.fromkeys(boxed_classes)), skipped)


def with_digests(entries: Sequence[TrainingPhoto]) -> Sequence[TrainingPhoto]:
    digests = gather_shares(list(prefetched(file_digest, (entry.photo.path for entry in own_share(entries)))))
    return spooled(replace(entry, digest=content) for entry, content in zip(entries, digests, strict=True))


def joined(entries: Sequence[TrainingPhoto]) -> Sequence[TrainingPhoto]:
    """Gives boxes to the captioned photo with the same content, since a labelling tool often works on copies."""
    boxed = {entry.digest: index for index, entry in enumerate(entries) if entry.has_given_boxes}
    if not boxed:
        return entries
    both = {entry.digest for entry in entries if entry.digest in boxed and not entry.has_given_boxes}
    return spooled(
        replace(entries[boxed[entry.digest]], photo=entry.photo) if entry.digest in both else entry
        for entry in entries
        if not (entry.has_given_boxes and entry.digest in both)
    )


def _training_photo(entry: dict[str, Any], metadata: Metadata) -> TrainingPhoto:
    photo = _as_photo(entry)
    return _boxed_photo(photo, entry, metadata.thing_classes) if "annotations" in entry else TrainingPhoto(photo)


def _boxed_photo(photo: Photo, entry: dict[str, Any], classes: Sequence[str]) -> TrainingPhoto:
    def named(boxes: Sequence[Box]) -> list[Box]:
        bboxes = (list(BoxMode.convert(box["bbox"], box["bbox_mode"], BoxMode.XYWH_ABS)) for box in boxes)
        return [
            box | named_box(classes[box["category_id"]], bbox, box.get("iscrowd", 0))
            for box, bbox in zip(boxes, bboxes, strict=True)
        ]

    own = TrainingPhoto(photo, rejected=named(entry.get("rejected", ())), has_given_boxes=True)
    right = named(entry["annotations"])
    return replace(own, boxes=right, checked=classes) if entry.get("complete", True) else replace(own, confirmed=right)


def _as_photo(entry: dict[str, Any]) -> Photo:
    path = Path(entry["file_name"])
    image_id = entry.get("image_id")
    return Photo(
        entry.get("relative_name", path.name),
        path,
        entry["width"],
        entry["height"],
        tuple(entry.get("captions", ())),
        entry.get("tagged", False),
        image_id if isinstance(image_id, int) else None,
    )
