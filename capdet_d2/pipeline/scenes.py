"""The stage that picks clean pseudo boxes, pastes them into scenes, and encodes those."""

from typing import Any

import numpy as np
from detectron2.config import CfgNode

from capdet_d2.encoders.store import FeatureStore, photos_that_fit
from capdet_d2.labels import PRESENT
from capdet_d2.maps.examples import cover
from capdet_d2.pipeline.annotations import annotation, label_fields
from capdet_d2.pipeline.cut_outs import Donor, Piece, plan_scenes
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.pseudo_boxes import PhotoBoxes
from capdet_d2.stages import PhotoStage, Timings

MAX_DONORS = 3000
CLEAN_SHARE = 0.7  # Of each class's lone objects, the best scored.
SMALLEST_SIDE = 0.1  # Of the photo. Smaller objects have coarse masks.


def scene_dicts(
    cfg: CfgNode,
    photos: TrainingPhotos,
    training: np.ndarray,
    labels: np.ndarray,
    several: np.ndarray,
    found: list[PhotoBoxes],
    boxes: PhotoStage,
    store: FeatureStore,
    timings: Timings,
) -> list[dict[str, Any]]:
    """Training dicts for scenes made of the photos at the indices `training`, whose pseudo boxes are `found`."""
    settings = cfg.CAPDET.SCENES
    training = np.array([index for index in training if photos.entries[index].boxes is None], dtype=int)
    if not settings.PER_PHOTO or not len(training):
        return []
    count = min(max(round(settings.PER_PHOTO * len(training)), settings.AT_LEAST), settings.AT_MOST)
    chosen = cover([np.flatnonzero(column == PRESENT) for column in labels.T], training, MAX_DONORS).tolist()
    clean = _clean_boxes({index: found[index] for index in chosen}, several)
    donors, labels_of = [], {}
    for index in chosen:
        entry, own = photos.entries[index], found[index]
        masks = boxes[index]["masks"].numpy().copy()
        pieces = [
            Piece(*fields) for fields in zip(own.classes.tolist(), map(tuple, own.boxes.tolist()), masks, strict=True)
        ]
        size = entry.photo.width, entry.photo.height
        usable = [piece for number, piece in enumerate(pieces) if (index, number) in clean]
        donors.append(Donor(entry.photo.path, entry.digest, size, pieces, usable))
        labels_of[entry.digest] = labels[index]
    planned = plan_scenes(donors, count, max(cfg.SEED, 0))
    room = max(photos_that_fit(store.encoder, cfg.CAPDET.ENCODER.STORE_GB) - len(store), 0)
    dicts = []
    for number, (scene, pieces, background) in enumerate(planned):
        own_labels = labels_of[background.digest].copy()
        own_labels[[piece.label for piece in pieces]] = PRESENT
        annotations = [annotation(p.label, p.box, scene.size, p.mask if cfg.MODEL.MASK_ON else None) for p in pieces]
        dicts.append(
            {"file_name": f"scene {number}", "width": scene.size[0], "height": scene.size[1], "scene": scene}
            | {"digest": scene.digest, "stored": number < room, "annotations": annotations, **label_fields(own_labels)}
        )
    if cfg.MODEL.META_ARCHITECTURE == "StoredFeatureRCNN":
        scenes = [scene for scene, *_ in planned[:room]]
        FeatureStore("scenes", store.encoder, scenes, [scene.digest for scene in scenes], timings=timings).fill()
    return dicts


def _clean_boxes(found: dict[int, PhotoBoxes], several: np.ndarray) -> set[tuple[int, int]]:
    """(photo, box) pairs that are the only one of their class in the photo, and among the class's best."""
    by_class: dict[int, list[tuple[float, int, int]]] = {}
    for index, own in found.items():
        for number, (box, score, label) in enumerate(zip(own.boxes, own.scores, own.classes, strict=True)):
            is_alone = (own.classes == label).sum() == 1 and not several[index, label]
            if is_alone and np.sqrt(np.prod(box[2:] - box[:2])) >= SMALLEST_SIDE:
                by_class.setdefault(label, []).append((-score, index, number))
    return {
        (index, number)
        for ranked in map(sorted, by_class.values())
        for _, index, number in ranked[: int(np.ceil(CLEAN_SHARE * len(ranked)))]
    }
