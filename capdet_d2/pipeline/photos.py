"""The photos of a config's training datasets, as one list."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.structures import BoxMode

import capdet_d2.data.builtin  # noqa: F401  (registers COCO and VOC)
from capdet_d2.data.datasets import dataset_dicts, register_config_datasets
from capdet_d2.errors import CapdetError
from capdet_d2.messages import describe_skipped
from capdet_d2.progress import say
from capdet_d2.readers import Photo, Skipped
from capdet_d2.storage.files import digest, file_digest
from capdet_d2.storage.stages import gather_shares, own_share
from capdet_d2.threads import prefetched


@dataclass(frozen=True, slots=True)
class TrainingPhoto:
    photo: Photo
    digest: str = ""  # Of the file's content.
    boxes: list[dict[str, Any]] | None = None  # Real boxes, as Detectron2's annotations with the class's "name".

    def box_shares(self) -> torch.Tensor:
        """[N, 4]: the real boxes as xyxy shares of the photo."""
        corners = [BoxMode.convert(box["bbox"], box["bbox_mode"], BoxMode.XYXY_ABS) for box in self.boxes or ()]
        size = torch.tensor([self.photo.width, self.photo.height] * 2)
        return torch.tensor(corners, dtype=torch.float32).view(-1, 4) / size


@dataclass(frozen=True)
class TrainingPhotos:
    entries: list[TrainingPhoto]
    listed_classes: dict[str, tuple[str, ...]]  # Empty if the user gave none.
    boxed_classes: list[str]
    skipped: list[Skipped]

    @property
    def key(self) -> str:
        """Covers all that training reads, and not where it lies."""
        photos = [digest(e.digest, e.photo.file_name, e.photo.captions, e.photo.tagged, e.boxes) for e in self.entries]
        return digest(photos, self.listed_classes, self.boxed_classes)

    def without(self, unreadable: list[int]) -> "TrainingPhotos":
        left_out = set(unreadable)
        skipped = [Skipped(self.entries[i].photo.file_name, "photo is damaged or cut short") for i in unreadable]
        entries = [entry for index, entry in enumerate(self.entries) if index not in left_out]
        for line in describe_skipped(skipped):
            say(line)
        if not entries:
            raise CapdetError("None of the photos can be decoded. Check that they open in a viewer.")
        return replace(self, entries=entries, skipped=self.skipped + skipped)


def gather_photos(cfg: CfgNode) -> TrainingPhotos:
    """Any registered dataset with "captions" or "annotations" will do. A photo in both kinds keeps its boxes."""
    register_config_datasets(cfg)
    captioned: dict[Path, TrainingPhoto] = {}
    boxed: dict[Path, TrainingPhoto] = {}
    listed: dict[str, tuple[str, ...]] = {}
    boxed_classes: list[str] = []
    skipped = []
    left_out: set[Path] = set()
    for name in cfg.DATASETS.TRAIN:
        dicts, metadata = dataset_dicts(name), MetadataCatalog.get(name)
        if summary := metadata.get("summary"):
            say(summary)
        skipped += metadata.get("skipped", [])
        left_out |= {path.resolve() for path in metadata.get("left_out", [])}
        listed |= metadata.get("classes", {})
        for entry in dicts:
            photo = _as_photo(entry)
            if "annotations" in entry:
                boxes = [box | {"name": metadata.thing_classes[box["category_id"]]} for box in entry["annotations"]]
                boxed[photo.path.resolve()] = TrainingPhoto(photo, boxes=boxes)
            else:
                captioned[photo.path.resolve()] = TrainingPhoto(photo)
        if dicts and "annotations" in dicts[0]:
            boxed_classes += metadata.thing_classes
    # A photo that one source puts in the test split stays there, whatever another says.
    entries = [entry for path, entry in (captioned | boxed).items() if path not in left_out]
    if not entries:
        raise CapdetError("There are no photos to train on. Name a dataset in DATASETS.TRAIN.")
    digests = gather_shares(list(prefetched(file_digest, [entry.photo.path for entry in own_share(entries)])))
    entries = [replace(entry, digest=content) for entry, content in zip(entries, digests, strict=True)]
    # A labelling tool often works on copies.
    copied = {entry.digest for entry in entries if entry.boxes is not None}
    entries = [entry for entry in entries if entry.boxes is not None or entry.digest not in copied]
    return TrainingPhotos(entries, listed, list(dict.fromkeys(boxed_classes)), skipped)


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
