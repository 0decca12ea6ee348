"""Figures about one part of a training: the mentions, the report's verdicts, false alarms and the ONNX export."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import onnxruntime

from capdet_d2 import Detector, text
from capdet_d2.evaluation.metrics import score_detections
from capdet_d2.export.onnx_model import export_onnx
from capdet_d2.readers import Photo, load_photo
from capdet_d2.report import verdicts
from capdet_d2.storage.run_folder import RunFolder

from harness.box_metrics import percent
from harness.datasets import Dataset, Truth

ONNX_PHOTOS, FOREIGN_PHOTOS = 100, 300


def mention_quality(photos: list[Photo], truth: Truth) -> dict[str, Any]:
    """Precision and recall in percent for each kind of mention, micro-averaged, with "person" apart."""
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
            group: {"precision": _percent_true(true[found & own]), "recall": _percent_true(found[true & own])}
            for group, own in (("others", ~is_person), ("person", is_person))
            if own.any()
        }
        for kind, found in kinds.items()
    }


def _percent_true(flags: np.ndarray) -> float:
    return percent(flags.sum(), len(flags))


def class_verdicts(run: RunFolder) -> dict[str, str]:
    """What the report says of each class without real boxes."""
    return {entry.name: verdicts.LEVELS[verdicts.judge(entry).level] for entry in run.info().classes}


def foreign_photos(run: RunFolder, datasets: Sequence[Dataset]) -> dict[str, float]:
    """How many photos of other things get a box by default. The `datasets` take turns to give a validation photo."""
    shuffled = [random.Random(0).sample(paths, len(paths)) for paths in (own.truth().paths for own in datasets)]
    paths = list(filter(None, chain.from_iterable(zip_longest(*shuffled))))[:FOREIGN_PHOTOS]
    is_boxed = np.array([len(found) > 0 for found in Detector.load(run.path).stream(paths)])
    return {"photos": len(paths), "percent_with_a_box": _percent_true(is_boxed)}


def onnx_beside_eager(run: RunFolder, val: Truth) -> dict[str, float]:
    """AP50 of both in float32, on photos at 0.5 to 2.3 times their size."""
    val, rng = val.first(ONNX_PHOTOS), random.Random(0)
    exported = export_onnx(run, run.path.with_name(f"{run.path.name}.onnx"), overwrite=True)
    session = onnxruntime.InferenceSession(exported)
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
