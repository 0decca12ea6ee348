"""Choosing the reader for a captions file, or finding the captions in the images folder."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.readers.delimited import read_delimited
from capdet_d2.readers.folders import list_files
from capdet_d2.readers.json_captions import read_json_captions
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.parquet import read_parquet
from capdet_d2.readers.records import Reading, ReadOptions
from capdet_d2.readers.shards import is_shard_name, read_shards
from capdet_d2.readers.sidecars import TEXT_SUFFIXES, find_sidecars, read_sidecars
from capdet_d2.readers.tags import read_folder_tags, read_keywords
from capdet_d2.readers.text_files import read_text

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".token")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")
_METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def read_source(captions: Path | None, files: list[str], index: PhotoIndex, options: ReadOptions) -> Reading:
    """`files` lists the images folder, and `index` the photos among them."""
    if captions and options.tags_from:
        raise CapdetError("Give either --captions or --tags-from, not both.")
    if options.tags_from:
        return read_folder_tags(index) if options.tags_from == "folders" else read_keywords(files, index)
    if captions and is_shard_name(captions.name):
        return read_shards(captions.parent, [captions.name], options)
    if not index.file_names and (shards := list(filter(is_shard_name, files))):
        source = read_shards(index.root, shards, options)
        if captions is None or captions.is_dir():
            return source
        own = _read_file(captions, PhotoIndex(index.root, source.unpacked), options)
        return replace(own, unpacked=source.unpacked, skipped=own.skipped + source.skipped)
    if captions and not captions.is_dir():
        return _read_file(captions, index, options)
    folder, listed = (captions, list_files(captions)) if captions else (index.root, files)
    if found := _find_captions(folder, listed, index, options):
        return found
    if captions:
        raise CapdetError(f"{captions} holds no captions for the photos in {index.root}. Name the file itself.")
    return _find_tags(files, index)


def _read_file(path: Path, index: PhotoIndex, options: ReadOptions) -> Reading:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return read_parquet(path, index, options)
    if suffix in _WORKBOOK_SUFFIXES:
        raise CapdetError(f"{path} is a workbook. Save the sheet with the captions as CSV, and give that file.")
    text = read_text(path, options.encoding)
    is_json = suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text)
    return (read_json_captions if is_json else read_delimited)(path, text, index, options)


def _find_captions(folder: Path, files: list[str], index: PhotoIndex, options: ReadOptions) -> Reading | None:
    if metadata := [name for name in files if PurePosixPath(name).name.lower() in _METADATA_NAMES]:
        return _read_metadata(folder, metadata, index, options)
    if not index.file_names and (tables := [name for name in files if name.lower().endswith(".parquet")]):
        return _joined([read_parquet(folder / name, index, options) for name in tables])
    sidecars = find_sidecars(index.file_names, files, TEXT_SUFFIXES)
    if len(sidecars) * 2 > len(index.file_names):
        return read_sidecars(folder, files, index, options)

    found = [read_sidecars(folder, files, index, options)] if sidecars else []
    faults = []
    beside = {*sidecars.values(), *find_sidecars(index.file_names, files, (".json",)).values()}
    for name in files:
        is_likely = name.lower().endswith(_TABLE_SUFFIXES + _WORKBOOK_SUFFIXES) or "caption" in name.lower()
        is_possible = name.lower().endswith((*_TABLE_SUFFIXES, *_WORKBOOK_SUFFIXES, ".json", ".txt"))
        if not is_possible or name in beside or name.count("/") > is_likely:
            continue
        try:
            source = _read_file(folder / name, index, options)
        except CapdetError as error:
            faults += [error] if is_likely else []
            continue
        if any(entry.texts and entry.name in index for entry in source.entries):
            found.append(source)
    if len(found) > 1:
        choices = examples((source.description for source in found), 10)
        raise CapdetError(f"{folder} has several sources of captions: {choices}. Name one with --captions.")
    if faults and not found:
        raise faults[0]
    return found[0] if found else None


def _read_metadata(folder: Path, names: list[str], index: PhotoIndex, options: ReadOptions) -> Reading:
    """A Hugging Face image folder, where each split's file names photos from its own folder."""
    prefixes = [name[: name.rfind("/") + 1] for name in names]
    if len(set(prefixes)) < len(names):
        raise CapdetError(f"{folder} has several metadata files: {examples(names, 10)}. Name one with --captions.")
    sources = []
    for name, prefix in zip(names, prefixes, strict=True):
        own = [photo.removeprefix(prefix) for photo in index.file_names if photo.startswith(prefix)]
        local = PhotoIndex(index.root / prefix, own)
        source = _read_file(folder / name, local, options)
        found = local.match(entry.name for entry in source.entries)[0]
        entries = [entry._replace(name=prefix + found.get(entry.name, entry.name)) for entry in source.entries]
        sources.append(replace(source, description=prefix + source.description, entries=entries))
    return _joined(sources)


def _joined(sources: list[Reading]) -> Reading:
    description = examples(source.description for source in sources)
    if len({source.tagged for source in sources}) > 1:
        raise CapdetError(f"Some files hold tags and others captions: {description}. Name one with --captions.")
    entries, unpacked = [], {}
    for number, source in enumerate(sources):
        renamed = {name: f"part-{number}/{name}" if name in unpacked else name for name in source.unpacked}
        entries += [entry._replace(name=renamed.get(entry.name, entry.name)) for entry in source.entries]
        unpacked.update({renamed[name]: path for name, path in source.unpacked.items()})
    skipped = [item for source in sources for item in source.skipped]
    return replace(sources[0], description=description, entries=entries, skipped=skipped, unpacked=unpacked)


def _find_tags(files: list[str], index: PhotoIndex) -> Reading:
    if not index.file_names:
        raise CapdetError(f"{index.root} holds no photos (JPEG, PNG, WebP, TIFF, HEIC) or .tar shards. Check --images.")
    keywords, folders = read_keywords(files, index), read_folder_tags(index)
    with_keywords = sum(bool(entry.texts) for entry in keywords.entries)
    folders_differ = len({entry.texts for entry in folders.entries}) > 1
    if with_keywords * 2 >= len(index.file_names) or (with_keywords and not folders_differ):
        return keywords
    if with_keywords:
        raise CapdetError(
            f"The photos in {index.root} are in folders, and {with_keywords:,} of them also have keywords. "
            "Choose with --tags-from folders or --tags-from keywords, or give --captions."
        )
    if folders_differ:
        return folders
    raise CapdetError(
        f"Found no captions or tags in {index.root}. Give --captions FILE, put a .txt file beside each photo, "
        "or sort the photos into a folder for each class."
    )
