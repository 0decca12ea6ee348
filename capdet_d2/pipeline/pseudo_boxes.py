"""The stage that settles each photo's labels and finds boxes for them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from capdet_d2.boxes.selection import Selected, View, best_candidates, select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import settings_key
from capdet_d2.encoders.store import FeatureStore, PhotoSource, decode
from capdet_d2.errors import CapdetError
from capdet_d2.labels import PRESENT
from capdet_d2.maps import affinity
from capdet_d2.pipeline.annotations import label_fields, pseudo_annotations
from capdet_d2.pipeline.labels import confirm
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.segments import SegmentTeacher
from capdet_d2.pipeline.words import Labelled
from capdet_d2.storage.files import digest, file_digest
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import HOST, PhotoStage, Stage, Timings


class Loaded(NamedTuple):
    """A photo and its captions' `labels`. Given the mentions' `strength`, the photo has a say on them."""

    name: str
    source: PhotoSource
    size: tuple[int, int]
    grid: Tensor
    has_real_boxes: bool
    labels: np.ndarray
    strength: np.ndarray | None

    def settled_labels(self, viewer: Viewer) -> np.ndarray:
        if self.strength is None:
            return self.labels
        with viewer.autocast():
            patches = viewer.patches(self.grid)
            evidence = viewer.model.evidence(patches, viewer.model.class_maps(patches, affinity.alike(patches)))
        return confirm(self.labels, self.strength, evidence.float().cpu().numpy())

    def view(self, viewer: Viewer, classes: Tensor) -> View:
        draw = partial(viewer.model.class_maps, present=classes.to(self.grid.device))
        return viewer.view(self.name, lambda: decode(self.source)[0], self.size, self.grid, draw)


def find_boxes(viewer: Viewer, settings: CfgNode, loaded: Loaded, labels: np.ndarray) -> Record:
    """The photo's `labels`, and the "boxes" in shares, "scores", "classes" and "masks" for them, best first."""
    if loaded.has_real_boxes:
        return _record(labels, settings, lambda _: Selected.empty())
    return _record(labels, settings, lambda classes: select_boxes(loaded.view(viewer, classes), settings))


def _record(labels: np.ndarray, settings: CfgNode, select: Callable[[Tensor], Selected]) -> Record:
    classes = torch.from_numpy(np.flatnonzero((labels == PRESENT) | settings.ALL_CLASSES))
    found = select(classes) if len(classes) else Selected.empty()
    own = {"boxes": found.boxes, "scores": found.scores, "classes": classes[found.columns], "masks": found.masks}
    return own | {"labels": torch.from_numpy(labels)}


def dict_fields(found: Record, size: tuple[int, int], sure_above: float, with_masks: bool) -> dict[str, Any]:
    """What `find_boxes` adds to the dataset dict of a photo of `size`."""
    wanted = {name: value for name, value in found.items() if with_masks or name != "masks"}
    return {"annotations": pseudo_annotations(wanted, size, sure_above), **label_fields(found["labels"].numpy())}


def pseudo_box_stage(
    cfg: CfgNode,
    photos: TrainingPhotos,
    store: FeatureStore,
    labelled: Labelled,
    viewer: Viewer,
    maps_file: Path,
    indices: Sequence[int],
    timings: Timings,
) -> PhotoStage:
    """For the photos at `indices`. Real boxes play no part, so that they can judge the result."""
    settings, use_photo, strength = cfg.CAPDET.BOXES, cfg.CAPDET.LABELS.USE_PHOTO, labelled.mentions.strength
    host = viewer.on_host()  # Maps are cut and boxes picked in many small steps, which suit a GPU badly.

    def load(index: int) -> Loaded:
        photo = photos.entries[index].photo
        pixels = partial(store.photo, index), (photo.width, photo.height), store.grid(index, device=HOST)
        return Loaded(photo.file_name, *pixels, False, labelled.labels[index], strength[index] if use_photo else None)

    def look(index: int) -> tuple[np.ndarray, View | None]:
        loaded = load(index)
        labels = loaded.settled_labels(host)
        classes = torch.from_numpy(np.flatnonzero(labels == PRESENT))
        return labels, loaded.view(host, classes) if len(classes) else None

    looks = (
        store.key,
        file_digest(maps_file),
        labelled.strength_key,
        use_photo,
        cfg.CAPDET.MAPS.SCALES,
        viewer.encoder.instance_sharpness,
    )
    teacher = None
    if settings.PROPOSALS == "segments" and indices:
        if settings.ALL_CLASSES:
            raise CapdetError("Segments are chosen by each photo's labels. Set CAPDET.BOXES.ALL_CLASSES to false.")
        teacher = SegmentTeacher(cfg, store, viewer, indices, look, labelled.labels == PRESENT, looks, timings)

    def find(number: int) -> Record:
        index = indices[number]
        if not teacher:
            loaded = load(index)
            return find_boxes(host, settings, loaded, loaded.settled_labels(host))
        labels, propose = teacher.advice(index)
        if settings.CRITERION == "proposal_order":
            return _record(labels, settings, lambda classes: best_candidates(propose(classes), settings))
        view = partial(load(index).view, host)
        return _record(labels, settings, lambda classes: select_boxes(view(classes), settings, propose(classes)))

    files = [file_digest(Path(name)) for name in (settings.PROPOSAL_FILE, settings.EDGE_MODEL) if name]
    sources = settings_key(settings, "SURE_ABOVE"), files, teacher and teacher.key
    stage = Stage("pseudo boxes", 4, looks, labelled.key, sources, timings=timings)
    # The same file may be there twice, with other captions.
    keys = [digest(index, photos.entries[index].digest) for index in indices]
    return PhotoStage(stage, keys, find, list, device=viewer.device, is_heavy=True)
