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
from capdet_d2.maps import MapModel
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.records import Record
from capdet_d2.stages import PhotoStage, Stage, Timings


class PhotoBoxes(NamedTuple):
    """Best first. `boxes` [N, 4] are xyxy shares of the photo."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, record: Record) -> "PhotoBoxes":
        return cls(*(record[name].numpy().copy() for name in cls._fields))


def pseudo_box_stage(
    cfg: CfgNode,
    photos: TrainingPhotos,
    store: FeatureStore,
    labels: np.ndarray,
    model: MapModel,
    maps_key: str,
    timings: Timings,
) -> PhotoStage:
    """Each record has the fields of `PhotoBoxes`, and "masks" over the boxes."""
    settings, viewer = cfg.CAPDET.BOXES, Viewer(cfg, model)

    def load(index: int) -> tuple[int, Image.Image, tuple[int, int], Tensor]:
        return index, *decode(photos.entries[index].photo.path), store.grid(index)

    def find(index: int, photo: Image.Image, size: tuple[int, int], grid: Tensor) -> Record:
        wanted = np.flatnonzero((labels[index] == PRESENT) | settings.ALL_CLASSES)
        classes = torch.from_numpy(wanted).to(grid.device)
        name = photos.entries[index].photo.file_name
        view = viewer.view(name, photo, size, grid, lambda patches, alike: model.class_maps(patches, alike, classes))
        found = select_boxes(view, settings)
        return {
            "boxes": found.boxes,
            "scores": found.scores,
            "classes": classes.cpu()[found.columns],
            "masks": found.masks,
        }

    files = [file_digest(Path(name)) for name in (settings.PROPOSAL_FILE, settings.EDGE_MODEL) if name]
    stage = Stage("pseudo boxes", 1, maps_key, settings_key(settings), cfg.CAPDET.MAPS.SCALES, files, timings=timings)
    keys = [digest(e.digest, e.photo.file_name, row.tobytes()) for e, row in zip(photos.entries, labels, strict=True)]
    return PhotoStage(stage, keys, load, lambda batch: [find(*loaded) for loaded in batch])
