"""Measures a trained detector on the held-out photos, and writes the run folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from capdet_d2.config_files import dump_config
from capdet_d2.engine.mapper import PseudoGTMapper
from capdet_d2.engine.thresholds import choose_thresholds
from capdet_d2.engine.trainer import Trainer
from capdet_d2.pipeline.prepare import Prepared
from capdet_d2.progress import progress_bar
from capdet_d2.storage.files import write_json, write_text
from capdet_d2.storage.records import read_stored, write_record
from capdet_d2.storage.run_folder import ClassInfo, RunFolder, RunInfo
from capdet_d2.storage.stages import gather_shares, own_share
from capdet_d2.threads import prefetched


def write_results(run: RunFolder, key: str, trainer: Trainer, prepared: Prepared) -> None:
    model = trainer.checkpointer.model.eval()
    with prepared.timings.measure("thresholds"):
        classes = _describe_classes(prepared, _held_out_scores(trainer.cfg, model, prepared))
    if comm.is_main_process():
        cfg = trainer.cfg.clone()
        write_record(run.maps_file, read_stored(Path(cfg.CAPDET.MAPS.WEIGHTS)))
        write_record(run.model_file, model.state_dict())
        write_json(run.pseudo_boxes_file, _as_coco(prepared))
        cfg.OUTPUT_DIR = cfg.MODEL.WEIGHTS = cfg.CAPDET.MAPS.WEIGHTS = ""
        write_text(run.config_file, dump_config(cfg))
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


@torch.no_grad()
def _held_out_scores(cfg: CfgNode, model: nn.Module, prepared: Prepared) -> np.ndarray:
    """[held-out photos, classes]: the best score of each class."""
    share = own_share([prepared.dicts[index] for index in np.flatnonzero(prepared.held_out)])
    rows = []
    with progress_bar("thresholds", len(share)) as bar:
        for inputs in prefetched(PseudoGTMapper(cfg, is_train=False), share):
            found = model([inputs])[0]["instances"].to("cpu")
            best = torch.zeros(len(prepared.classes)).scatter_reduce(0, found.pred_classes, found.scores, "amax")
            rows.append(best.numpy())
            bar.update()
    return np.array(gather_shares(rows)).reshape(-1, len(prepared.classes))


def _describe_classes(prepared: Prepared, scores: np.ndarray) -> list[ClassInfo]:
    measured = choose_thresholds(scores, prepared.labelled.labels[prepared.held_out])
    boxed = [box["category_id"] for entry in prepared.dicts for box in entry["annotations"]]
    boxes = np.bincount(boxed, minlength=len(prepared.classes)).tolist()
    mentions = prepared.labelled.mentions
    counts = mentions.counts()
    return [
        ClassInfo(name, list(synonyms), mentions.words[name], counts[name], count, *own)
        for (name, synonyms), count, own in zip(prepared.classes.items(), boxes, measured, strict=True)
    ]


def _as_coco(prepared: Prepared) -> dict[str, Any]:
    """A COCO file whose images also have their path, captions and labels. Only pseudo boxes have a score."""
    images = []
    annotations: list[dict[str, Any]] = []
    for number, (entry, own) in enumerate(zip(prepared.photos.entries, prepared.dicts, strict=True), 1):
        photo = entry.photo
        images.append(
            {"id": number, "file_name": photo.file_name, "width": photo.width, "height": photo.height}
            | {"path": str(photo.path), "source_id": photo.image_id, "captions": photo.captions}
            | {"labels": [label + 1 for label in own["present"]], "held_out": bool(prepared.held_out[number - 1])}
        )
        for box in own["annotations"]:
            bbox = [round(side, 2) for side in box["bbox"]]
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": box["category_id"] + 1, "bbox": bbox}
                | {"area": round(bbox[2] * bbox[3], 2), "iscrowd": box.get("iscrowd", 0)}
                | ({"score": round(box["score"], 4)} if "score" in box else {})
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(prepared.classes, 1)]
    return {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}
