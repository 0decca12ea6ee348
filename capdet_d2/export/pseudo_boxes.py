"""A run's pseudo boxes as a dataset, to be corrected in a labelling tool or trained on elsewhere."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.export.datasets import DatasetKind, Exported, Layout, check_dataset, write_annotations, write_dataset
from capdet_d2.export.round_trip import marked, record_export
from capdet_d2.inference.predictor import check_threshold
from capdet_d2.messages import examples
from capdet_d2.outputs.places import check_replaceable, discard, manifest_for_file
from capdet_d2.outputs.training_boxes import BoxedPhoto, read_training_boxes
from capdet_d2.progress import say
from capdet_d2.readers.names import fold
from capdet_d2.review.order import Order
from capdet_d2.review.photos import read_photos
from capdet_d2.storage.corrections import read_corrections
from capdet_d2.storage.ownership import Manifest
from capdet_d2.storage.run_folder import ClassInfo, RunFolder
from capdet_d2.storage.sequences import Keyed, spooled


def export_dataset(
    run: RunFolder,
    kind: DatasetKind,
    output: Path,
    *,
    images: Path | None = None,
    threshold: float | None = None,
    classes: Sequence[str] | None = None,
    most: int | None = None,
    masks: bool = False,
    overwrite: bool = False,
) -> Exported:
    """A folder with copies of the photos; or, for COCO into a .json, the boxes alone. COCO always has the masks.

    It has only the photos and boxes of `classes`, and of those photos the `most` that would teach the most.
    """
    known = run.finished_info().classes
    labels, photos = _labels(known, classes), read_training_boxes(run, images)
    names, has_all_classes = [known[label].name for label in labels], len(labels) == len(known)
    if most:
        useful = _most_useful(run, images, most, None if has_all_classes else names)
        photos = sorted((photo for photo in photos if photo.path in useful), key=lambda photo: useful[photo.path])
    floors = [entry.threshold if threshold is None else check_threshold(threshold) for entry in known]
    photos = _above(photos, floors, labels)
    if not (has_all_classes or most):
        photos = spooled(photo for photo in photos if photo.boxes or set(photo.labels) & set(labels))
    if not photos:
        raise CapdetError("No photo is left to export. Leave out --classes or --photos.")
    if kind == "coco" and output.suffix.lower() == ".json":
        manifest, photos = manifest_for_file(output), spooled(marked(photo, names) for photo in photos)
        check_replaceable(manifest, [output], overwrite)
        discard(manifest, manifest.edited([output]))
        write_annotations(output, photos, names, manifest)
        record_export(Keyed((photo.file_name for photo in photos), photos), names, run.path)
        return Exported(output, len(photos), [])
    layout, manifest = Layout(kind, masks), Manifest(output)
    check_replaceable(manifest, check_dataset(manifest, layout, (photo.path for photo in photos)), overwrite)
    return write_dataset(photos, names, layout, output, run.path)


def _labels(known: Sequence[ClassInfo], wanted: Sequence[str] | None) -> list[int]:
    by_name = {fold(entry.name): label for label, entry in enumerate(known)}
    if unknown := [name for name in wanted or () if fold(name) not in by_name]:
        raise CapdetError(f"The run has no class {examples(unknown)}. It has {examples(by_name, 20)}.")
    return sorted({by_name[fold(name)] for name in wanted}) if wanted else list(range(len(known)))


def _most_useful(run: RunFolder, images: Path | None, most: int, names: Sequence[str] | None) -> dict[Path, int]:
    """The places of the photos that the review page would show first, if each were completed in turn."""
    order, told = Order(read_photos(run, images), run.finished_info().classes), read_corrections(run.corrections_file)
    turns, chosen = deque[str | None](names if names else (None,)), dict[Path, int]()
    while turns and len(chosen) < most:
        only = turns.popleft()
        if turn := order.next_photo(told, only=only):
            told[turn.photo.digest] = replace(turn.photo.uncorrected(), complete=True)
            chosen[turn.photo.path] = len(chosen)
            turns.append(only)
    return chosen


def _above(photos: Sequence[BoxedPhoto], floors: list[float], labels: list[int]) -> Sequence[BoxedPhoto]:
    """The boxes of `labels`, numbered anew. Real boxes have no score, and all stay."""
    numbers = {label: number for number, label in enumerate(labels)}

    def trimmed(photo: BoxedPhoto) -> BoxedPhoto:
        boxes = [box for box in photo.boxes if box.label in numbers]
        sure = [box for box in boxes if box.score is None or box.score >= floors[box.label]]
        checked = [numbers[label] for label in photo.checked if label in numbers]
        return replace(photo, boxes=[box._replace(label=numbers[box.label]) for box in sure], checked=checked)

    kept, before = spooled(map(trimmed, photos)), sum(box.label in numbers for photo in photos for box in photo.boxes)
    if below := before - sum(len(photo.boxes) for photo in kept):
        say(f"{below:,} of {before:,} boxes are below their threshold and left out. --threshold 0 keeps all.")
    return kept
