"""Joining what a source says with the photos on disk."""

import re
from collections.abc import Iterable
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, describe_skipped
from capdet_d2.readers.folders import list_files
from capdet_d2.readers.limits import MAX_CAPTION_CHARACTERS
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.photos import UnreadablePhoto, photo_size
from capdet_d2.readers.records import Collection, Photo, ReadOptions
from capdet_d2.readers.shards import is_shard_name
from capdet_d2.readers.sources import read_source

_DEFAULT_OPTIONS = ReadOptions()
# No-break spaces, padding, and the halves of emoji that a cut leaves in JSON, which cannot be written as UTF-8.
_ODD_SPACE = re.compile(r"[\0\xa0\u202f\ud800-\udfff]")


def read_collection(images: Path, captions: Path | None = None, options: ReadOptions = _DEFAULT_OPTIONS) -> Collection:
    """The usable photos of a folder with their captions or tags. Without `captions`, they are found in the folder."""
    images = Path(images)
    if images.is_file() and is_shard_name(images.name):
        images, files = images.parent, [images.name]
    else:
        files = list_files(images)
    index = PhotoIndex(images, files)
    source = read_source(Path(captions) if captions else None, files, index, options)
    if source.unpacked:
        index = PhotoIndex(images, [*index.file_names, *source.unpacked])
    tagged = source.tagged or options.tags
    found, skipped = index.match(entry.name for entry in source.entries)
    texts: dict[str, list[str]] = {}
    ids: dict[str, int] = {}
    for entry in source.entries:
        if file_name := found.get(entry.name):
            texts.setdefault(file_name, []).extend(
                filter(None, (_ODD_SPACE.sub(" ", text).strip() for text in entry.texts))
            )
            if entry.image_id is not None:
                ids.setdefault(file_name, entry.image_id)

    photos = []
    explained = {item.file_name for item in source.skipped}
    for file_name in sorted(name for name in index.file_names if name in texts or name not in explained):
        own = texts.get(file_name)
        # A photo that a table of tags leaves out was not looked at, so it is no negative.
        if own is None or not (own or tagged):
            skipped.append(Skipped(file_name, "not listed with the tags" if tagged else "no caption"))
        elif any(len(text) > MAX_CAPTION_CHARACTERS for text in own):
            skipped.append(Skipped(file_name, f"caption is longer than {MAX_CAPTION_CHARACTERS:,} characters"))
        else:
            path = source.unpacked.get(file_name) or images / file_name
            if tagged and not source.literal:
                own = _split_tags(own)
            try:
                kept = tuple(dict.fromkeys(own) if tagged else own)
                photos.append(Photo(file_name, path, *photo_size(path), kept, tagged, ids.get(file_name)))
            except UnreadablePhoto as error:
                skipped.append(Skipped(file_name, error.reason))
    skipped += source.skipped
    if not any(photo.captions for photo in photos):
        cause = "has a caption or tag" if index.file_names else "was found"
        advice = "Check that --images is the folder of photos and that the names in the captions are theirs."
        head = f"No usable photo in {images} {cause}, reading {source.description}."
        raise CapdetError("\n".join([head, *describe_skipped(skipped), advice]))
    return Collection(photos, skipped, source.description)


def _split_tags(texts: Iterable[str]) -> list[str]:
    return [tag.strip() for text in texts for tag in re.split(r"[,;|\n]", text) if tag.strip()]
