"""A run's pseudo boxes as a COCO or YOLO dataset, to be corrected in a labelling tool or trained on elsewhere."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from capdet_d2.data.coco_format import CocoBox, coco_file
from capdet_d2.errors import CapdetError
from capdet_d2.export.metadata import without_metadata
from capdet_d2.messages import describe_skipped
from capdet_d2.outputs.places import check_replaceable, discard, distinct_stems, manifest_for_file
from capdet_d2.outputs.training_boxes import BoxedPhoto, read_training_boxes
from capdet_d2.progress import progress_bar
from capdet_d2.readers import Skipped, UnreadablePhoto, load_photo
from capdet_d2.readers.photos import open_photo, photo_orientation
from capdet_d2.storage.files import write_json, write_text, writing_to
from capdet_d2.storage.ownership import DRAFT, Manifest
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.threads import prefetched

# Each format's folders and files. The file that a reader starts from is moved into place last.
_FOLDERS = {"coco": ["images"], "yolo": ["images", "labels"]}
_FILES = {"coco": ["annotations.json"], "yolo": ["classes.txt", "train.txt", "val.txt", "data.yaml"]}
_PLAIN = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}  # What every labelling tool opens.


class Exported(NamedTuple):
    path: Path  # What `capdet train --boxes` takes.
    photos: int
    skipped: list[Skipped]


def export_dataset(
    run: RunFolder, kind: Literal["coco", "yolo"], output: Path, *, images: Path | None = None, overwrite: bool = False
) -> Exported:
    """A folder with upright copies of the photos, without metadata; or, for COCO into a .json, the boxes alone."""
    names, photos = [entry.name for entry in run.finished_info().classes], read_training_boxes(run, images)
    if kind == "coco" and output.suffix.lower() == ".json":
        manifest = manifest_for_file(output)
        check_replaceable(manifest, [output], overwrite)
        discard(manifest, manifest.edited([output]))
        write_json(output, _as_coco(photos, names), manifest)
        return Exported(output, len(photos), [])

    old_photos = (output / "images").resolve()
    if old_photos.exists() and any(photo.path.resolve().is_relative_to(old_photos) for photo in photos):
        raise CapdetError(f"The run was trained on the photos in {output / 'images'}. Give another --output.")
    manifest = Manifest(output)
    # Any other file in the dataset's folders would become a part of it.
    old = [output / name for name in _FILES[kind]]
    old += [path for name in _FOLDERS[kind] for path in sorted(output.glob(f"{name}/[!.]*"))]
    check_replaceable(manifest, old, overwrite)
    output.mkdir(parents=True, exist_ok=True)
    with writing_to(output), tempfile.TemporaryDirectory(prefix=f"{DRAFT}export-", dir=output) as partial:
        draft = Path(partial)
        for name in _FOLDERS[kind]:
            (draft / name).mkdir()
        copies, skipped = _copy_photos(photos, draft / "images")
        if kind == "coco":
            write_json(draft / "annotations.json", _as_coco(copies, names))
        else:
            _write_yolo(draft, copies, names)
        new = [path.relative_to(draft) for name in _FOLDERS[kind] for path in (draft / name).iterdir()]
        new += map(Path, _FILES[kind])
        manifest.check([output / file for file in new], allow_edited=True)
        discard(manifest, old)
        for file in new:
            manifest.put(draft / file, output / file)
    return Exported(output / new[-1], len(copies), skipped)


def _copy_photos(photos: Sequence[BoxedPhoto], folder: Path) -> tuple[list[BoxedPhoto], list[Skipped]]:
    """Into one flat folder, since many tools look no deeper."""

    def copy(photo: BoxedPhoto, stem: str) -> BoxedPhoto | Skipped:
        suffix = photo.path.suffix if photo.path.suffix.lower() in _PLAIN else ".jpg"
        target = folder / (stem + suffix)
        try:
            photo.check()
            if _is_plain(photo.path):
                target.write_bytes(without_metadata(photo.path.read_bytes()))
            else:
                pixels = load_photo(photo.path)
                pixels.info = {}
                pixels.save(target, quality=95)
        except UnreadablePhoto as error:
            return Skipped(photo.file_name, error.reason)
        return replace(photo, file_name=target.name)

    stems = distinct_stems([photo.file_name.encode(errors="replace").decode() for photo in photos], separator="_")
    results = []
    with progress_bar("photos", len(photos)) as bar:
        for result in prefetched(lambda pair: copy(*pair), zip(photos, stems, strict=True)):
            results.append(result)
            bar.update()
    skipped = [result for result in results if isinstance(result, Skipped)]
    if len(skipped) == len(results):
        head = "None of the training photos can be read. If they were moved, name their folder with --images."
        raise CapdetError("\n".join([head, *describe_skipped(skipped)]))
    return [result for result in results if isinstance(result, BoxedPhoto)], skipped


def _is_plain(path: Path) -> bool:
    """Whether a tool that ignores EXIF, transparency and deep colour sees the pixels that we do."""
    with open_photo(path) as image:
        is_simple = image.mode in ("RGB", "L") and not image.has_transparency_data
        is_usual = image.format == _PLAIN.get(path.suffix.lower())
    return is_simple and is_usual and photo_orientation(path) == 1


def _as_coco(photos: Sequence[BoxedPhoto], names: Sequence[str]) -> dict[str, Any]:
    images = [{"file_name": photo.file_name, "width": photo.size[0], "height": photo.size[1]} for photo in photos]
    boxes = ([CocoBox(b.label + 1, b.bbox, b.crowd, b.score, b.segmentation) for b in photo.boxes] for photo in photos)
    return coco_file(images, boxes, dict(enumerate(names, 1)))


def _write_yolo(folder: Path, photos: Sequence[BoxedPhoto], names: Sequence[str]) -> None:
    for photo in photos:
        lines = []
        for box in photo.boxes:
            if not box.crowd:  # The format cannot tell a crowd from one object.
                left, top, right, bottom = photo.shares(box)
                values = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
                lines.append(f"{box.label} {' '.join(f'{value:.6f}' for value in values)}\n")
        (folder / "labels" / f"{Path(photo.file_name).stem}.txt").write_text("".join(lines))
    write_text(folder / "classes.txt", "".join(f"{' '.join(name.split())}\n" for name in names))
    held_out = [photo for photo in photos if photo.held_out]
    validation = {photo.file_name for photo in (held_out if 0 < len(held_out) < len(photos) else photos[1::10])}
    for split, is_validation in (("train", False), ("val", True)):
        own = [photo.file_name for photo in photos if (photo.file_name in validation) == is_validation]
        write_text(folder / f"{split}.txt", "".join(f"./images/{name}\n" for name in own))
    settings = {"train": "train.txt", "val": "val.txt", "nc": len(names), "names": list(names)}
    write_text(folder / "data.yaml", yaml.safe_dump(settings, sort_keys=False))
