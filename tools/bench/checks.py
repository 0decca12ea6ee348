"""Figures about one part of a training: the mentions, the report's verdicts and the ONNX export."""

import random
from collections import defaultdict
from statistics import mean
from typing import Any

import numpy as np
import onnxruntime

from bench.truth import Truth
from capdet_d2 import Detector, text
from capdet_d2.evaluation.metrics import score_detections
from capdet_d2.export.onnx_model import export_onnx
from capdet_d2.outputs.training_boxes import read_training_boxes
from capdet_d2.readers import Photo, load_photo
from capdet_d2.report import verdicts
from capdet_d2.storage.run_folder import RunFolder

ONNX_PHOTOS = 100


def mention_quality(photos: list[Photo], truth: Truth) -> dict[str, Any]:
    """Precision and recall for each kind of mention, micro-averaged, with "person" apart."""
    ids, captions = truth.class_ids, [photo.captions for photo in photos]
    files = {image["id"]: image["file_name"] for image in truth.instances["images"]}
    boxed = {(files[box["image_id"]], box["category_id"]) for box in truth.instances["annotations"]}
    true = np.array([[(photo.file_name, key) in boxed for key in ids.values()] for photo in photos])
    usual, exact = (text.find_mentions(captions, dict.fromkeys(ids, ()), exact=on).strength for on in (False, True))
    kinds = {"exact": exact == text.NAMED, "named": usual == text.NAMED}
    for name, strength in (("implied", text.IMPLIED), ("hinted", text.HINTED)):
        kinds |= {f"{name} alone": usual == strength, f"{name} or above": usual >= strength}
    is_person = np.array(list(ids)) == "person"
    return {
        kind: {
            group: {"precision": float(true[found & own].mean()), "recall": float(found[true & own].mean())}
            for group, own in (("others", ~is_person), ("person", is_person))
        }
        for kind, found in kinds.items()
    }


def by_verdict(run: RunFolder, ap50_by_class: dict[str, float]) -> dict[str, Any]:
    """The mean AP50 of the classes with each verdict that the report gives without real boxes."""
    sizes, groups = verdicts.typical_sizes(read_training_boxes(run)), defaultdict(list)
    for label, entry in enumerate(run.info().classes):
        if entry.name in ap50_by_class:
            groups[verdicts.LEVELS[verdicts.judge(entry, sizes.get(label, 0)).level]].append(ap50_by_class[entry.name])
    return {level: {"ap50": mean(own), "lowest": min(own), "classes": len(own)} for level, own in groups.items()}


def onnx_beside_eager(run: RunFolder, val: Truth) -> dict[str, float]:
    """AP50 of both in float32, on photos at 0.5 to 2.3 times their size."""
    val, rng = val.first(ONNX_PHOTOS), random.Random(0)
    session = onnxruntime.InferenceSession(export_onnx(run, run.path.parent / "model.onnx", overwrite=True))
    detector = Detector.load(run.path, ["CAPDET.PRECISION", "float32"])
    ids = [val.class_ids[name] for name in detector.classes]
    found: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for image, path in zip(val.instances["images"], val.paths, strict=True):
        photo, scale = load_photo(path), rng.uniform(0.5, 2.3)
        pixels = np.array(photo.resize((round(photo.width * scale), round(photo.height * scale))))
        (own,) = detector.predict(pixels, threshold=0)
        eager = own.pred_boxes.tensor.numpy(), own.scores.numpy(), own.pred_classes.numpy()
        for name, (boxes, scores, labels) in {"eager": eager, "onnx": session.run(None, {"image": pixels})}.items():
            bboxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) / scale
            found[name] += [
                {"image_id": image["id"], "category_id": ids[label], "score": score, "bbox": bbox}
                for bbox, score, label in zip(bboxes.tolist(), scores.tolist(), labels, strict=True)
            ]
    return {f"{name}_ap50": score_detections(val.instances, own).ap50 for name, own in found.items()}
