"""CCA's third views, from a collection's boxes: the classes (S_T) and the regions' features (S_R)."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode

from capdet_d2.encoders.store import FeatureStore
from capdet_d2.errors import CapdetError
from capdet_d2.messages import describe_skipped, examples
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.prepare import prepare
from capdet_d2.priors.prior import UNMATCHED, match_classes
from capdet_d2.progress import say
from capdet_d2.readers import Photo, read_boxes
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import Stage


class Regions(NamedTuple):
    """One photo's boxes [N, 4], as xyxy shares of it, and their classes [N]."""

    boxes: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, photo: Photo, boxes: Sequence[Sequence[float]], classes: Sequence[int]) -> "Regions":
        return cls(np.reshape(boxes, (-1, 4)) / ((photo.width, photo.height) * 2), np.array(classes, int))


def given_regions(boxes: Path, images: Path, photos: TrainingPhotos) -> dict[int, Regions]:
    """By index in `photos`, for those that the COCO or YOLO dataset `boxes` covers."""
    collection = read_boxes(boxes, images)
    for line in describe_skipped(collection.skipped):
        say(line)
    names = collection.categories
    columns = dict(zip(names, match_classes(list(names.values()), photos.listed_classes), strict=True))
    if unmatched := [name for key, name in names.items() if columns[key] == UNMATCHED]:
        if len(unmatched) == len(names):
            raise CapdetError(f"None of the classes of {boxes} ({examples(unmatched, 10)}) is in the classes file.")
        say(f"Leaving out the boxes of {examples(unmatched, len(unmatched))}, which are not among the classes.")
    indices = {entry.photo.path.resolve(): index for index, entry in enumerate(photos.entries)}
    regions, uncaptioned = {}, []
    for boxed in collection.photos:
        if (index := indices.get(boxed.photo.path.resolve())) is None:
            uncaptioned.append(boxed.photo.file_name)
            continue
        own = [box for box in boxed.boxes if columns[box.category_id] != UNMATCHED]
        regions[index] = Regions.of(boxed.photo, [box.xyxy for box in own], [columns[box.category_id] for box in own])
    if not regions:
        raise CapdetError(f"No photo of {boxes} is among the captioned photos in {images}. Check --boxes.")
    if uncaptioned:
        say(f"Leaving out the boxes of {len(uncaptioned):,} photos without captions: {examples(uncaptioned)}")
    return regions


def pseudo_regions(cfg: CfgNode, photos: TrainingPhotos) -> dict[int, Regions]:
    """The pseudo boxes that training finds, from its cache if it has run."""
    regions = {}
    for index, (entry, found) in enumerate(zip(photos.entries, prepare(cfg, photos).dicts, strict=True)):
        boxes = [(x, y, x + width, y + height) for x, y, width, height in (own["bbox"] for own in found["annotations"])]
        regions[index] = Regions.of(entry.photo, boxes, [own["category_id"] for own in found["annotations"]])
    return regions


def class_view(regions: dict[int, Regions], classes: int) -> np.ndarray:
    """[len(regions), classes], with a bit for each class. The paper's OR of binary numbers makes 1 and 2 equal 3."""
    view = np.zeros((len(regions), classes), np.float32)
    for row, own in zip(view, regions.values(), strict=True):
        row[own.classes] = 1
    return view


def region_view(regions: dict[int, Regions], store: FeatureStore) -> np.ndarray:
    """[len(regions), D]: the mean over a photo's boxes of the stored features in each; zero without boxes."""

    def compute() -> Record:
        pooled = [pool(store.encoder.split(store.grid(i)).patches.cpu(), own.boxes) for i, own in regions.items()]
        return {"features": torch.from_numpy(np.stack(pooled))}

    inputs = [(store.entries.photo_keys[index], own.boxes.tolist()) for index, own in regions.items()]
    return Stage("region features", 1, store.key, inputs).once(compute)["features"].numpy()


def pool(grid: torch.Tensor, boxes: np.ndarray) -> np.ndarray:
    """[rows, columns, D] -> [D]. A cell counts by the share of a box that it covers."""

    def shares(low: np.ndarray, high: np.ndarray, cells: int) -> np.ndarray:
        covered = np.diff(np.clip(np.linspace(0, 1, cells + 1), low[:, None], high[:, None]))
        return covered / np.maximum(covered.sum(1, keepdims=True), 1e-9)

    left, top, right, bottom = boxes.T
    weights = shares(top, bottom, grid.shape[0]).T @ shares(left, right, grid.shape[1]) / max(len(boxes), 1)
    return np.einsum("rc,rcd->d", weights.astype(np.float32), grid.numpy())
