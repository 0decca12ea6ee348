"""Tells which photos a run trained on, since scores on those would flatter it."""

from collections.abc import Iterable
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.readers import Photo, read_json
from capdet_d2.storage.files import file_digest


def trained_on(pseudo_boxes_file: Path, photos: Iterable[Photo]) -> set[Path]:
    """The paths of those `photos` whose content the run learned from. Its held-out photos are not among them."""
    photos = list(photos)
    sizes = {(photo.width, photo.height) for photo in photos}
    try:
        images = [image for image in read_json(pseudo_boxes_file)["images"] if not image["held_out"]]
        images = [image for image in images if (image["width"], image["height"]) in sizes]
        digests = {image["digest"] for image in images if "digest" in image}
        # The first format recorded no digests, so its photos are hashed where they lay, or known by name if gone.
        older = {Path(image["path"]): image for image in images if "digest" not in image}
        gone = {(path.name, own["width"], own["height"]) for path, own in older.items() if not path.is_file()}
    except (LookupError, TypeError):
        raise CapdetError(f"{pseudo_boxes_file} is damaged. Restore it from a copy, or train again.") from None
    lengths = {photo.path.stat().st_size for photo in photos}
    digests |= {file_digest(path) for path in older if path.is_file() and path.stat().st_size in lengths}
    return {
        photo.path
        for photo in photos
        if (photo.path.name, photo.width, photo.height) in gone or (digests and file_digest(photo.path) in digests)
    }
