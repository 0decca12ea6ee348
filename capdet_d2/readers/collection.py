"""Joining what a source says with the photos on disk."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, describe_skipped
from capdet_d2.readers.folders import folder_of, list_files
from capdet_d2.readers.layout import find_places
from capdet_d2.readers.limits import MAX_CAPTION_CHARACTERS
from capdet_d2.readers.names import PhotoIndex, title_key
from capdet_d2.readers.photos import UnreadablePhoto, photo_size
from capdet_d2.readers.records import Collection, Photo, Reading, ReadOptions
from capdet_d2.readers.shards import is_shard_name
from capdet_d2.readers.sources import read_source
from capdet_d2.readers.splits import choose_splits
from capdet_d2.readers.tags import means_none, means_unknown, tag_splitter

_DEFAULT_OPTIONS = ReadOptions()
# No-break spaces, padding, and the halves of emoji that a cut leaves in JSON, which cannot be written as UTF-8.
_ODD_SPACE = re.compile(r"[\0\xa0\u202f\ud800-\udfff]")
_UNTAGGED = "no tags (to keep such photos as negatives, tag them 'none' or give --keep-untagged)"


@dataclass(slots=True)
class _Said:
    """All that a source says about one photo."""

    texts: list[str] = field(default_factory=list)
    image_id: int | None = None
    split: str | None = None
    says_none: bool = False


def read_collection(
    images: Path, captions: Path | None = None, options: ReadOptions = _DEFAULT_OPTIONS, classes: Iterable[str] = ()
) -> Collection:
    """The photos of a folder that training can use, with their captions or tags.

    Without `captions`, they are found in the folder. `classes`, the user's names and synonyms, settle doubtful tags.
    """
    images, known = Path(images), set(map(title_key, classes))
    if images.is_file() and is_shard_name(images.name):
        images, files = images.parent, [images.name]
    else:
        files = list_files(images)
    index = PhotoIndex(images, files)
    source = read_source(Path(captions) if captions else None, files, index, options, known)
    if source.unpacked:
        index = PhotoIndex(images, [*index.file_names, *source.unpacked])
    tagged = source.tagged or options.tags or bool(options.tag_separator)
    said, skipped = _gather(source, index)
    if tagged:
        _tidy_tags(list(said.values()), source.literal, options, known)

    paths = {}
    explained = {item.file_name for item in source.skipped}
    for file_name in sorted(name for name in index.file_names if name in said or name not in explained):
        if reason := _why_unusable(said.get(file_name), tagged, options):
            skipped.append(Skipped(file_name, reason))
        else:
            paths[file_name] = source.unpacked.get(file_name) or images / file_name
    places = find_places(index.file_names)
    declared = {path: said[name].split or places[folder_of(name)].split for name, path in paths.items()}
    splits = choose_splits(declared, options.split, "training")

    photos, left_out = [], set(splits.left_out)
    for file_name, path in paths.items():
        if path not in left_out:
            own = said[file_name]
            try:
                photos.append(Photo(file_name, path, *photo_size(path), tuple(own.texts), tagged, own.image_id))
            except UnreadablePhoto as error:
                skipped.append(Skipped(file_name, error.reason))
    skipped += source.skipped
    if not any(photo.captions for photo in photos):
        cause = "has a caption or tag" if index.file_names else "was found"
        advice = "Check that --images is the folder of photos and that the names in the captions are theirs."
        head = f"No usable photo in {images} {cause}, reading {source.description}."
        raise CapdetError("\n".join([head, *splits.notes, *describe_skipped(skipped), advice]))
    return Collection(photos, skipped, source.description, splits)


def _gather(source: Reading, index: PhotoIndex) -> tuple[dict[str, _Said], list[Skipped]]:
    found, skipped = index.match(entry.name for entry in source.entries)
    said: dict[str, _Said] = defaultdict(_Said)
    for entry in source.entries:
        if file_name := found.get(entry.name):
            own = said[file_name]
            own.texts += filter(None, (_ODD_SPACE.sub(" ", text).strip() for text in entry.texts))
            own.image_id = entry.image_id if own.image_id is None else own.image_id
            own.split = own.split or entry.split
            own.says_none |= entry.says_none
    return said, skipped


def _tidy_tags(said: list[_Said], literal: bool, options: ReadOptions, known: set[str]) -> None:
    """Leaves each tag once, without those that only say "none" or "unknown"."""
    split = None if literal else tag_splitter((text for own in said for text in own.texts), options, known)

    @cache
    def read(text: str) -> tuple[list[str], bool]:
        tags = split(text) if split else [text]
        kept = [tag for tag in tags if not means_none(tag, known) and not means_unknown(tag, known)]
        return kept, any(means_none(tag, known) for tag in tags)

    for own in said:
        readings = list(map(read, own.texts))
        own.texts = list(dict.fromkeys(tag for tags, _ in readings for tag in tags))
        own.says_none |= any(says_none for _, says_none in readings)


def _why_unusable(own: _Said | None, tagged: bool, options: ReadOptions) -> str | None:
    """A photo without a label was perhaps never looked at, so it is a negative only if its source says so."""
    if own is None:
        return "not listed with the tags" if tagged else "no caption"
    if not own.texts and not (tagged and (own.says_none or options.keep_untagged)):
        return _UNTAGGED if tagged else "no caption"
    if any(len(text) > MAX_CAPTION_CHARACTERS for text in own.texts):
        return f"caption is longer than {MAX_CAPTION_CHARACTERS:,} characters"
    return None
