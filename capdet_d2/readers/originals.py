"""Finding the photo that boxes belong to: the user's original, even if they were drawn on a copy."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from PIL import ImageChops, ImageStat

from capdet_d2.messages import Skipped
from capdet_d2.readers.box_records import Drawing, Drawings
from capdet_d2.readers.export_records import ExportedPhoto
from capdet_d2.readers.folders import folder_of
from capdet_d2.readers.layout import find_places
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.photos import UnreadablePhoto, load_photo, photo_size
from capdet_d2.readers.recognition import Origin
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.photo_files import length_of

_THUMBNAIL = 32
_MOST_DIFFERENCE = 4  # Of 255, on average, between the thumbnails of a photo and its re-encoded copy.


class Located(NamedTuple):
    file_name: str
    path: Path
    split: str | None = None  # By its folder.
    is_in_images: bool = True


def is_inside(images: PhotoIndex, dataset: PhotoIndex) -> bool:
    return images.root.resolve().is_relative_to(dataset.root.resolve())


def locate(
    read: Drawings, images: PhotoIndex, origins: Mapping[str, Origin]
) -> tuple[dict[str, Located], list[Skipped]]:
    """By the drawing's name, and the names without a photo."""
    located, missing = _by_name(read, images)
    for name, origin in origins.items():
        if original := next(_recorded(origin.photo, images, located.get(name)), None):
            located[name] = original
    taken = {own.file_name for own in located.values() if own.is_in_images}
    by_digest: dict[str, str] = {}
    for drawing in read.drawings:
        copy = located.get(drawing.name)
        if copy and copy.is_in_images:
            continue
        names = [name for name in images.originals_of(drawing.name, is_numbered=bool(copy)) if name not in taken]
        names = [name for name in names if _may_be_original(images.root / name, drawing, copy)]
        if drawing.digest:  # A run's corrections know their photos by content.
            by_digest = by_digest or {file_digest(images.root / n): n for n in images.file_names if n not in taken}
            names = [by_digest[drawing.digest]] if drawing.digest in by_digest else []
        if len(names) == 1:
            located[drawing.name] = Located(names[0], images.root / names[0], copy.split if copy else None)
    return located, [item for item in missing if item.file_name not in located]


def _by_name(read: Drawings, images: PhotoIndex) -> tuple[dict[str, Located], list[Skipped]]:
    names = [drawing.name for drawing in read.drawings]
    located: dict[str, Located] = {}
    # Splits often reuse names, so a dataset that contains `images` knows best which photo it means.
    within = images.root.resolve().relative_to(read.beside.root.resolve()) if is_inside(images, read.beside) else None
    prefix = "".join(f"{part}/" for part in within.parts) if within else ""
    for index in (read.beside, images) if within else (images, read.beside):
        found, skipped = index.match(name for name in names if name not in located)
        places = find_places(index.file_names)
        for name, file_name in found.items():
            split = places[folder_of(file_name)].split
            if within and index is read.beside and file_name.startswith(prefix):
                located[name] = Located(file_name[len(prefix) :], images.root / file_name[len(prefix) :], split)
            else:
                located[name] = Located(file_name, index.root / file_name, split, index is images)
        if index is images:
            missing = skipped
    return located, missing


def _recorded(photo: ExportedPhoto, images: PhotoIndex, named: Located | None) -> Iterator[Located]:
    """Where the original may lie now, the best place first."""
    old, root = Path(photo.path), images.root.resolve()
    tails = ["/".join(old.parts[start:]) for start in range(1, len(old.parts))]
    names = [old.relative_to(root).as_posix()] if old.is_relative_to(root) else []
    for name in (*names, photo.file_name, *tails):
        path = images.root / name
        if name in images.file_names and path.is_file() and photo.length in (0, path.stat().st_size):
            yield Located(name, path)
    if named and named.is_in_images:
        yield named
    if photo.file_name in images.file_names:  # Its metadata may have been edited since.
        yield Located(photo.file_name, images.root / photo.file_name)
    if length_of(old) == photo.length:
        yield Located(photo.file_name, old, is_in_images=False)


def _may_be_original(path: Path, drawing: Drawing, copy: Located | None) -> bool:
    try:
        if copy is None:
            # Only a changed name points at an original. Equal names in different folders are different photos.
            is_renamed = path.name != Path(drawing.name).name and path.stem != Path(drawing.name).name
            is_stated = all(isinstance(side, int) for side in drawing.stated_size)
            return is_renamed and (not is_stated or photo_size(path) == drawing.stated_size)
        if path.name == copy.path.name or photo_size(path) != photo_size(copy.path):
            return False
        first, second = (load_photo(own, 4 * _THUMBNAIL).resize((_THUMBNAIL,) * 2) for own in (path, copy.path))
        return max(ImageStat.Stat(ImageChops.difference(first, second)).mean) <= _MOST_DIFFERENCE
    except UnreadablePhoto:
        return False
