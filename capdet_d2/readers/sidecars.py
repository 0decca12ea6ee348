"""A text or JSON file beside each photo."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.cells import as_table, texts_of
from capdet_d2.readers.columns import choose_text, titled_text
from capdet_d2.readers.folders import is_photo_name
from capdet_d2.readers.limits import MAX_SIDECAR_BYTES
from capdet_d2.readers.names import PhotoIndex, fold, title_key
from capdet_d2.readers.records import AmbiguousInput, Entry, Reading, ReadOptions
from capdet_d2.readers.text_files import lines_of, parse_json, read_text

TEXT_SUFFIXES = (".txt", ".caption")
_YOLO_LINE = re.compile(r"\d+(\s+-?[\d.]+(e-?\d+)?){4,}")
# Google Takeout: dog.jpg.supplemental-metadata(1).json, cut short anywhere, belongs to dog(1).jpg.
_TAKEOUT_NAME = re.compile(r"(.+)(\.\w{3,4})(?:\.[a-z-]*)?(\(\d+\))?\.json")
_TAKEOUT_LONGEST_STEM = 46


def find_sidecars(photos: Iterable[str], files: list[str], suffixes: tuple[str, ...]) -> dict[str, str]:
    """For each photo that has one, the file named `dog.jpg.txt` or `dog.txt`."""
    exact = {name for name in files if name.lower().endswith(suffixes)}
    folded = {fold(name): name for name in sorted(exact)}
    sidecars = {}
    for photo in photos:
        wanted = [stem + suffix for stem in (photo, photo.rpartition(".")[0]) for suffix in suffixes]
        if found := [name for name in wanted if name in exact] or [folded[n] for n in map(fold, wanted) if n in folded]:
            sidecars[photo] = found[0]
    return sidecars


def read_sidecars(folder: Path, files: list[str], index: PhotoIndex, options: ReadOptions) -> Reading | None:
    """One caption a line. `folder` is the images folder, or another that mirrors it. None if they hold YOLO boxes."""
    sidecars = find_sidecars(index.file_names, files, TEXT_SUFFIXES)
    entries = [Entry(photo, ()) for photo in index.file_names if photo not in sidecars]
    skipped = []
    for photo, name in sidecars.items():
        try:
            entries.append(Entry(photo, lines_of(read_text(folder / name, options.encoding, MAX_SIDECAR_BYTES))))
        except AmbiguousInput:
            raise
        except CapdetError:
            skipped.append(Skipped(photo, "its text file is unreadable, too large or not text"))
    used = set(sidecars.values())
    skipped += [
        Skipped(n, "text file has no photo") for n in files if n.lower().endswith(TEXT_SUFFIXES) and n not in used
    ]
    lines = [line for entry in entries for line in entry.texts]
    if lines and all(_YOLO_LINE.fullmatch(line) for line in lines):
        return None
    return Reading("a text file for each photo", entries, skipped=skipped)


def find_json_sidecars(photos: Iterable[str], files: list[str]) -> dict[str, str]:
    """For each photo that has one, its JSON file, named after it plainly or as Google Takeout does."""
    photos, described, cut_short = list(photos), {}, {}
    for name in files:
        if (parts := _TAKEOUT_NAME.fullmatch(name)) and is_photo_name(parts[2]):
            described[parts[1] + (parts[3] or "") + parts[2]] = name
        elif name.endswith(".json"):
            cut_short[name.removesuffix(".json")] = name
    sidecars = {}
    for photo in photos:
        start = photo[: photo.rfind("/") + 1 + _TAKEOUT_LONGEST_STEM]
        if found := described.get(photo) or described.get(photo.replace("-edited.", ".")) or cut_short.get(start):
            sidecars[photo] = found
    return sidecars | find_sidecars(photos, files, (".json",))


def read_json_sidecars(folder: Path, sidecars: dict[str, str], options: ReadOptions) -> Reading | None:
    """None if the files hold no captions or tags, as those of labelling tools do not."""
    records, skipped = {}, []
    for photo, name in sidecars.items():
        try:
            record = parse_json(read_text(folder / name, options.encoding, MAX_SIDECAR_BYTES), folder / name)
        except AmbiguousInput:
            raise
        except CapdetError:
            skipped.append(Skipped(photo, "its JSON file is unreadable or too large"))
            continue
        if isinstance(record, dict):
            records[photo] = _text_fields(record, options)
    if not any(records.values()):
        return None
    table = as_table(folder / sidecars[next(iter(records))], list(records.values()))
    chosen = choose_text(table, range(len(table.columns)), options)
    entries = [Entry(photo, chosen.texts(row)) for photo, row in zip(records, table.rows, strict=True)]
    return Reading("a JSON file for each photo", entries, chosen.tagged, skipped)


def texts_in_record(path: Path, record: Any, options: ReadOptions) -> tuple[str, ...]:
    """The captions or tags in one photo's JSON."""
    if not isinstance(record, dict) or not (fields := _text_fields(record, options)):
        return ()
    table = as_table(path, [fields])
    return choose_text(table, range(len(table.columns)), options).texts(table.rows[0])


def _text_fields(record: dict[str, Any], options: ReadOptions) -> dict[str, Any]:
    """Such files hold much else, so only a key's name can make it the text."""
    if options.caption_column:
        keys = [key for key in record if title_key(key) == title_key(options.caption_column)]
    else:
        keys = list(filter(titled_text, record))
    return {key: record[key] for key in keys if texts_of(record[key])}
