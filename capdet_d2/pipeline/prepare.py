"""Runs every stage before the detector's training, and computes only what the cache lacks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import BoxMode

from capdet_d2.boxes.views import Viewer
from capdet_d2.config import with_capdet_settings
from capdet_d2.encoders.store import FeatureStore, photos_that_fit
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.errors import CapdetError
from capdet_d2.inference.tiles import check_tiles
from capdet_d2.labels import PRESENT
from capdet_d2.pipeline.annotations import annotation, label_fields, polygons
from capdet_d2.pipeline.class_choice import classes_from_captions
from capdet_d2.pipeline.held_out import hold_out
from capdet_d2.pipeline.map_stages import learn_maps
from capdet_d2.pipeline.photos import TrainingPhoto, TrainingPhotos, gather_photos
from capdet_d2.pipeline.pseudo_boxes import PhotoBoxes, pseudo_box_stage
from capdet_d2.pipeline.tiles import tile_dicts
from capdet_d2.pipeline.words import Classes, Labelled, label_photos, report_gaps
from capdet_d2.storage.stages import Timings

Dicts = list[dict[str, Any]]


@dataclass(frozen=True)
class Prepared:
    """`dicts` and `held_out` have a row for each of `photos`. `cfg` has all that the stages decided."""

    cfg: CfgNode
    classes: Classes
    photos: TrainingPhotos
    labelled: Labelled
    held_out: np.ndarray
    dicts: Dicts
    tiles: Dicts
    timings: Timings

    def training_dicts(self) -> Dicts:
        """A photo without boxes teaches only if it is known to be empty, as a tagged or boxed one is."""
        dicts = []
        for entry, own, held in zip(self.photos.entries, self.dicts, self.held_out, strict=True):
            is_complete = entry.boxes is not None or entry.photo.tagged
            if not held and (own["annotations"] or (not own["present"] and (is_complete or not own["doubtful"]))):
                dicts += [own] * (1 if entry.boxes is None else self.cfg.CAPDET.TRAIN.BOXED_REPEATS)
        return dicts + self.tiles


def open_store(cfg: CfgNode, photos: TrainingPhotos, timings: Timings) -> tuple[FeatureStore, TrainingPhotos]:
    """The filled feature store, and the photos without those that turned out to be damaged."""
    encoder = build_encoder(cfg)
    capacity = photos_that_fit(encoder, cfg.CAPDET.ENCODER.STORE_GB)
    paths, digests = [entry.photo.path for entry in photos.entries], [entry.digest for entry in photos.entries]
    store = FeatureStore("features", encoder, paths, digests, capacity=capacity, timings=timings)
    unreadable = store.fill()
    return open_store(cfg, photos.without(unreadable), timings) if unreadable else (store, photos)


def prepare(cfg: CfgNode, photos: TrainingPhotos | None = None) -> Prepared:
    """Labels and pseudo boxes for `DATASETS.TRAIN`. Build the model from the result's `cfg`."""
    cfg, timings = with_capdet_settings(cfg), Timings()
    check_tiles(cfg.CAPDET.TRAIN.TILES)
    photos = photos or gather_photos(cfg)
    classes = photos.listed_classes
    if classes:
        report_gaps(photos, label_photos(cfg, photos, classes, timings))
    store, photos = open_store(cfg, photos, timings)
    classes = classes or classes_from_captions(cfg, photos, store, timings)
    labelled = label_photos(cfg, photos, classes, timings)

    is_captioned = np.array([entry.boxes is None for entry in photos.entries])
    digests, settings = [entry.digest for entry in photos.entries], cfg.CAPDET.LABELS
    eligible = is_captioned if is_captioned.any() else ~is_captioned
    held_out = hold_out(digests, labelled.labels == PRESENT, eligible, settings.HELD_OUT, settings.MAX_HELD_OUT)
    training = np.flatnonzero(~held_out)
    model, maps = learn_maps(cfg, photos, store, classes, labelled, training, timings)

    viewer = Viewer(cfg, model)
    boxes = pseudo_box_stage(cfg, photos, store, labelled, viewer, maps.key, timings)
    found = boxes.collect(PhotoBoxes.of)
    dicts = []
    for index, entry in enumerate(photos.entries):
        if entry.boxes is None:
            masks = boxes[index]["masks"].numpy() if cfg.MODEL.MASK_ON else None
            annotations = _pseudo_annotations(entry, found[index], masks)
        else:
            annotations = _real_annotations(entry.boxes, labelled.boxed_ids, cfg.MODEL.MASK_ON)
        dicts.append(
            _photo_dict(entry, index < store.entries.capacity, annotations) | label_fields(found[index].labels)
        )
    if not any(dicts[index]["annotations"] for index in training):
        raise CapdetError("No pseudo box was found in any photo. Check that the photos show what their captions name.")
    tiled = [(dicts[index], photos.entries[index].boxes is not None) for index in training]
    tiles = tile_dicts(cfg, tiled, len(classes), viewer, boxes.stage.key, len(store), timings)

    cfg.CAPDET.CLASSES = list(classes)
    cfg.CAPDET.MAPS.WEIGHTS = str(maps.path)
    cfg.CAPDET.ENCODER.REVISION = store.encoder.source.revision
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classes)
    return Prepared(cfg, classes, photos, labelled, held_out, dicts, tiles, timings)


def _photo_dict(entry: TrainingPhoto, stored: bool, annotations: Dicts) -> dict[str, Any]:
    photo = entry.photo
    return {
        "file_name": str(photo.path),
        "width": photo.width,
        "height": photo.height,
        "captions": photo.captions,
        "digest": entry.digest,
        "stored": stored,
        "annotations": annotations,
    }


def _pseudo_annotations(entry: TrainingPhoto, found: PhotoBoxes, masks: np.ndarray | None) -> Dicts:
    size = entry.photo.width, entry.photo.height
    return [
        annotation(label, box, size, None if masks is None else masks[number]) | {"score": float(score)}
        for number, (box, score, label) in enumerate(zip(found.boxes, found.scores, found.classes, strict=True))
    ]


def _real_annotations(boxes: Dicts, class_ids: dict[str, int], with_masks: bool) -> Dicts:
    annotations = []
    for box in boxes:
        if box["name"] in class_ids:
            bbox = list(BoxMode.convert(box["bbox"], box["bbox_mode"], BoxMode.XYWH_ABS))
            own = {"category_id": class_ids[box["name"]], "bbox": bbox, "bbox_mode": BoxMode.XYWH_ABS}
            if with_masks:
                own["segmentation"] = box.get("segmentation") or polygons(np.zeros((2, 2), np.uint8), bbox)
            annotations.append(own | {"iscrowd": box.get("iscrowd", 0)})
    return annotations
