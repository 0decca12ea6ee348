"""The stage that settles each photo's labels and finds boxes for them."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from capdet_d2.boxes.selection import Selected, select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import settings_key
from capdet_d2.encoders.store import FeatureStore, PhotoSource, decode
from capdet_d2.labels import PRESENT
from capdet_d2.maps import affinity
from capdet_d2.pipeline.labels import confirm
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.words import Labelled
from capdet_d2.storage.files import digest, file_digest
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import PhotoStage, Stage, Timings


class Loaded(NamedTuple):
    name: str
    source: PhotoSource
    size: tuple[int, int]
    grid: Tensor
    has_real_boxes: bool


class PhotoBoxes(NamedTuple):
    """Best first. `boxes` [N, 4] are xyxy shares of the photo."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    labels: np.ndarray  # The photo's, for every class.

    @classmethod
    def of(cls, record: Record) -> "PhotoBoxes":
        return cls(*(record[name].numpy().copy() for name in cls._fields))


def find_boxes(
    viewer: Viewer, settings: CfgNode, loaded: Loaded, labels: np.ndarray, strength: np.ndarray | None
) -> Record:
    """The fields of `PhotoBoxes`, and "masks" over the boxes. Given the mentions' `strength`, the photo has a say."""
    model, (name, source, size, grid, has_real_boxes) = viewer.model, loaded
    if strength is not None:
        with viewer.autocast():
            patches = viewer.patches(grid)
            evidence = model.evidence(patches, model.class_maps(patches, affinity.alike(patches)))
        labels = confirm(labels, strength, evidence.float().cpu().numpy())
    classes = torch.from_numpy(np.flatnonzero((labels == PRESENT) | settings.ALL_CLASSES)).to(grid.device)
    if has_real_boxes:
        found = Selected.empty()
    else:
        draw = partial(model.class_maps, present=classes)
        found = select_boxes(viewer.view(name, lambda: decode(source)[0], size, grid, draw), settings)
    return {
        "boxes": found.boxes,
        "scores": found.scores,
        "classes": classes.cpu()[found.columns],
        "masks": found.masks,
        "labels": torch.from_numpy(labels),
    }


def pseudo_box_stage(
    cfg: CfgNode,
    photos: TrainingPhotos,
    store: FeatureStore,
    labelled: Labelled,
    viewer: Viewer,
    maps_key: str,
    timings: Timings,
) -> PhotoStage:
    settings = cfg.CAPDET.BOXES

    def load(index: int) -> tuple[int, Loaded]:
        photo, is_boxed = photos.entries[index].photo, photos.entries[index].boxes is not None
        return index, Loaded(photo.file_name, photo.path, (photo.width, photo.height), store.grid(index), is_boxed)

    def find(index: int, loaded: Loaded) -> Record:
        strength = labelled.mentions.strength[index] if cfg.CAPDET.LABELS.USE_PHOTO else None
        return find_boxes(viewer, settings, loaded, labelled.labels[index], strength)

    files = [file_digest(Path(name)) for name in (settings.PROPOSAL_FILE, settings.EDGE_MODEL) if name]
    own_settings = settings_key(settings), cfg.CAPDET.MAPS.SCALES, cfg.CAPDET.LABELS.USE_PHOTO
    sharpness = viewer.encoder.instance_sharpness
    stage = Stage("pseudo boxes", 3, maps_key, labelled.key, own_settings, sharpness, files, timings=timings)
    # The same file may be there twice, with other captions.
    keys = [digest(index, entry.digest) for index, entry in enumerate(photos.entries)]
    return PhotoStage(stage, keys, load, lambda batch: [find(*loaded) for loaded in batch])
