"""The rounds before the last. Each trains a detector on what is known so far, which then relabels the photos.

A segment is chosen by one photo, and a real box is in one photo. A detector has seen them all, so it carries each
class's extent to the photos that have a caption alone.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn

from capdet_d2.config import has_dense_head
from capdet_d2.encoders.store import sorted_batches
from capdet_d2.engine.keys import settings_digest
from capdet_d2.engine.measuring import describe_classes, prediction_store
from capdet_d2.inference.detector import Detector
from capdet_d2.inference.objects import Objects
from capdet_d2.pipeline.knowledge import Knowledge, is_misled
from capdet_d2.pipeline.lessons import Dicts, Prepared
from capdet_d2.pipeline.relabelling import FLOOR, relabelled
from capdet_d2.storage.files import digest, file_digest
from capdet_d2.storage.records import Record, read_stored, record_digest
from capdet_d2.storage.run_folder import RunInfo
from capdet_d2.storage.sequences import chained, picked
from capdet_d2.storage.stages import PhotoStage, Stage

MOST_STEPS = 2000
Train = Callable[[CfgNode, Prepared], Record]  # It gives the model's weights.


def has_rounds(cfg: CfgNode) -> bool:
    return has_dense_head(cfg) and cfg.CAPDET.TRAIN.ROUNDS > 1


def after_early_rounds(prepared: Prepared, train: Train) -> Prepared:
    """With the last early detector's pseudo boxes, and its weights to start from."""
    for _ in range(prepared.cfg.CAPDET.TRAIN.ROUNDS - 1 if has_rounds(prepared.cfg) else 0):
        is_open = prepared.labelled.open_photos(prepared.photos)
        if not prepared.knowledge:  # A detector's boxes teach no better than the segments that it learned from.
            is_open = is_open & np.array([own.get("pending", False) for own in prepared.dicts])
        if not is_open.any():
            break
        early, cfg = _early_detector(prepared, train), prepared.cfg.clone()
        cfg.MODEL.WEIGHTS = str(early.path)
        prepared = _relabelled(replace(prepared, cfg=cfg, first_round=prepared.first_round or prepared), is_open)
    return prepared


def with_own_boxes(prepared: Prepared, cfg: CfgNode, model: nn.Module) -> Prepared:
    """The last detector's boxes in place of the segments'. They are the better ones to review or export."""
    if not has_rounds(cfg):
        return prepared
    is_segmented = np.array([any(box.get("weight") == 1 for box in own["annotations"]) for own in prepared.dicts])
    return _relabelled(replace(prepared, cfg=cfg), is_segmented, model.state_dict()) if is_segmented.any() else prepared


def _early_detector(prepared: Prepared, train: Train) -> Stage:
    cfg, dicts = prepared.cfg.clone(), prepared.lessons()
    steps = prepared.steps(cfg.SOLVER.IMS_PER_BATCH)
    cfg.SOLVER.MAX_ITER = min(max(round(cfg.CAPDET.TRAIN.EARLY_SHARE * steps), 1), MOST_STEPS)

    def compute() -> Record:
        seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + comm.get_rank())
        with tempfile.TemporaryDirectory() as cfg.OUTPUT_DIR:
            return train(cfg, prepared)

    files = [
        file_digest(Path(name)) if Path(name).is_file() else name
        for name in (cfg.MODEL.WEIGHTS, cfg.CAPDET.MAPS.WEIGHTS)
    ]
    lessons = [digest(own["digest"], own["annotations"], own["doubtful"]) for own in dicts]
    stage = Stage("early detector", 1, settings_digest(cfg), files, lessons, timings=prepared.timings)
    stage.once(compute, shared=True)
    return stage


def _relabelled(prepared: Prepared, is_chosen: np.ndarray, weights: Record | None = None) -> Prepared:
    """By the detector with `weights`, or else with those that the config names."""
    cfg, indices = prepared.cfg, np.flatnonzero(is_chosen)
    weights, photos = weights or read_stored(Path(cfg.MODEL.WEIGHTS)), picked(prepared.dicts, indices)
    detector = Detector(cfg, RunInfo("", classes=describe_classes(prepared)), weights)
    key = digest(settings_digest(cfg), file_digest(Path(cfg.CAPDET.MAPS.WEIGHTS)), record_digest(weights))
    found = _detections(detector, prepared, photos, key)

    def fields(number: int, record: Record) -> dict[str, Any]:
        photo, knowledge = photos[number], prepared.knowledge.get(indices[number], Knowledge())
        earlier = [
            box
            for box in photo["annotations"]
            if "score" in box and not box["iscrowd"] and not is_misled(box, prepared.overruled)
        ]
        return photo | knowledge.applied_to(relabelled(record, photo, earlier, knowledge))

    places = np.arange(len(prepared.dicts))
    places[indices] = len(places) + np.arange(len(indices))
    dicts = picked(chained([prepared.dicts, found.collect(fields)]), places)
    return replace(prepared, dicts=dicts, overruled=set())


def _detections(detector: Detector, prepared: Prepared, photos: Dicts, key: str) -> PhotoStage:
    """Among the classes that each photo may hold."""
    store = prediction_store(detector, prepared, photos)

    def detect(numbers: list[int]) -> list[Record]:
        batch = list(picked(photos, numbers))
        allowed = torch.zeros(len(batch), len(prepared.classes), dtype=torch.bool)
        for row, photo in zip(allowed, batch, strict=True):
            row[photo["present"] + photo["doubtful"]] = True
        sizes = [(photo["width"], photo["height"]) for photo in batch]
        found = detector.detect_stored(map(store.grid, numbers), sizes, FLOOR, detector.cfg.MODEL.MASK_ON, allowed)
        return list(map(_as_record, found))

    keys = [digest(photo["digest"], photo["present"], photo["doubtful"]) for photo in photos]
    stage = Stage("relabelling", 1, key, store.key, FLOOR, timings=prepared.timings)
    batches = sorted_batches(store.encoder.device, store.encoder.patches)
    return PhotoStage(stage, keys, lambda number: number, detect, **batches)


def _as_record(objects: Objects) -> Record:
    own = {"boxes": objects.boxes, "scores": objects.scores, "classes": objects.labels}
    if objects.box_masks is not None:
        own["masks"] = (255 * objects.box_masks).astype(np.uint8)
    return {name: torch.from_numpy(value) for name, value in own.items()}
