"""A run's pseudo boxes as a dataset, to be corrected in a labelling tool or trained on elsewhere."""

from dataclasses import replace
from pathlib import Path

from capdet_d2.export.datasets import DatasetKind, Exported, Layout, check_dataset, coco_content, write_dataset
from capdet_d2.inference.predictor import check_threshold
from capdet_d2.outputs.places import check_replaceable, discard, manifest_for_file
from capdet_d2.outputs.training_boxes import BoxedPhoto, read_training_boxes
from capdet_d2.progress import say
from capdet_d2.storage.files import write_json
from capdet_d2.storage.ownership import Manifest
from capdet_d2.storage.run_folder import RunFolder


def export_dataset(
    run: RunFolder,
    kind: DatasetKind,
    output: Path,
    *,
    images: Path | None = None,
    threshold: float | None = None,
    masks: bool = False,
    overwrite: bool = False,
) -> Exported:
    """A folder with copies of the photos; or, for COCO into a .json, the boxes alone. COCO always has the masks."""
    classes = run.finished_info().classes
    floors = [entry.threshold if threshold is None else check_threshold(threshold) for entry in classes]
    names, photos = [entry.name for entry in classes], _above(read_training_boxes(run, images), floors)
    if kind == "coco" and output.suffix.lower() == ".json":
        manifest = manifest_for_file(output)
        check_replaceable(manifest, [output], overwrite)
        discard(manifest, manifest.edited([output]))
        write_json(output, coco_content(photos, names), manifest)
        return Exported(output, len(photos), [])
    layout, manifest = Layout(kind, masks), Manifest(output)
    check_replaceable(manifest, check_dataset(manifest, layout, [photo.path for photo in photos]), overwrite)
    return write_dataset(photos, names, layout, output)


def _above(photos: list[BoxedPhoto], floors: list[float]) -> list[BoxedPhoto]:
    """Real boxes have no score, and all stay."""
    kept = [
        replace(photo, boxes=[box for box in photo.boxes if box.score is None or box.score >= floors[box.label]])
        for photo in photos
    ]
    before, after = (sum(len(photo.boxes) for photo in own) for own in (photos, kept))
    if after < before:
        say(f"{before - after:,} of {before:,} boxes are below their threshold and left out. --threshold 0 keeps all.")
    return kept
