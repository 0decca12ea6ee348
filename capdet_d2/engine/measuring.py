"""Measures each class of a trained detector, on the held-out photos and in a mirror."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm
from torch import Tensor, nn

from capdet_d2.encoders.store import FeatureStore, PhotoSource, photos_that_fit
from capdet_d2.engine.agreement import class_sample, measure_agreement, mirrored_sample
from capdet_d2.engine.thresholds import LOWEST, measure_classes
from capdet_d2.inference.detector import Detector
from capdet_d2.inference.inputs import reads_features
from capdet_d2.inference.result import as_instances
from capdet_d2.labels import PRESENT
from capdet_d2.modeling import FactorizedDenseHeads
from capdet_d2.modeling.dense.familiarity import Familiarity
from capdet_d2.modeling.pooler import core_weights
from capdet_d2.pipeline.annotations import corners
from capdet_d2.pipeline.confusions import confused_classes
from capdet_d2.pipeline.lessons import Prepared
from capdet_d2.progress import progress_bar
from capdet_d2.storage.run_folder import ClassInfo, RunInfo
from capdet_d2.storage.sequences import Lazy, chained, picked
from capdet_d2.storage.stages import gather_shares, own_share

Dict = dict[str, Any]
FAMILIAR_PHOTOS = 30  # For each class.


def describe_classes(prepared: Prepared) -> list[ClassInfo]:
    """All that needs no detector."""
    boxes = Counter(
        (box["category_id"], "score" in box)
        for own in prepared.dicts
        for box in own["annotations"]
        if not box["iscrowd"]
    )
    mentions = prepared.labelled.mentions
    counts, confused = mentions.counts(), confused_classes(prepared.labelled.labels == PRESENT)
    described = []
    for label, (name, synonyms) in enumerate(prepared.classes.items()):
        real, pseudo = boxes[label, False], boxes[label, True]
        own = ClassInfo(name, list(synonyms), mentions.words[name], counts[name], real + pseudo)
        described.append(replace(own, real_boxes=real, confused=label in confused and not real))
    return described


def calibrate(cfg: CfgNode, model: nn.Module, prepared: Prepared, in_mirror: bool = True) -> list[ClassInfo]:
    """Shows the model what each class usually looks like, and then measures it."""
    with prepared.timings.measure("thresholds"):
        info = RunInfo("", classes=describe_classes(prepared))
        for part in model.modules():
            if isinstance(part, Familiarity):
                part.fit(_usual_looks(Detector(cfg, info, model.state_dict()), prepared, part.directions.shape[1]))
        detector = Detector(cfg, info, model.state_dict())
        held_out = list(picked(prepared.dicts, np.flatnonzero(prepared.held_out)))
        found = _detect_stored(detector, prepared, held_out)
        measured = measure_classes(found, held_out, prepared.labelled.labels[prepared.held_out])
        classes = [replace(own, **added._asdict()) for own, added in zip(detector.info.classes, measured, strict=True)]
        # Other heads' scores mean other things, and one that repeats the maps' boxes would always agree with them.
        if not in_mirror or not isinstance(getattr(detector.model, "roi_heads", None), FactorizedDenseHeads):
            return classes
        # So would a detector with the boxes of an early one.
        mirrored = mirrored_sample(chained((prepared.first_round or prepared).teaching()), len(classes))
        found, thresholds = _detect("verdicts", detector, mirrored), [entry.threshold for entry in classes]
        agreed = measure_agreement(found, [collage.fields() for collage in mirrored], thresholds)
        return [replace(entry, **own._asdict()) for entry, own in zip(classes, agreed, strict=True)]


def _usual_looks(detector: Detector, prepared: Prepared, width: int) -> list[Tensor]:
    """For each class, the first `width` features under some of its boxes."""
    photos = class_sample(chained(prepared.teaching()), len(prepared.classes), FAMILIAR_PHOTOS)
    store = prediction_store(detector, prepared, photos)
    pooled, labels = [torch.zeros(0, width)], []
    for number in own_share(range(len(photos))):
        photo, grid = photos[number], store.grid(number)[..., :width]
        boxes = [box for box in photo["annotations"] if not box["iscrowd"]]
        cells = corners(boxes) * torch.tensor([grid.shape[1] / photo["width"], grid.shape[0] / photo["height"]] * 2)
        pooled.append((core_weights(cells.to(grid.device), *grid.shape[:2]) @ grid.flatten(0, 1)).cpu())
        labels += [box["category_id"] for box in boxes]
    looks, owners = (torch.cat(comm.all_gather(own)) for own in (torch.cat(pooled), torch.tensor(labels)))
    return [looks[owners == label] for label in range(len(prepared.classes))]


def prediction_store(detector: Detector, prepared: Prepared, photos: Sequence[Dict]) -> FeatureStore:
    """The features of `photos`, which are dataset dicts, as the detector's own encoder gives them."""
    encoder = detector.encoder
    capacity = photos_that_fit(encoder, detector.cfg.CAPDET.ENCODER.STORE_GB)
    paths, digests = Lazy(lambda photo: Path(photo["file_name"]), photos), [photo["digest"] for photo in photos]
    store = FeatureStore("features", encoder, paths, digests, capacity=capacity, timings=prepared.timings)
    store.entries.fill()
    return store


def _detect_stored(detector: Detector, prepared: Prepared, photos: Sequence[Dict]) -> list[Instances]:
    if not reads_features(detector.cfg):
        return _detect("thresholds", detector, [Path(photo["file_name"]) for photo in photos])
    store, share = prediction_store(detector, prepared, photos), own_share(range(len(photos)))
    sizes = [(photos[number]["width"], photos[number]["height"]) for number in share]
    return gather_shares(list(map(as_instances, detector.detect_stored(map(store.grid, share), sizes, LOWEST))))


def _detect(title: str, detector: Detector, sources: Sequence[PhotoSource]) -> list[Instances]:
    share, found = own_share(sources), []
    photos = (source if isinstance(source, Path) else source() for source in share)
    with progress_bar(title, len(share)) as bar:
        for finding in detector.examine(photos, threshold=LOWEST, masks=False):
            if isinstance(finding, Exception):
                raise finding
            found.append(as_instances(finding.objects))
            bar.update()
    return gather_shares(found)
