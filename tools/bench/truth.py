"""A run's detections, pseudo boxes and labels against a dataset's human boxes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from peers import Peer

from capdet_d2 import Detector, PseudoGTMapper
from capdet_d2.evaluation.metrics import Record, Scores, pseudo_box_quality, score_detections
from capdet_d2.outputs.tables import coco_boxes
from capdet_d2.readers import read_json
from capdet_d2.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Truth:
    """Photos in `images` and their boxes in COCO's format. `aliases` map a detector's names to the dataset's."""

    images: Path
    instances: Record
    aliases: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Path, split: str) -> "Truth":
        return cls(dataset / split, read_json(dataset / f"instances_{split}.json"))

    @property
    def paths(self) -> list[Path]:
        return [self.images / image["file_name"] for image in self.instances["images"]]

    @property
    def class_ids(self) -> dict[str, int]:
        ids = {category["name"]: category["id"] for category in self.instances["categories"]}
        return {alias: ids[name] for alias, name in self.aliases.items()} or ids

    def photos(self, keep: Callable[[Record], bool]) -> "Truth":
        images = [image for image in self.instances["images"] if keep(image)]
        ids = {image["id"] for image in images}
        boxes = [box for box in self.instances["annotations"] if box["image_id"] in ids]
        return replace(self, instances=self.instances | {"images": images, "annotations": boxes})

    def first(self, count: int) -> "Truth":
        ids = {image["id"] for image in self.instances["images"][:count]}
        return self.photos(lambda image: image["id"] in ids)

    def showing(self, name: str) -> "Truth":
        """The photos that show this class, with its boxes only."""
        boxes = [box for box in self.instances["annotations"] if box["category_id"] == self.class_ids[name]]
        ids = {box["image_id"] for box in boxes}
        return replace(self, instances=self.instances | {"annotations": boxes}).photos(lambda image: image["id"] in ids)

    def score_run(self, run: RunFolder, names: Sequence[str] | None = None, changes: Sequence[Any] = ()) -> Scores:
        """The run's classes are read from the feature store, so that many runs share one encoding."""
        detector = Detector.load(run.path, changes)
        found = detector.stream(self.paths, names, threshold=0) if names else self._from_store(detector)
        ids = [self.class_ids.get(name) for name in names or detector.classes]
        detections = [
            box | {"image_id": image["id"], "category_id": ids[label]}
            for image, instances in zip(self.instances["images"], found, strict=True)
            for label, box in coco_boxes(instances)
            if ids[label] is not None
        ]
        return score_detections(self.instances, detections)

    def score_peer(self, peer: Peer) -> Scores:
        names, ids = zip(*self.class_ids.items(), strict=True)
        detections = [
            {"image_id": image["id"], "category_id": ids[label], "score": score, "bbox": bbox}
            for image, found in zip(self.instances["images"], peer.detect(self.paths, names), strict=True)
            for label, score, bbox in found
        ]
        return score_detections(self.instances, detections)

    def score_training(self, run: RunFolder) -> dict[str, float]:
        """The quality of the run's pseudo boxes and labels. "person" is counted apart, since it is in most photos."""
        own = read_json(run.pseudo_boxes_file)
        by_name = {image["file_name"]: image["id"] for image in self.instances["images"]}
        photo_ids = {image["id"]: by_name[image["file_name"]] for image in own["images"]}
        class_ids = {category["id"]: self.class_ids[category["name"]] for category in own["categories"]}
        boxes = [
            {"score": 1} | box | {"image_id": photo_ids[box["image_id"]], "category_id": class_ids[box["category_id"]]}
            for box in own["annotations"]
        ]
        used = set(photo_ids.values())
        truth = self.photos(lambda image: image["id"] in used).instances
        true = {(box["image_id"], box["category_id"]) for box in truth["annotations"]}
        given = {(photo_ids[image["id"]], class_ids[label]) for image in own["images"] for label in image["labels"]}
        people = {pair for pair in true | given if pair[1] == self.class_ids.get("person")}
        return vars(pseudo_box_quality(truth, boxes)) | {
            "label_precision": _percent_in(given - people, true),
            "label_recall": _percent_in(true - people, given),
            "person_recall": _percent_in(true & people, given),
        }

    @torch.no_grad()
    def _from_store(self, detector: Detector) -> Iterator[Any]:
        mapper = PseudoGTMapper(detector.cfg, is_train=False)
        for image, path in zip(self.instances["images"], self.paths, strict=True):
            yield detector.model([mapper(image | {"file_name": str(path), "stored": True})])[0]["instances"].to("cpu")


def _percent_in(pairs: set[tuple[int, int]], others: set[tuple[int, int]]) -> float:
    return 100 * len(pairs & others) / max(len(pairs), 1)
