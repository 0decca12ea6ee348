"""Boxed photos as a COCO or YOLO dataset that labelling tools and trainers load."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import yaml

from capdet_d2.data.coco_format import CocoBox, write_coco
from capdet_d2.errors import CapdetError
from capdet_d2.export.metadata import without_metadata
from capdet_d2.export.round_trip import marked, record_export
from capdet_d2.export.yolo_labels import yolo_lines
from capdet_d2.messages import describe_skipped
from capdet_d2.outputs.places import discard, distinct_stems
from capdet_d2.outputs.training_boxes import BoxedPhoto
from capdet_d2.prefetch import run_ahead
from capdet_d2.progress import progress_bar
from capdet_d2.readers import Skipped, UnreadablePhoto, load_photo
from capdet_d2.readers.box_formats import COCO_FILE, CVAT_FILE
from capdet_d2.readers.photos import open_photo, photo_orientation
from capdet_d2.storage.files import write_text, writing_to
from capdet_d2.storage.ownership import DRAFT, Manifest
from capdet_d2.storage.photo_files import open_bytes
from capdet_d2.storage.sequences import Keyed, Lazy, picked, spooled

DatasetKind = Literal["coco", "yolo"]
SPLITS = ("train", "val")
_PLAIN = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}  # What every labelling tool opens.


class Layout(NamedTuple):
    """With `masks`, YOLO has outlines in place of boxes. CVAT needs a folder for each split."""

    kind: DatasetKind
    masks: bool = False
    has_split_folders: bool = False

    @property
    def start(self) -> str:
        """The file that a reader starts from."""
        return "data.yaml" if self.kind == "yolo" else self.annotations("train")

    @property
    def files(self) -> list[str]:
        if self.kind == "coco":
            return list(map(self.annotations, SPLITS)) if self.has_split_folders else [COCO_FILE, CVAT_FILE]
        return ["classes.txt", "data.yaml", *(f"{split}.txt" for split in SPLITS if not self.has_split_folders)]

    @property
    def folders(self) -> list[str]:
        tops = ["images", "labels"] if self.kind == "yolo" else ["images"]
        return list(dict.fromkeys(self.folder(top, split) for top in tops for split in SPLITS))

    def folder(self, top: str, split: str) -> str:
        return f"{top}/{split}" if self.has_split_folders else top

    def annotations(self, split: str) -> str:
        return f"annotations/instances_{split}.json" if self.has_split_folders else COCO_FILE


class Exported(NamedTuple):
    path: Path  # What `capdet train --boxes` takes.
    photos: int
    skipped: list[Skipped]


def check_dataset(output: Manifest, layout: Layout, inputs: Iterable[Path]) -> list[Path]:
    """The files that a new dataset replaces. It is refused if its own photos are among them."""
    old_photos = (output.folder / "images").resolve()
    if old_photos.exists() and any(path.resolve().is_relative_to(old_photos) for path in inputs):
        raise CapdetError(f"The dataset would replace its own photos in {old_photos}. Give another --output.")
    # Any other file in the dataset's folders would become a part of it.
    old = [output.folder / name for name in layout.files]
    old += [path for name in layout.folders for path in sorted(output.folder.glob(f"{name}/[!.]*"))]
    if layout.has_split_folders:  # The labels of the other format would describe photos that are gone.
        other = layout._replace(kind="coco" if layout.kind == "yolo" else "yolo")
        places = {output.folder / name for name in (*other.files, *other.folders)}
        old += [path for path in output.files() if places & {path, path.parent}]
    return list(dict.fromkeys(old))


def write_dataset(
    photos: Sequence[BoxedPhoto], names: Sequence[str], layout: Layout, output: Path, run: Path | None = None
) -> Exported:
    """With upright copies of the photos, without metadata. Those that are `held_out` validate."""
    photos = spooled(marked(photo, names) for photo in photos)
    manifest = Manifest(output)
    old = check_dataset(manifest, layout, (photo.path for photo in photos))
    output.mkdir(parents=True, exist_ok=True)
    with writing_to(output), tempfile.TemporaryDirectory(prefix=f"{DRAFT}export-", dir=output) as partial:
        draft = Path(partial)
        for name in layout.folders:
            (draft / name).mkdir(parents=True)
        originals, skipped = _copy_photos(photos, draft / "images")
        copies = Lazy(lambda name: replace(originals[name], file_name=name), list(originals))
        splits, frames = _split(copies), {}
        for split, own in splits.items():
            for photo in own:
                copy = draft / "images" / photo.file_name
                place = Path(layout.folder("images", split), photo.file_name)
                copy.replace(draft / place)
                if photo.path.parent.name.startswith(DRAFT):  # A video's frame has no other file.
                    frames[photo.file_name] = replace(photo, path=output / place)
        if layout.kind == "yolo":
            _write_yolo(draft, splits, names, layout)
        elif layout.has_split_folders:
            for split, own in splits.items():
                write_annotations(draft / layout.annotations(split), own, names)
        else:
            write_annotations(draft / COCO_FILE, copies, names)
            # CVAT would show a box that has an outline as a polygon.
            plain = Lazy(lambda own: replace(own, boxes=[b._replace(segmentation=None) for b in own.boxes]), copies)
            write_annotations(draft / CVAT_FILE, copies if layout.masks else plain, names)
        new = [f"{name}/{path.name}" for name in layout.folders for path in (draft / name).iterdir()]
        new += sorted(layout.files, key=lambda name: name == layout.start)  # That one comes last.
        manifest.check((output / file for file in new), allow_edited=True)
        discard(manifest, old)
        for file in new:
            manifest.put(draft / file, output / file)
    sources = Lazy(lambda name: frames.get(name) or originals[name], list(originals))
    record_export(Keyed(originals, sources), names, run)
    return Exported(output / layout.start, len(copies), skipped)


def write_annotations(
    path: Path, photos: Sequence[BoxedPhoto], names: Sequence[str], manifest: Manifest | None = None
) -> None:
    images = Lazy(lambda own: {"file_name": own.file_name, "width": own.size[0], "height": own.size[1]}, photos)
    # CVAT refuses a box without the key "segmentation".
    boxes = ([CocoBox(b.label + 1, b.bbox, b.crowd, b.score, b.segmentation or []) for b in p.boxes] for p in photos)
    write_coco(path, images, boxes, dict(enumerate(names, 1)), manifest)


def _split(photos: Sequence[BoxedPhoto]) -> dict[str, Sequence[BoxedPhoto]]:
    validates = np.array([photo.held_out for photo in photos])
    if validates.all() or not validates.any():
        validates = np.arange(len(photos)) % 10 == 1
    return {"train": picked(photos, np.flatnonzero(~validates)), "val": picked(photos, np.flatnonzero(validates))}


def _copy_photos(photos: Sequence[BoxedPhoto], folder: Path) -> tuple[Mapping[str, BoxedPhoto], list[Skipped]]:
    """Into one flat folder, since many tools look no deeper. Gives the photos by the names of their copies."""

    def copy(photo: BoxedPhoto, stem: str) -> str | Skipped:
        suffix = photo.path.suffix if photo.path.suffix.lower() in _PLAIN else ".jpg"
        target = folder / (stem + suffix)
        try:
            photo.check()
            if _is_plain(photo.path):
                with open_bytes(photo.path) as file:
                    target.write_bytes(without_metadata(file.read()))
            else:
                pixels = load_photo(photo.path)
                pixels.info = {}
                pixels.save(target, quality=95)
        except UnreadablePhoto as error:
            return Skipped(photo.file_name, error.reason)
        return target.name

    # Photos that can keep their names choose first, so that no copy goes by the name of another original.
    names = [photo.file_name.encode(errors="replace").decode() for photo in photos]
    order = sorted(range(len(names)), key=lambda n: "/" in names[n] or Path(names[n]).suffix.lower() not in _PLAIN)
    chosen = distinct_stems([names[number] for number in order], separator="_")
    stems = [stem for _, stem in sorted(zip(order, chosen, strict=True))]
    results = []
    with progress_bar("photos", len(photos)) as bar:
        for result in run_ahead(lambda pair: copy(*pair), zip(photos, stems, strict=True)):
            results.append(result)
            bar.update()
    skipped = [result for result in results if isinstance(result, Skipped)]
    if len(skipped) == len(results):
        head = "None of the training photos can be read. If they were moved, name their folder with --images."
        raise CapdetError("\n".join([head, *describe_skipped(skipped)]))
    copied = {name: number for number, name in enumerate(results) if isinstance(name, str)}
    return Keyed(copied, picked(photos, list(copied.values()))), skipped


def _is_plain(path: Path) -> bool:
    """Whether a tool that ignores EXIF, transparency and deep colour sees the pixels that we do."""
    with open_photo(path) as image:
        is_simple = image.mode in ("RGB", "L") and not image.has_transparency_data
        is_usual = image.format == _PLAIN.get(path.suffix.lower())
    return is_simple and is_usual and photo_orientation(path) == 1


def _write_yolo(folder: Path, splits: dict[str, Sequence[BoxedPhoto]], names: Sequence[str], layout: Layout) -> None:
    places = {}
    for split, photos in splits.items():
        for photo in photos:
            labels = folder / layout.folder("labels", split) / f"{Path(photo.file_name).stem}.txt"
            labels.write_text(yolo_lines(photo, layout.masks))
        places[split] = layout.folder("images", split) if layout.has_split_folders else f"{split}.txt"
        if not layout.has_split_folders:
            write_text(folder / places[split], "".join(f"./images/{photo.file_name}\n" for photo in photos))
    if not splits["val"]:  # There is only one photo, and Ultralytics refuses an empty split.
        places["val"] = places["train"]
    write_text(folder / "classes.txt", "".join(f"{' '.join(name.split())}\n" for name in names))
    count = {} if layout.has_split_folders else {"nc": len(names)}  # Old trainers need it. CVAT takes it for a split.
    write_text(folder / "data.yaml", yaml.safe_dump({**places, **count, "names": list(names)}, sort_keys=False))
