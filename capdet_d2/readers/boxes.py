"""Boxes that people drew or corrected, joined with their photos."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, describe_skipped
from capdet_d2.readers.box_edits import CONFIRMING_FILE, CONFIRMING_LABEL, Edits
from capdet_d2.readers.box_formats import read_format
from capdet_d2.readers.box_frames import in_pixels, upright_boxes
from capdet_d2.readers.box_marks import are_marked, has_mark
from capdet_d2.readers.box_records import BoxedCollection, BoxedPhoto, Drawing, Drawings, LabelledBox
from capdet_d2.readers.folders import folder_of, list_files
from capdet_d2.readers.layout import find_places
from capdet_d2.readers.limits import MAX_CLASSES
from capdet_d2.readers.names import PhotoIndex, is_upload, title_key
from capdet_d2.readers.originals import Located, is_inside, locate
from capdet_d2.readers.photos import UnreadablePhoto, photo_size
from capdet_d2.readers.recognition import find_origins
from capdet_d2.readers.records import Photo, SplitChoice
from capdet_d2.readers.splits import Purpose, choose_splits
from capdet_d2.readers.text_files import lines_of, read_text

_MARK_SAMPLE = 500  # Photos.
_MAYBE_UNFINISHED = "empty or unfinished task (only Label Studio's JSON export tells which)"
_INCOMPLETE = "photo is not confirmed as complete, so it cannot be scored"


def read_boxes(
    source: Path,
    images: Path,
    *,
    purpose: Purpose | None = None,
    split: str | None = None,
    encoding: str | None = None,
    run: Path | None = None,
) -> BoxedCollection:
    """Read COCO, YOLO, VOC or Label Studio boxes. Photos are looked for under `images`, then beside `source`.

    Of a dataset with splits, those in `split` are read, or else those that suit the `purpose`, or else all.
    Of one of our exports, only what a person changed or confirmed is read, which may be nothing; with a `purpose`, also
    the boxes that were real before. The folder `run` may have the export's record.
    """
    source, images = Path(source), Path(images)
    index = PhotoIndex(images, list_files(images))
    read = read_format(source, index, encoding)
    if len(read.categories) > MAX_CLASSES:
        raise CapdetError(f"{source} has more than the limit of {MAX_CLASSES:,} classes.")
    read = _without_confirming_label(read)
    origins = {} if read.is_checked else find_origins(read.drawings, run)
    located, skipped = locate(read, index, origins)
    is_ours = _ours_without_record(read, [own for own in read.drawings if own.name not in origins], located)
    is_export = bool(origins or is_ours)
    # An export's splits are ours, and a correction counts wherever it lies.
    splits = _choose(read, located, split, None if is_export else purpose, is_inside(index, read.beside))
    left_out, listed = set(splits.left_out), _listed_as_complete(source, located, encoding) if is_export else set()
    edits = Edits(dict(read.categories), keeps_known=purpose is not None)
    boxed: dict[Path, BoxedPhoto] = {}
    has_photos = False
    for drawing in read.drawings:
        if (place := located.get(drawing.name)) is None or place.path in left_out:
            continue
        origin, is_confirmed = origins.get(drawing.name), drawing.is_submitted or drawing.name in listed
        if origin or is_ours:  # The tools that return VOC files count as we did.
            drawing = replace(drawing, counts_from_one=False)
        if (entry := _on_photo(drawing, place, skipped)) is None:
            continue
        has_photos = True
        if not drawing.boxes and not is_confirmed and _hides_unfinished(read, drawing, place):
            skipped.append(Skipped(place.file_name, _MAYBE_UNFINISHED))
            continue
        if origin:
            entry = edits.against(entry, origin, is_confirmed)
        elif is_ours:
            entry = edits.without_record(entry, is_ours, is_confirmed)
        elif is_export and not entry.boxes and not is_confirmed:
            continue  # It joined the task later, and nobody may have looked at it.
        if entry and purpose == "evaluation" and not entry.complete:
            skipped.append(Skipped(place.file_name, _INCOMPLETE))
        elif entry and (first := boxed.setdefault(place.path, entry)) is not entry:
            first.boxes.extend(box for box in entry.boxes if box not in first.boxes)
    skipped += read.skipped
    if not has_photos:
        head = f"No usable photo of {source} is in {images} or beside it. Check --images."
        raise CapdetError("\n".join([head, *describe_skipped(skipped)]))
    photos = sorted(boxed.values(), key=lambda entry: entry.photo.file_name)
    return BoxedCollection(photos, edits.categories, skipped, splits, edits.notes() if is_export else [])


def _on_photo(drawing: Drawing, place: Located, skipped: list[Skipped]) -> BoxedPhoto | None:
    try:
        photo = Photo(place.file_name, place.path, *photo_size(place.path), captions=(), image_id=drawing.image_id)
    except UnreadablePhoto as error:
        skipped.append(Skipped(place.file_name, error.reason))
        return None
    if (boxes := upright_boxes(drawing, photo)) is None:
        skipped.append(Skipped(photo.file_name, "boxes were drawn on a copy of another size (fix width and height)"))
        return None
    skipped += [Skipped(photo.file_name, "box has no area inside the photo") for b in boxes if not b.overlaps(photo)]
    return BoxedPhoto(photo, [box for box in boxes if box.overlaps(photo)], drawing.complete, drawing.rejected)


def _hides_unfinished(read: Drawings, drawing: Drawing, place: Located) -> bool:
    """Label Studio's COCO and YOLO list a task that nobody opened as an empty photo."""
    if read.hides_unfinished is None:
        return is_upload(drawing.name) and not is_upload(place.file_name)
    return read.hides_unfinished


def _without_confirming_label(read: Drawings) -> Drawings:
    keys = {key for key, name in read.categories.items() if title_key(name) == title_key(CONFIRMING_LABEL)}
    drawings = [
        replace(drawing, boxes=[box for box in drawing.boxes if box.category_id not in keys], is_submitted=True)
        if any(box.category_id in keys for box in drawing.boxes)
        else drawing
        for drawing in read.drawings
    ]
    return replace(read, drawings=drawings, categories={k: v for k, v in read.categories.items() if k not in keys})


def _listed_as_complete(source: Path, located: Mapping[str, Located], encoding: str | None) -> set[str]:
    """The drawings' names. The list may give those, or the originals'."""
    folder = source if source.is_dir() else source.parent
    folders = [folder, folder.parent] if folder.name.lower() == "annotations" else [folder]
    files = [own / CONFIRMING_FILE for own in folders if (own / CONFIRMING_FILE).is_file()]
    lines = [line for file in files for line in lines_of(read_text(file, encoding))]
    if "*" in lines:
        return set(located)
    index = PhotoIndex(folder, [own.file_name for own in located.values()])
    found, _ = index.match(lines)
    for line in lines:
        if line in located:
            found[line] = located[line].file_name
        elif line not in found:
            if len(originals := index.originals_of(line)) != 1:
                raise CapdetError(f"{files[0]} names {line!r}, which singles out none of the photos. Mend that line.")
            found[line] = originals[0]
    wanted = set(found.values())
    return {name for name, own in located.items() if own.file_name in wanted}


def _ours_without_record(
    read: Drawings, drawings: Sequence[Drawing], located: Mapping[str, Located]
) -> Callable[[LabelledBox], bool] | None:
    """How to tell our own boxes among `drawings`. None if they have none."""
    if read.is_checked or not drawings:
        return None
    boxed = [drawing for drawing in drawings if drawing.boxes and drawing.name in located]
    sample = []
    for drawing in boxed[:: len(boxed) // _MARK_SAMPLE + 1]:
        with suppress(UnreadablePhoto):
            boxes = (
                in_pixels(drawing, photo_size(located[drawing.name].path)) if drawing.in_fractions else drawing.boxes
            )
            sample += [(read.categories[box.category_id], box.xyxy) for box in boxes]
    if are_marked(sample):
        return lambda box: has_mark(read.categories[box.category_id], box.xyxy)
    if any(box.is_ours for drawing in boxed for box in drawing.boxes):
        return lambda box: box.is_ours
    return None


def _choose(
    read: Drawings, located: dict[str, Located], split: str | None, purpose: Purpose | None, is_within: bool
) -> SplitChoice:
    places = find_places(drawing.name for drawing in read.drawings)
    splits, pointed_at = {}, set()
    for drawing in read.drawings:
        if own := located.get(drawing.name):
            splits[own.path] = drawing.split or own.split or places[folder_of(drawing.name)].split
            if own.is_in_images:
                pointed_at.add(splits[own.path])
    # Giving one split's folder as the images chooses that split.
    if purpose and not split and is_within and len(pointed_at) == 1:
        split = pointed_at.pop()
    return choose_splits(splits, split, purpose)
