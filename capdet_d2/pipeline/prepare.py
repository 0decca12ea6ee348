"""Runs every stage before the detector's training, and computes only what the cache lacks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import starmap
from pathlib import Path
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
from capdet_d2.maps import MapModel
from capdet_d2.pipeline.annotations import label_fields
from capdet_d2.pipeline.class_choice import classes_from_captions
from capdet_d2.pipeline.confusions import confused_classes
from capdet_d2.pipeline.copies import Copies
from capdet_d2.pipeline.earlier import Earlier
from capdet_d2.pipeline.held_out import hold_out
from capdet_d2.pipeline.knowledge import overruled_classes
from capdet_d2.pipeline.lessons import Prepared, first_photos
from capdet_d2.pipeline.map_stages import learn_maps
from capdet_d2.pipeline.photos import TrainingPhoto, TrainingPhotos, gather_photos
from capdet_d2.pipeline.pseudo_boxes import dict_fields, pseudo_box_stage
from capdet_d2.pipeline.segments import outline_real_boxes
from capdet_d2.pipeline.views import Pictures, tile_dicts, typical_side
from capdet_d2.pipeline.words import Labelled, boxed_labels, label_photos, report_gaps
from capdet_d2.progress import say
from capdet_d2.storage.corrections import Corrections
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.records import read_stored
from capdet_d2.storage.sequences import Keyed, Lazy, chained, spooled
from capdet_d2.storage.stages import Timings

Dict = dict[str, Any]
MOST_JUDGING = 200  # Photos with real boxes that also get pseudo boxes, to judge those.
MAPS_LAST_UNTIL = 0.25  # The share of new photos at which an update learns the maps again.


def open_store(cfg: CfgNode, photos: TrainingPhotos, timings: Timings) -> tuple[FeatureStore, TrainingPhotos]:
    """The filled feature store, and the photos without those that turned out to be damaged."""
    encoder = build_encoder(cfg)
    capacity = photos_that_fit(encoder, cfg.CAPDET.ENCODER.STORE_GB)
    paths = Lazy(lambda entry: entry.photo.path, photos.entries)
    store = FeatureStore("features", encoder, paths, photos.digests, capacity=capacity, timings=timings)
    unreadable = store.fill()
    return open_store(cfg, photos.without(unreadable), timings) if unreadable else (store, photos)


def prepare(
    cfg: CfgNode,
    photos: TrainingPhotos | None = None,
    *,
    corrections: Corrections | None = None,
    earlier: Earlier | None = None,
    for_rounds: bool = False,
) -> Prepared:
    """Labels and pseudo boxes for `DATASETS.TRAIN`. Build the model from the result's `cfg`.

    What an `earlier` training found is not looked for again. `for_rounds` leaves most photos to a first detector.
    """
    cfg, timings, earlier = with_capdet_settings(cfg), Timings(), earlier or Earlier()
    check_tiles(cfg.CAPDET.TRAIN.TILES)
    photos = photos or gather_photos(cfg)
    corrections, store = corrections or {}, None
    if not photos.listed_classes:
        drawn = [box.name for own in corrections.values() for box in own.boxes]
        photos = replace(photos, boxed_classes=list(dict.fromkeys(photos.boxed_classes + drawn)))
        store, photos = open_store(cfg, photos, timings)
        photos = replace(photos, listed_classes=classes_from_captions(cfg, photos, store, timings))
    classes, photos = photos.listed_classes, photos.corrected(corrections, earlier)
    report_gaps(photos, labelled := label_photos(cfg, photos, classes, timings))
    if store is None:
        store, photos = open_store(cfg, photos, timings)
    if len(photos.entries) < len(labelled.labels):
        labelled = label_photos(cfg, photos, classes, timings)
    held_out = _held_out(cfg.CAPDET.LABELS, photos, store, labelled, earlier)

    is_new = np.array([own not in earlier.held_out for own in photos.digests])
    if earlier.maps_file and earlier.classes == len(classes) and is_new.mean() < MAPS_LAST_UNTIL:
        maps_file, model = earlier.maps_file, MapModel.from_record(read_stored(earlier.maps_file))
    else:
        model, maps = learn_maps(cfg, photos, store, classes, labelled, np.flatnonzero(~held_out), timings)
        maps_file = maps.path
    cfg.CAPDET.CLASSES, cfg.MODEL.ROI_HEADS.NUM_CLASSES = list(classes), len(classes)
    cfg.CAPDET.MAPS.WEIGHTS, cfg.CAPDET.ENCODER.REVISION = str(maps_file), store.encoder.source.revision

    is_first, train = np.ones(len(store), bool), cfg.CAPDET.TRAIN
    if for_rounds:
        is_first = first_photos(photos.digests, labelled.labels == PRESENT, train.FIRST_PHOTOS, train.FIRST_PER_CLASS)
    prepared = Prepared(cfg, classes, photos, labelled, store, held_out, is_first, [], {}, timings)
    viewer = Viewer(cfg, model.to(store.encoder.device))
    prepared = _with_boxes(prepared, _pseudo_boxes(prepared, viewer, earlier, for_rounds), earlier, for_rounds)
    if not any(own["annotations"] for own, held in zip(prepared.dicts, held_out, strict=True) if not held):
        raise CapdetError("No pseudo box was found in any photo. Check that the photos show what their captions name.")
    _choose_patches(prepared)
    misleading = prepared.overruled | (confused_classes(labelled.labels == PRESENT) & boxed_labels(photos, labelled))
    cfg.CAPDET.HEAD.MAPLESS = sorted(misleading.union(cfg.CAPDET.HEAD.MAPLESS))
    room = max(photos_that_fit(store.encoder, cfg.CAPDET.ENCODER.STORE_GB) - len(store), 0)
    trains = np.flatnonzero(~held_out).tolist()
    tiled = ((prepared.dicts[index], photos.entries[index].boxes is not None) for index in trains)
    pictures = Pictures(store.encoder, room, timings)
    return replace(prepared, tiles=tile_dicts(cfg, pictures, tiled, len(classes), viewer, file_digest(maps_file)))


def _held_out(
    settings: CfgNode, photos: TrainingPhotos, store: FeatureStore, labelled: Labelled, earlier: Earlier
) -> np.ndarray:
    """A photo never changes sides, since the model has seen it, or its figures count on the opposite."""
    digests = photos.digests
    held = np.array([earlier.held_out.get(own, False) for own in digests])
    is_new = np.array([own not in earlier.held_out for own in digests])
    is_captioned = ~photos.has_given_boxes
    eligible = is_new & (is_captioned if is_captioned.any() else ~is_captioned)
    if not eligible.any():
        return held
    shares = settings.HELD_OUT * is_new.mean(), max(settings.MAX_HELD_OUT - int(held.sum()), 0)
    return held | hold_out(digests, labelled.labels == PRESENT, eligible, *shares, Copies.in_store(store).of)


def _pseudo_boxes(prepared: Prepared, viewer: Viewer, earlier: Earlier, for_rounds: bool) -> Mapping[int, Dict]:
    """By index, the boxes and labels of the photos that the maps have to label."""
    cfg, entries, labelled = prepared.cfg, prepared.photos.entries, prepared.labelled
    wanted = is_open = labelled.open_photos(prepared.photos)
    if for_rounds:
        is_known = prepared.photos.has_knowledge
        wanted = (prepared.is_first & is_open) | (is_known & (is_known.cumsum() <= MOST_JUDGING) & is_open.any())
    if earlier.classes:
        is_new = np.array([own not in earlier.pseudo and not for_rounds for own in prepared.photos.digests])
        unlearned = [label for label in range(len(prepared.classes)) if label not in earlier.learned]
        wanted = wanted & (is_new | (labelled.labels == PRESENT)[:, unlearned].any(1))
    indices = np.flatnonzero(wanted).tolist()
    inputs = cfg, prepared.photos, prepared.store, labelled, viewer, Path(cfg.CAPDET.MAPS.WEIGHTS)

    def fields(number: int, found: Any) -> Dict:
        photo = entries[indices[number]].photo
        return dict_fields(found, (photo.width, photo.height), cfg.CAPDET.BOXES.SURE_ABOVE, cfg.MODEL.MASK_ON)

    return Keyed(indices, pseudo_box_stage(*inputs, indices, prepared.timings).collect(fields))


def _with_boxes(prepared: Prepared, found: Mapping[int, Dict], earlier: Earlier, for_rounds: bool) -> Prepared:
    cfg, photos, labelled, classes = prepared.cfg, prepared.photos, prepared.labelled, len(prepared.classes)
    has_segmenter = cfg.MODEL.MASK_ON and cfg.CAPDET.BOXES.PROPOSALS == "segments" and not earlier.classes
    masks = outline_real_boxes(cfg, photos, prepared.store, prepared.timings) if has_segmenter else {}
    known = (labelled.knowledge(entry, cfg.MODEL.MASK_ON, masks.get(index)) for index, entry in photos.known())
    knowledge, tallies = Keyed(np.flatnonzero(photos.has_knowledge).tolist(), spooled(known)), []

    def as_dict(index: int, entry: TrainingPhoto) -> Dict:
        photo = entry.photo
        own = {"file_name": str(photo.path), "width": photo.width, "height": photo.height, "captions": photo.captions}
        own |= {"digest": entry.digest, "stored": index < prepared.store.entries.capacity}
        unseen = {"annotations": [], "pending": True, **label_fields(labelled.labels[index])}
        fields = earlier.carried_over(entry.digest, found.get(index, unseen))
        if (told := knowledge.get(index)) is not None:
            # Boxes that an earlier correction replaced are gone, and cannot be judged again.
            if not (prepared.held_out[index] or fields.get("pending") or entry.digest in earlier.told):
                tallies.append(told.tally(fields["annotations"], classes))
            fields = told.applied_to(fields)
        return own | fields

    dicts = spooled(starmap(as_dict, enumerate(photos.entries)))
    # Without a later round, nothing could replace the overruled boxes.
    overruled = overruled_classes(tallies, classes) if for_rounds else set()
    return replace(prepared, dicts=dicts, knowledge=knowledge, overruled=overruled)


def _choose_patches(prepared: Prepared) -> None:
    """If the objects are small, the views are enlarged, and so are the photos in prediction."""
    encoder, views = prepared.cfg.CAPDET.ENCODER, prepared.cfg.CAPDET.VIEWS
    cells = typical_side(chained(prepared.teaching())) * math.sqrt(encoder.PATCHES)
    if views.PER_PHOTO and not encoder.TEST_PATCHES and cells < views.SMALL_BELOW:
        encoder.TEST_PATCHES = round(encoder.PATCHES * views.ZOOM**2)
        say(f"The objects are small, so the detector will look at {encoder.TEST_PATCHES:,} patches a photo.")
