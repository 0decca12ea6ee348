"""Reading files of captions: one, or several that are the parts of a dataset, such as a table for each split."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.readers.cells import Table
from capdet_d2.readers.delimited import read_delimited
from capdet_d2.readers.folders import folder_of
from capdet_d2.readers.json_captions import read_json_captions
from capdet_d2.readers.layout import find_places
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.parquet import read_parquet
from capdet_d2.readers.records import AmbiguousInput, Reading, ReadOptions
from capdet_d2.readers.splits import split_named, split_of_file
from capdet_d2.readers.tables import read_tables
from capdet_d2.readers.text_files import read_text
from capdet_d2.readers.workbooks import WORKBOOK_SUFFIXES, read_workbook


class Part(NamedTuple):
    """What one file or sheet says."""

    name: str  # Of the file, from the folder that was searched.
    sheet: str
    reading: Reading

    def names_photos(self, index: PhotoIndex) -> bool:
        own = self.reading
        return any(entry.texts and (entry.name in own.unpacked or entry.name in index) for entry in own.entries)


def read_parts(
    folder: Path, names: list[str], index: PhotoIndex, options: ReadOptions
) -> tuple[list[Part], dict[str, CapdetError]]:
    """What the files hold, and the fault of each that cannot be read."""
    parts, faults = [], {}
    alike: dict[tuple[str, ...], list[tuple[str, Table]]] = defaultdict(list)
    for name in names:
        try:
            content = _load(folder / name, index, options)
        except CapdetError as error:
            faults[name] = error
            continue
        if isinstance(content, Reading):
            parts.append(Part(name, "", content))
        else:
            for table in content:
                alike[tuple(table.columns)].append((name, table))
    for group in alike.values():
        try:
            readings = read_tables([table for _, table in group], index, options)
        except CapdetError as error:
            if not isinstance(faults.get(group[0][0]), AmbiguousInput):
                faults[group[0][0]] = error
            continue
        parts += [Part(name, table.sheet, reading) for (name, table), reading in zip(group, readings, strict=True)]
    return sorted(parts, key=lambda part: part.name), faults


def read_caption_file(path: Path, index: PhotoIndex, options: ReadOptions) -> Reading:
    parts, faults = read_parts(path.parent, [path.name], index, options)
    if faults and (not parts or isinstance(faults[path.name], AmbiguousInput)):
        raise faults[path.name]
    parts = [part for part in parts if part.names_photos(index)] or parts[:1]
    if len({part.reading.description.rpartition("(columns")[2] for part in parts}) > 1:
        sheets = examples((part.sheet for part in parts), 10)
        raise AmbiguousInput(f"{path} has captions on several sheets: {sheets}. Choose with --caption-column.")

    home = path.absolute().parent
    inside = home.relative_to(index.root.absolute()).parts if home.is_relative_to(index.root.absolute()) else ()
    readings = [_placed(part, "".join(f"{folder}/" for folder in inside), index) for part in parts]
    return _joined([_in_split(own, split_of_file(part.sheet)) for part, own in zip(parts, readings, strict=True)])


def join_parts(parts: list[Part], index: PhotoIndex) -> Reading | None:
    """None if they are rival accounts of the same photos."""
    places = find_places([*index.file_names, *(part.name for part in parts)])
    readings = []
    described: set[str] = set()
    for part in parts:
        split = split_of_file(part.sheet) or places[folder_of(part.name)].split
        split = split or split_of_file(part.name.rpartition("/")[2])
        reading = _in_split(_placed(part, folder_of(part.name), index), split)
        readings.append(reading)
        if len(parts) > 1 and not reading.unpacked:
            photos = set(index.match(entry.name for entry in reading.entries if entry.texts)[0].values())
            if photos & described:
                return None
            described |= photos
    return _joined(readings)


def _load(path: Path, index: PhotoIndex, options: ReadOptions) -> list[Table] | Reading:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return [read_parquet(path, index)]
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook(path, index, options)
    if suffix == ".numbers":
        raise CapdetError(f"{path} is a Numbers document. Export it as Excel or CSV, and give that file.")
    text = read_text(path, options.encoding)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return read_json_captions(path, text, index, options)
    return [read_delimited(path, text, index, options)]


def _placed(part: Part, folder: str, index: PhotoIndex) -> Reading:
    """A file among photos names those of its own folder, and train.csv those in train/, if there is one."""
    stem = part.sheet or Path(part.name).stem
    namesake = f"{folder}{stem}/" if split_named(stem) else folder
    home = next((own for own in (namesake, folder) if any(name.startswith(own) for name in index.file_names)), "")
    if not home or part.reading.unpacked:
        return part.reading
    local = PhotoIndex(index.root / home, [name[len(home) :] for name in index.file_names if name.startswith(home)])
    found = local.match(entry.name for entry in part.reading.entries)[0]
    # A bare name that is missing here must not find its twin in another split.
    entries = [
        entry._replace(name=home + found.get(entry.name, entry.name))
        if entry.name in found or (found and home == folder and not re.search(r"[/\\]", entry.name))
        else entry
        for entry in part.reading.entries
    ]
    return replace(part.reading, description=folder + part.reading.description, entries=entries)


def _in_split(reading: Reading, split: str | None) -> Reading:
    if split is None:
        return reading
    return replace(reading, entries=[entry._replace(split=entry.split or split) for entry in reading.entries])


def _joined(readings: list[Reading]) -> Reading:
    if len(readings) == 1:
        return readings[0]
    description = examples(reading.description for reading in readings)
    if len({reading.tagged for reading in readings}) > 1:
        raise AmbiguousInput(f"Some files hold tags and others captions: {description}. Name one with --captions.")
    entries, unpacked = [], {}
    for number, reading in enumerate(readings):
        renamed = {name: f"part-{number}/{name}" if name in unpacked else name for name in reading.unpacked}
        entries += [entry._replace(name=renamed.get(entry.name, entry.name)) for entry in reading.entries]
        unpacked.update({renamed[name]: path for name, path in reading.unpacked.items()})
    skipped = [item for reading in readings for item in reading.skipped]
    return replace(readings[0], description=description, entries=entries, skipped=skipped, unpacked=unpacked)
