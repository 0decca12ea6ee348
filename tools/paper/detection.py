"""Tables 1, 2 and 4: a trained detector on a dataset's validation photos."""

from dataclasses import asdict
from typing import Any

import torch
from torchvision.ops import box_convert

from capdet_d2 import Detector, PseudoGTMapper
from capdet_d2.evaluation.metrics import score_detections, voc07_ap50
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.text import match_names
from paper.experiment import Experiment, remembered


def detection_scores(experiment: Experiment, dataset: str, run: RunFolder) -> dict[str, Any]:
    """The fields of `metrics.Scores`, and "voc07": the 11-point AP by class."""
    truth = experiment.truth(dataset)

    def compute() -> dict[str, Any]:
        found = _detect(Detector.load(run.path), truth)
        return asdict(score_detections(truth, found)) | {"voc07": voc07_ap50(truth, found)}

    return remembered("detection scores", run.model_file, truth, run.config_file.read_text(), compute)


@torch.no_grad()
def _detect(detector: Detector, truth: dict[str, Any]) -> list[dict[str, Any]]:
    """From the feature store, since every detector sees the same photos."""
    ids = {category["name"]: category["id"] for category in truth["categories"]}
    matched = match_names(detector.classes, list(ids))
    mapper, results = PseudoGTMapper(detector.cfg, is_train=False), []
    for image in truth["images"]:
        inputs = mapper(image | {"file_name": str(image["path"]), "stored": True})
        found = detector.model([inputs])[0]["instances"]
        boxes = box_convert(found.pred_boxes.tensor, "xyxy", "xywh")
        for box, score, label in zip(boxes.tolist(), found.scores.tolist(), found.pred_classes.tolist(), strict=True):
            if name := matched.get(detector.classes[label]):
                results.append({"image_id": image["id"], "category_id": ids[name], "bbox": box, "score": score})
    return results
