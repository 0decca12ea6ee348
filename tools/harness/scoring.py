"""A run's detections, pseudo boxes and labels, and a peer's detections, against the boxes that people drew."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from capdet_d2 import Detector
from capdet_d2.evaluation.metrics import Record
from capdet_d2.evaluation.scoring import Evaluation, evaluate
from capdet_d2.readers import read_json
from capdet_d2.storage.files import write_json
from capdet_d2.storage.run_folder import RunFolder

from harness.box_metrics import percent, pseudo_box_quality
from harness.datasets import Truth
from harness.peers import Peer


def evaluate_run(run: RunFolder, truth: Truth, names: Sequence[str] | None = None) -> tuple[Evaluation, list[Record]]:
    """The scores and the COCO results, as `capdet evaluate` gives them."""
    with tempfile.TemporaryDirectory() as scratch:
        write_json(instances := Path(scratch) / "instances.json", truth.instances)
        return evaluate(Detector.load(run.path), truth.images, instances, classes=names)


def headline(evaluation: Evaluation) -> dict[str, float | None]:
    """F1, precision and recall are over the boxes that `capdet predict` shows by default."""
    scores = {name: getattr(evaluation.scores, name) for name in ("ap50", "ap", "ap50_common")}
    return scores | {name: evaluation.shown[name] for name in ("f1", "precision", "recall")}


def peer_results(peer: Peer, truth: Truth) -> list[Record]:
    names, ids = zip(*truth.class_ids.items(), strict=True)
    return [
        {"image_id": image["id"], "category_id": ids[label], "score": score, "bbox": bbox}
        for image, found in zip(truth.instances["images"], peer.detect(truth.paths, names), strict=True)
        for label, score, bbox in found
    ]


def training_quality(run: RunFolder, truth: Truth) -> dict[str, float]:
    """The quality of the run's pseudo boxes and labels. "person" is counted apart, since it is in most photos."""
    own = read_json(run.pseudo_boxes_file)
    by_name = {image["file_name"]: image["id"] for image in truth.instances["images"]}
    photo_ids = {image["id"]: by_name[image["file_name"]] for image in own["images"]}
    class_ids = {category["id"]: truth.class_ids[category["name"]] for category in own["categories"]}
    boxes = [
        {"score": 1} | box | {"image_id": photo_ids[box["image_id"]], "category_id": class_ids[box["category_id"]]}
        for box in own["annotations"]
    ]
    used = set(photo_ids.values())
    instances = truth.photos(lambda image: image["id"] in used).instances
    true = {(box["image_id"], box["category_id"]) for box in instances["annotations"]}
    given = {(photo_ids[image["id"]], class_ids[label]) for image in own["images"] for label in image["labels"]}
    people = {pair for pair in true | given if pair[1] == truth.class_ids.get("person")}
    figures = asdict(pseudo_box_quality(instances, boxes))
    figures["label_precision"] = _percent_in(given - people, true)
    figures["label_recall"] = _percent_in(true - people, given)
    return figures | ({"person_recall": _percent_in(true & people, given)} if people else {})


def _percent_in(pairs: set[tuple[int, int]], others: set[tuple[int, int]]) -> float:
    return percent(len(pairs & others), len(pairs))
