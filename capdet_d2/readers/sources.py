"""Choosing the source of captions or tags that the flags name, or finding it in the images folder."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.readers.caption_files import Part, join_parts, read_caption_file, read_parts
from capdet_d2.readers.embedded import read_embedded
from capdet_d2.readers.folders import list_files
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import AmbiguousInput, NoCaptions, Reading, ReadOptions
from capdet_d2.readers.shards import is_shard_name, read_shards
from capdet_d2.readers.sidecars import (
    TEXT_SUFFIXES,
    find_json_sidecars,
    find_sidecars,
    read_json_sidecars,
    read_sidecars,
)
from capdet_d2.readers.splits import split_named
from capdet_d2.readers.tags import read_folder_tags
from capdet_d2.readers.workbooks import WORKBOOK_SUFFIXES

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".token", ".numbers", *WORKBOOK_SUFFIXES)
_METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def read_source(
    captions: Path | None, files: list[str], index: PhotoIndex, options: ReadOptions, known: Collection[str]
) -> Reading:
    """`files` lists the images folder, and `index` the photos among them. `known` is as for `read_folder_tags`."""
    if sum(map(bool, (captions, options.tags_from, options.embedded_captions))) > 1:
        raise CapdetError("Give only one of --captions, --tags-from and --embedded-captions.")
    if options.tags_from == "folders":
        return read_folder_tags(index, options, known)
    if options.tags_from or options.embedded_captions:
        embedded = read_embedded(files, index, options)
        return embedded.keywords if options.tags_from else embedded.captions
    if captions and is_shard_name(captions.name):
        return read_shards(captions.parent, [captions.name], options)
    if not index.file_names and (shards := list(filter(is_shard_name, files))):
        source = read_shards(index.root, shards, options)
        if captions is None or captions.is_dir():
            return source
        own = read_caption_file(captions, PhotoIndex(index.root, source.unpacked), options)
        return replace(own, unpacked=source.unpacked, skipped=own.skipped + source.skipped)
    if captions and not captions.is_dir():
        return read_caption_file(captions, index, options)
    folder, listed = (captions, list_files(captions)) if captions else (index.root, files)
    if found := _find_in_files(folder, listed, index, options):
        return found
    if captions:
        raise CapdetError(f"{captions} holds no captions for the photos in {index.root}. Name the file itself.")
    return _find_in_photos(files, index, options, known)


def _find_in_files(folder: Path, files: list[str], index: PhotoIndex, options: ReadOptions) -> Reading | None:
    names = [name for name in files if name.rpartition("/")[2].lower() in _METADATA_NAMES]
    if not names and not index.file_names:
        names = [name for name in files if name.lower().endswith(".parquet")]
    beside = None
    if not names:
        texts = find_sidecars(index.file_names, files, TEXT_SUFFIXES)
        records = find_json_sidecars(index.file_names, files)
        beside = read_sidecars(folder, files, index, options) if texts else read_json_sidecars(folder, records, options)
        if beside and len(texts) * 2 > len(index.file_names):
            return beside
        sidecars = {*texts.values(), *records.values()}
        names = [name for name in files if name not in sidecars and _may_hold_captions(name)]

    parts, faults = read_parts(folder, names, index, options)
    parts = [part for part in parts if part.names_photos(index)]
    for name, fault in faults.items():
        if _is_likely(name) and (isinstance(fault, AmbiguousInput) or not (parts or beside)):
            raise fault
    if not parts:
        return beside
    if beside and len(records) == len(index.file_names) and not texts:
        beside = None  # img2dataset writes its table's rows beside the photos too.
    if not beside and (joined := join_parts(parts, index)):
        return joined
    choices = examples([*([beside.description] if beside else []), *map(_described, parts)], 10)
    raise AmbiguousInput(f"{folder} has several sources of captions: {choices}. Name one with --captions.")


def _described(part: Part) -> str:
    return part.name.removesuffix(Path(part.name).name) + part.reading.description


def _is_likely(name: str) -> bool:
    return name.lower().endswith(_TABLE_SUFFIXES) or "caption" in name.lower()


def _may_hold_captions(name: str) -> bool:
    """Near the top of the folder, or of a split's."""
    *folders, file = name.lower().split("/")
    depth = sum(not split_named(folder) for folder in folders)
    is_text = file.endswith((*_TABLE_SUFFIXES, ".json", ".txt")) and "submission" not in file
    return is_text and (depth <= 1 if _is_likely(name) else not folders or (depth == 0 and file.endswith(".json")))


def _find_in_photos(files: list[str], index: PhotoIndex, options: ReadOptions, known: Collection[str]) -> Reading:
    """What most photos have inside them, or else the names of their folders."""
    if not index.file_names:
        raise CapdetError(f"{index.root} holds no photos (JPEG, PNG, WebP, TIFF, HEIC) or .tar shards. Check --images.")
    captions, keywords = read_embedded(files, index, options)
    inside = max([keywords] if options.tags else [keywords, captions], key=_photos_told_apart)
    if _photos_told_apart(inside) * 2 >= len(index.file_names):
        return inside
    folders = read_folder_tags(index, options, known)
    if len({entry.texts for entry in folders.entries if entry.texts or options.keep_untagged}) < 2:
        if _photos_told_apart(inside):
            return inside
        raise NoCaptions(
            f"Found no captions or tags in {index.root}. Give --captions FILE, put a .txt file beside each photo, "
            "or sort the photos into a folder for each class, with a folder 'none' for those that show none. "
            "Boxes go with --boxes."
        )
    if with_keywords := _photos_told_apart(keywords):
        raise AmbiguousInput(
            f"The photos in {index.root} are in folders, and {with_keywords:,} of them also have keywords. "
            "Choose with --tags-from folders or --tags-from keywords, or give --captions."
        )
    return folders


def _photos_told_apart(reading: Reading) -> int:
    """Those with text, unless it is one text that a camera or an agency stamped on them all."""
    texts = [entry.texts for entry in reading.entries if entry.texts]
    is_stamp = len(texts) > 1 and len(set(texts)) == 1 and (len(texts) == len(reading.entries) or not reading.tagged)
    return 0 if is_stamp else len(texts) + sum("--encoding" in item.reason for item in reading.skipped)
