"""Runs every stage before the detector's training, and computes only what the cache lacks."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from capdet_d2.boxes.views import Viewer
from capdet_d2.config import with_capdet_settings
from capdet_d2.encoders.store import FeatureStore, photos_that_fit
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.errors import CapdetError
from capdet_d2.inference.tiles import check_tiles
from capdet_d2.labels import PRESENT
from capdet_d2.pipeline.annotations import real_annotations
from capdet_d2.pipeline.class_choice import classes_from_captions
from capdet_d2.pipeline.copies import Copies
from capdet_d2.pipeline.held_out import hold_out
from capdet_d2.pipeline.map_stages import learn_maps
from capdet_d2.pipeline.photos import TrainingPhotos, gather_photos
from capdet_d2.pipeline.pseudo_boxes import dict_fields, pseudo_box_stage
from capdet_d2.pipeline.segments import outline_real_boxes
from capdet_d2.pipeline.views import Pictures, tile_dicts, typical_side, view_dicts
from capdet_d2.pipeline.words import Classes, Labelled, label_photos, report_gaps
from capdet_d2.progress import say
from capdet_d2.storage.stages import PhotoStage, Timings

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
    views: Dicts  # Other pictures of the photos, tiles among them.
    timings: Timings

    def training_dicts(self) -> Dicts:
        captioned, boxed = self.teaching()
        return captioned + boxed * (self.cfg.CAPDET.TRAIN.BOXED_REPEATS if captioned else 1) + self.views

    def teaching(self) -> tuple[Dicts, Dicts]:
        """The captioned and the boxed photos that train. One without boxes must be known to be empty."""
        captioned: Dicts = []
        boxed: Dicts = []
        for entry, own, held in zip(self.photos.entries, self.dicts, self.held_out, strict=True):
            is_complete = entry.boxes is not None or entry.photo.tagged
            if not held and (own["annotations"] or (not own["present"] and (is_complete or not own["doubtful"]))):
                (captioned if entry.boxes is None else boxed).append(own)
        return captioned, boxed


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
    if not photos.listed_classes:
        report_gaps(photos, labelled)

    is_captioned = np.array([entry.boxes is None for entry in photos.entries])
    digests, settings = [entry.digest for entry in photos.entries], cfg.CAPDET.LABELS
    eligible = is_captioned if is_captioned.any() else ~is_captioned
    shares = settings.HELD_OUT, settings.MAX_HELD_OUT
    held_out = hold_out(digests, labelled.labels == PRESENT, eligible, *shares, Copies.in_store(store).of)
    training = np.flatnonzero(~held_out)
    model, maps = learn_maps(cfg, photos, store, classes, labelled, training, timings)

    viewer = Viewer(cfg, model)
    boxes = pseudo_box_stage(cfg, photos, store, labelled, viewer, maps.path, timings)
    dicts = _photo_dicts(cfg, photos, store, labelled, boxes, timings)
    if not any(dicts[index]["annotations"] for index in training):
        raise CapdetError("No pseudo box was found in any photo. Check that the photos show what their captions name.")

    cfg.CAPDET.CLASSES = list(classes)
    cfg.CAPDET.MAPS.WEIGHTS = str(maps.path)
    cfg.CAPDET.ENCODER.REVISION = store.encoder.source.revision
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(classes)
    prepared = Prepared(cfg, classes, photos, labelled, held_out, dicts, [], timings)
    room = max(photos_that_fit(store.encoder, cfg.CAPDET.ENCODER.STORE_GB) - len(store), 0)
    pictures = Pictures(store.encoder, room, timings)
    tiled = [(dicts[index], not is_captioned[index]) for index in training]
    tiles = tile_dicts(cfg, pictures, tiled, len(classes), viewer, boxes.stage.key)
    return replace(prepared, views=tiles + _views(cfg.CAPDET, pictures, *prepared.teaching()))


def _photo_dicts(
    cfg: CfgNode, photos: TrainingPhotos, store: FeatureStore, labelled: Labelled, boxes: PhotoStage, timings: Timings
) -> Dicts:
    settings, with_masks = cfg.CAPDET.BOXES, cfg.MODEL.MASK_ON
    masks = outline_real_boxes(cfg, photos, store, timings) if with_masks and settings.PROPOSALS == "segments" else {}

    def photo_dict(index: int, found: Any) -> dict[str, Any]:
        entry, photo = photos.entries[index], photos.entries[index].photo
        own = {"file_name": str(photo.path), "width": photo.width, "height": photo.height, "captions": photo.captions}
        own |= {"digest": entry.digest, "stored": index < store.entries.capacity}
        own |= dict_fields(found, (photo.width, photo.height), settings.SURE_ABOVE, with_masks)
        if entry.boxes is not None:
            own["annotations"] = real_annotations(entry.boxes, labelled.boxed_ids, with_masks, masks.get(index))
        return own

    return boxes.collect(photo_dict)


def _views(settings: CfgNode, pictures: Pictures, captioned: Dicts, boxed: Dicts) -> Dicts:
    """Views of the photos. If the objects are small, they are enlarged, and so are the photos in prediction."""
    encoder, views = settings.ENCODER, settings.VIEWS
    if not views.PER_PHOTO:
        return []
    cells = typical_side(boxed or captioned) * math.sqrt(encoder.PATCHES)
    if not encoder.TEST_PATCHES and cells < views.SMALL_BELOW:
        encoder.TEST_PATCHES = round(encoder.PATCHES * views.ZOOM**2)
        say(f"The objects are small, so the detector will look at {encoder.TEST_PATCHES:,} patches a photo.")
    zoom = math.sqrt(max(encoder.TEST_PATCHES / encoder.PATCHES, 1))
    dicts = []
    for photos in (captioned, boxed):
        count = min(max(views.PER_PHOTO * len(photos), views.FEWEST), views.MOST)
        dicts += view_dicts(pictures, photos, count, zoom)
    return dicts
