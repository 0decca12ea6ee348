"""The stage that settles each photo's labels and finds boxes for them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor

from capdet_d2.boxes.selection import select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import settings_key
from capdet_d2.encoders.store import FeatureStore, decode
from capdet_d2.files import digest, file_digest
from capdet_d2.labels import PRESENT
from capdet_d2.maps import MapModel, affinity
from capdet_d2.pipeline.labels import confirm
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.words import Labelled
from capdet_d2.records import Record
from capdet_d2.stages import PhotoStage, Stage, Timings


class PhotoBoxes(NamedTuple):
    """Best first. `boxes` [N, 4] are xyxy shares of the photo."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    labels: np.ndarray  # The photo's, for every class.

    @classmethod
    def of(cls, record: Record) -> "PhotoBoxes":
        return cls(*(record[name].numpy().copy() for name in cls._fields))


def pseudo_box_stage(
    cfg: CfgNode,
    photos: TrainingPhotos,
    store: FeatureStore,
    labelled: Labelled,
    model: MapModel,
    maps_key: str,
    timings: Timings,
) -> PhotoStage:
    """Each record has the fields of `PhotoBoxes`, and "masks" over the boxes."""
    settings, viewer = cfg.CAPDET.BOXES, Viewer(cfg, model)

    def load(index: int) -> tuple[int, Image.Image, tuple[int, int], Tensor]:
        return index, *decode(photos.entries[index].photo.path), store.grid(index)

    def find(index: int, photo: Image.Image, size: tuple[int, int], grid: Tensor) -> Record:
        labels = labelled.labels[index]
        if cfg.CAPDET.LABELS.USE_PHOTO:
            with viewer.autocast():
                patches = viewer.patches(grid)
                evidence = model.evidence(patches, model.class_maps(patches, affinity.alike(patches)))
            labels = confirm(labels, labelled.mentions.strength[index], evidence.float().cpu().numpy())
        wanted = np.flatnonzero((labels == PRESENT) | settings.ALL_CLASSES)
        classes = torch.from_numpy(wanted).to(grid.device)
        name = photos.entries[index].photo.file_name
        view = viewer.view(name, photo, size, grid, lambda patches, alike: model.class_maps(patches, alike, classes))
        found = select_boxes(view, settings)
        return {
            "boxes": found.boxes,
            "scores": found.scores,
            "classes": classes.cpu()[found.columns],
            "masks": found.masks,
            "labels": torch.from_numpy(labels),
        }

    files = [file_digest(Path(name)) for name in (settings.PROPOSAL_FILE, settings.EDGE_MODEL) if name]
    own_settings = settings_key(settings), cfg.CAPDET.MAPS.SCALES, cfg.CAPDET.LABELS.USE_PHOTO
    stage = Stage("pseudo boxes", 1, maps_key, labelled.key, own_settings, files, timings=timings)
    # The same file may be there twice, with other captions.
    keys = [digest(index, entry.digest) for index, entry in enumerate(photos.entries)]
    return PhotoStage(stage, keys, load, lambda batch: [find(*loaded) for loaded in batch])
