"""Boxes that people drew or corrected, joined with their photos."""

from pathlib import Path
from typing import NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, describe_skipped, examples
from capdet_d2.readers.box_frames import upright_boxes
from capdet_d2.readers.box_records import BoxedCollection, BoxedPhoto, Drawings
from capdet_d2.readers.coco_boxes import read_coco_boxes
from capdet_d2.readers.folders import folder_of, list_files
from capdet_d2.readers.layout import find_places
from capdet_d2.readers.limits import MAX_CLASSES
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.photos import UnreadablePhoto, photo_size
from capdet_d2.readers.records import Photo, SplitChoice
from capdet_d2.readers.splits import Purpose, choose_splits
from capdet_d2.readers.voc_boxes import read_voc_boxes
from capdet_d2.readers.yolo_boxes import label_files, read_yolo_boxes


class _Located(NamedTuple):
    file_name: str
    path: Path
    split: str | None  # By its folder.
    is_in_images: bool


def read_boxes(
    source: Path, images: Path, *, purpose: Purpose | None = None, split: str | None = None, encoding: str | None = None
) -> BoxedCollection:
    """Read COCO, YOLO or VOC boxes. Photos are looked for under `images`, then beside `source`.

    Of a dataset with splits, those in `split` are read, or else those that suit the `purpose`, or else all.
    """
    source, images = Path(source), Path(images)
    index = PhotoIndex(images, list_files(images))
    read = _read_format(source, index, encoding)
    if len(read.categories) > MAX_CLASSES:
        raise CapdetError(f"{source} has more than the limit of {MAX_CLASSES:,} classes.")
    located, skipped = _locate(read, index)
    splits = _choose(read, located, split, purpose, _is_inside(index, read.beside))
    boxed: dict[Path, BoxedPhoto] = {}
    left_out = set(splits.left_out)
    for drawing in read.drawings:
        if drawing.name not in located or located[drawing.name].path in left_out:
            continue
        file_name, path, *_ = located[drawing.name]
        try:
            photo = Photo(file_name, path, *photo_size(path), captions=(), image_id=drawing.image_id)
        except UnreadablePhoto as error:
            skipped.append(Skipped(file_name, error.reason))
            continue
        if (boxes := upright_boxes(drawing, photo)) is None:
            skipped.append(Skipped(file_name, "boxes were drawn on a copy of another size (fix width and height)"))
            continue
        entry = boxed.setdefault(path, BoxedPhoto(photo, [], drawing.complete, drawing.rejected))
        entry.boxes.extend(box for box in boxes if box.overlaps(photo))
        skipped += [Skipped(file_name, "box has no area inside the photo") for box in boxes if not box.overlaps(photo)]
    skipped += read.skipped
    if not boxed:
        head = f"No usable photo of {source} is in {images} or beside it. Check --images."
        raise CapdetError("\n".join([head, *describe_skipped(skipped)]))
    photos = sorted(boxed.values(), key=lambda entry: entry.photo.file_name)
    return BoxedCollection(photos, read.categories, skipped, splits)


def _read_format(source: Path, index: PhotoIndex, encoding: str | None) -> Drawings:
    suffix = "" if source.is_dir() else source.suffix.lower()
    if not source.is_dir() and suffix not in (".xml", ".yaml", ".yml"):
        return read_coco_boxes(source, encoding)
    if suffix == ".xml":
        return read_voc_boxes(source.parent, [], [source.name], index, encoding)
    files = list_files(source.parent if suffix else source, with_own=True)
    xml, labels = [name for name in files if name.lower().endswith(".xml")], label_files(files)
    if not suffix and len(xml) > len(labels):
        return read_voc_boxes(source, files, xml, index, encoding)
    coco = [name for name in files if name.lower().endswith(".json")]
    if suffix or labels or not coco:
        return read_yolo_boxes(source, files, encoding)
    if len(coco) > 1:
        raise CapdetError(f"{source} has several JSON files: {examples(coco, 10)}. Name the one with the boxes.")
    return read_coco_boxes(source / coco[0], encoding)


def _is_inside(images: PhotoIndex, dataset: PhotoIndex) -> bool:
    return images.root.resolve().is_relative_to(dataset.root.resolve())


def _locate(read: Drawings, images: PhotoIndex) -> tuple[dict[str, _Located], list[Skipped]]:
    names = [drawing.name for drawing in read.drawings]
    located: dict[str, _Located] = {}
    # Splits often reuse names, so a dataset that contains `images` knows best which photo it means.
    within = images.root.resolve().relative_to(read.beside.root.resolve()) if _is_inside(images, read.beside) else None
    prefix = "".join(f"{part}/" for part in within.parts) if within else ""
    for index in (read.beside, images) if within else (images, read.beside):
        found, skipped = index.match(name for name in names if name not in located)
        places = find_places(index.file_names)
        for name, file_name in found.items():
            split = places[folder_of(file_name)].split
            if within and index is read.beside and file_name.startswith(prefix):
                located[name] = _Located(file_name[len(prefix) :], images.root / file_name[len(prefix) :], split, True)
            else:
                located[name] = _Located(file_name, index.root / file_name, split, index is images)
        if index is images:
            missing = skipped
    return located, [item for item in missing if item.file_name not in located]


def _choose(
    read: Drawings, located: dict[str, _Located], split: str | None, purpose: Purpose | None, is_inside: bool
) -> SplitChoice:
    places = find_places(drawing.name for drawing in read.drawings)
    splits, pointed_at = {}, set()
    for drawing in read.drawings:
        if own := located.get(drawing.name):
            splits[own.path] = drawing.split or own.split or places[folder_of(drawing.name)].split
            if own.is_in_images:
                pointed_at.add(splits[own.path])
    # Giving one split's folder as the images chooses that split.
    if purpose and not split and is_inside and len(pointed_at) == 1:
        split = pointed_at.pop()
    return choose_splits(splits, split, purpose)
