"""Scores a detector against boxes that people drew."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from capdet_d2.data.coco_format import as_coco
from capdet_d2.errors import CapdetError
from capdet_d2.evaluation.class_map import pair_classes
from capdet_d2.evaluation.matching import at_thresholds
from capdet_d2.evaluation.metrics import Record, Scores, score_detections
from capdet_d2.evaluation.seen_photos import trained_on
from capdet_d2.inference.detector import Detector
from capdet_d2.messages import describe_skipped, examples
from capdet_d2.outputs.tables import coco_boxes
from capdet_d2.progress import progress_bar, say
from capdet_d2.readers import BoxedCollection, Skipped, UnreadablePhoto, read_boxes
from capdet_d2.storage.files import file_digest, write_json
from capdet_d2.storage.run_folder import FORMAT, RunFolder

EVALUATION = "evaluation.json"


@dataclass(frozen=True)
class Evaluation:
    """`scores` are by the dataset's names, and a class that the detector lacks counts as 0 in their means."""

    source: str
    photos: int
    tiles: int
    scores: Scores
    ap50_matched: float  # The mean over only the classes that both have.
    boxes: dict[str, int]  # The true ones, by the dataset's name.
    matched: dict[str, str]  # The detector's name -> the dataset's.
    only_in_detector: list[str]
    only_in_dataset: list[str]
    skipped: list[list[str]]  # File name and reason.
    # For the boxes that `predict` shows by default. Evaluations of format 1 lack them.
    shown: dict[str, float | None] = field(default_factory=dict)
    shown_by_class: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        content = asdict(self)
        return content.pop("scores") | content


def evaluate(
    detector: Detector,
    images: Path,
    instances: Path,
    *,
    classes: Sequence[str] | None = None,
    class_map: Sequence[tuple[str, str]] = (),
    tiles: int = 1,
    split: str | None = None,
    encoding: str | None = None,
    training_photos: Path | None = None,
    run: Path | None = None,
) -> tuple[Evaluation, list[Record]]:
    """The scores on COCO, YOLO or VOC boxes, and the detections as COCO results with the source's own ids.

    The photos that a run's pseudo_boxes.json, given as `training_photos`, lists as trained on are left out.
    """
    collection = read_boxes(instances, images, purpose="evaluation", split=split, encoding=encoding, run=run)
    if not collection.photos:
        raise CapdetError(f"{instances} has no photo that a person boxed completely.\n{collection.summary()}")
    for note in collection.notes + collection.splits.notes:
        say(note)
    if training_photos:
        collection = _without_seen(collection, training_photos)
    truth, skipped, names = as_coco(collection), list(collection.skipped), list(classes or detector.classes)
    if not truth["annotations"]:
        raise CapdetError(f"{instances} has no box on these photos, so there is nothing to score against.")
    ids = {name: key for key, name in collection.categories.items()}
    if len(ids) < len(collection.categories):
        twice = Counter(collection.categories.values()).most_common(1)[0][0]
        raise CapdetError(f"{instances} has two categories named '{examples([twice])}'. Merge them or rename one.")
    synonyms = {entry.name: entry.synonyms for entry in detector.info.classes}
    matched = pair_classes({name: synonyms.get(name, ()) for name in names}, list(ids), class_map)
    if not matched:
        raise CapdetError(
            f"None of the detector's classes ({examples(names, 5)}) is among those of {instances} "
            f"({examples(ids, 5)}). Pair them with --class-map."
        )

    own = {entry.name: entry.threshold for entry in detector.info.classes}
    thresholds, shown = [own.get(name, detector.info.word_threshold) for name in matched], []
    category_ids, detections, read = [ids[name] for name in matched.values()], [], set()
    results = detector.examine([entry.photo.path for entry in collection.photos], list(matched), 0, tiles)
    with progress_bar("photos", len(truth["images"])) as bar:
        for image, result in zip(truth["images"], results, strict=True):
            if isinstance(result, UnreadablePhoto):
                skipped.append(Skipped(image["file_name"], result.reason))
            else:
                read.add(image["id"])
                place = {"image_id": image["id"], "file_name": image["file_name"]}
                for label, box in coco_boxes(result.instances):
                    detections.append(place | {"category_id": category_ids[label]} | box)
                    if box["score"] >= thresholds[label]:
                        shown.append(detections[-1])
            bar.update()
    if not read:
        raise CapdetError("\n".join(["None of the photos can be read.", *describe_skipped(skipped)]))
    truth["images"] = [image for image in truth["images"] if image["id"] in read]
    truth["annotations"] = [box for box in truth["annotations"] if box["image_id"] in read]

    scores, paired = score_detections(truth, detections), set(matched.values())
    boxes = Counter(collection.categories[box["category_id"]] for box in truth["annotations"] if not box["iscrowd"])
    overall, by_class = at_thresholds(truth, shown)
    evaluation = Evaluation(
        source=Path(instances).name,
        photos=len(read),
        tiles=tiles,
        scores=scores,
        ap50_matched=fmean([ap50 for name, ap50 in scores.ap50_by_class.items() if name in paired] or [0]),
        boxes=dict(boxes),
        matched=matched,
        only_in_detector=[name for name in names if name not in matched],
        only_in_dataset=[name for name in ids if name not in paired],
        skipped=[[item.file_name, item.reason] for item in skipped],
        shown=overall,
        shown_by_class=by_class,
    )
    return evaluation, detections


def _without_seen(collection: BoxedCollection, training_photos: Path) -> BoxedCollection:
    seen = trained_on(training_photos, (entry.photo for entry in collection.photos))
    unseen = [entry for entry in collection.photos if entry.photo.path not in seen]
    names = [entry.photo.file_name for entry in collection.photos if entry.photo.path in seen]
    if not unseen:
        raise CapdetError(
            f"The run trained on all of these photos ({examples(names)}), so scores on them would flatter it. "
            "Give other photos or another --split, or score them anyway with --include-trained."
        )
    skipped = [Skipped(name, "the run trained on it (--include-trained keeps it)") for name in names]
    return replace(collection, photos=unseen, skipped=collection.skipped + skipped)


def save_evaluation(run: RunFolder, evaluation: Evaluation) -> None:
    write_json(run.path / EVALUATION, {"format": FORMAT, "model": file_digest(run.model_file), **asdict(evaluation)})


def saved_evaluation(run: RunFolder) -> Evaluation | None:
    """The latest evaluation, if there is a readable one of the folder's present model."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        content = json.loads((run.path / EVALUATION).read_bytes())
        if content.pop("format") <= FORMAT and content.pop("model") == file_digest(run.model_file):
            return Evaluation(**content | {"scores": Scores(**content["scores"])})
    return None
