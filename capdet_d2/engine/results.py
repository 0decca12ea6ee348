"""Measures a trained detector on the held-out photos, and writes the run folder."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm

from capdet_d2.config_files import dump_config
from capdet_d2.data.coco_format import CocoBox, coco_file
from capdet_d2.encoders.store import PhotoSource
from capdet_d2.engine.agreement import measure_agreement, mirrored_sample
from capdet_d2.engine.thresholds import LOWEST, measure_classes
from capdet_d2.engine.trainer import Trainer
from capdet_d2.inference.detector import Detector
from capdet_d2.labels import PRESENT
from capdet_d2.modeling import FactorizedDenseHeads
from capdet_d2.pipeline.annotations import is_alternative
from capdet_d2.pipeline.confusions import confused_classes
from capdet_d2.pipeline.prepare import Prepared
from capdet_d2.progress import progress_bar
from capdet_d2.storage.files import write_json, write_text
from capdet_d2.storage.records import read_stored, write_record
from capdet_d2.storage.run_folder import ClassInfo, RunFolder, RunInfo
from capdet_d2.storage.stages import gather_shares, own_share

TYPICAL_SCORE = 0.8  # Of a photo's best box for a class.


def write_results(run: RunFolder, key: str, trainer: Trainer, prepared: Prepared) -> None:
    weights = trainer.checkpointer.model.state_dict()
    with prepared.timings.measure("thresholds"):
        classes = _describe_classes(prepared)
        classes = _measured(Detector(trainer.cfg, RunInfo(key, classes=classes), weights), prepared)
    if comm.is_main_process():
        write_record(run.maps_file, read_stored(Path(trainer.cfg.CAPDET.MAPS.WEIGHTS)))
        write_record(run.model_file, weights)
        write_json(run.pseudo_boxes_file, _pseudo_boxes(prepared))
        write_text(run.config_file, dump_config(_without_paths(trainer.cfg)))
        info = RunInfo(
            key,
            finished=True,
            classes=classes,
            photos=len(prepared.dicts),
            held_out=int(prepared.held_out.sum()),
            skipped=[[item.file_name, item.reason] for item in prepared.photos.skipped],
            seconds={name: round(seconds, 2) for name, seconds in prepared.timings.items()},
        )
        run.write_info(info)
    comm.synchronize()


def _measured(detector: Detector, prepared: Prepared) -> list[ClassInfo]:
    held_out = [prepared.dicts[index] for index in np.flatnonzero(prepared.held_out)]
    found = _detect("thresholds", detector, [Path(photo["file_name"]) for photo in held_out])
    measured = measure_classes(found, held_out, prepared.labelled.labels[prepared.held_out])
    classes = [replace(entry, **own._asdict()) for entry, own in zip(detector.info.classes, measured, strict=True)]
    # Other heads' scores mean other things, and one that repeats the maps' boxes would always agree with them.
    if not isinstance(getattr(detector.model, "roi_heads", None), FactorizedDenseHeads):
        return classes
    mirrored = mirrored_sample(prepared.dicts, len(classes))
    found, thresholds = _detect("verdicts", detector, mirrored), [entry.threshold for entry in classes]
    agreed = measure_agreement(found, [collage.fields() for collage in mirrored], thresholds)
    return [replace(entry, **own._asdict()) for entry, own in zip(classes, agreed, strict=True)]


def _detect(title: str, detector: Detector, sources: Sequence[PhotoSource]) -> list[Instances]:
    share, found = own_share(sources), []
    photos = (source if isinstance(source, Path) else source() for source in share)
    with progress_bar(title, len(share)) as bar:
        for instances in detector.stream(photos, threshold=LOWEST, masks=False):
            found.append(instances)
            bar.update()
    return gather_shares(found)


def _without_paths(cfg: CfgNode) -> CfgNode:
    """A shared model needs its config, which should not tell where its owner keeps files.

    The encoder's folder, if it is one, has to stay. Of the files that only training reads, the names do.
    """
    cfg = cfg.clone()
    cfg.OUTPUT_DIR = cfg.MODEL.WEIGHTS = cfg.CAPDET.MAPS.WEIGHTS = ""
    cfg.CAPDET.DATASETS = []
    boxes, triplet = cfg.CAPDET.BOXES, cfg.CAPDET.TRIPLET
    for node, key in ((boxes, "PROPOSAL_FILE"), (boxes.SEGMENTER, "NAME"), (triplet, "WORD_VECTORS")):
        if Path(node[key]).is_absolute():
            node[key] = Path(node[key]).name
    return cfg


def _describe_classes(prepared: Prepared) -> list[ClassInfo]:
    boxed = [box["category_id"] for entry in prepared.dicts for box in entry["annotations"] if not box["iscrowd"]]
    boxes = np.bincount(boxed, minlength=len(prepared.classes)).tolist()
    mentions = prepared.labelled.mentions
    counts = mentions.counts()
    confused = confused_classes(prepared.labelled.labels == PRESENT) - set(prepared.labelled.boxed_ids.values())
    return [
        ClassInfo(name, list(synonyms), mentions.words[name], counts[name], boxes[label], confused=label in confused)
        for label, (name, synonyms) in enumerate(prepared.classes.items())
    ]


def _pseudo_boxes(prepared: Prepared) -> dict[str, object]:
    """A COCO file whose images also have their path, captions and labels. Only pseudo boxes have a score."""
    images, boxes, powers = [], [], _score_powers(prepared.dicts)
    for entry, own, is_held_out in zip(prepared.photos.entries, prepared.dicts, prepared.held_out, strict=True):
        photo = entry.photo
        images.append(
            {"file_name": photo.file_name, "width": photo.width, "height": photo.height, "digest": entry.digest}
            | {"path": str(photo.path), "source_id": photo.image_id, "captions": photo.captions}
            | {"labels": [label + 1 for label in own["present"]], "held_out": bool(is_held_out)}
        )
        boxes.append([_coco_box(box, powers) for box in own["annotations"] if not is_alternative(box)])
    return coco_file(images, boxes, dict(enumerate(prepared.classes, 1)))


def _score_powers(photos: Sequence[dict]) -> dict[int, float]:
    """By class, the power that puts weighed pseudo boxes on the detector's scale, so that its thresholds fit them."""
    best = defaultdict(list)
    for box in (box for photo in photos for box in photo["annotations"] if box.get("weight") == 1 and box["score"] > 0):
        best[box["category_id"]].append(box["score"])
    return {label: math.log(TYPICAL_SCORE) / math.log(min(median(own), TYPICAL_SCORE)) for label, own in best.items()}


def _coco_box(box: dict, powers: dict[int, float]) -> CocoBox:
    segmentation = box.get("segmentation") if box.get("outlined", True) else None
    score = box.get("score")
    if score is not None:
        score = round(score ** powers.get(box["category_id"], 1) if score > 0 else score, 4)
    bbox = [round(side, 2) for side in box["bbox"]]
    return CocoBox(box["category_id"] + 1, bbox, bool(box["iscrowd"]), score, segmentation)
