"""Captions in JSON: COCO, Karpathy's splits, lists of records, JSON Lines, and maps from name to text."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, examples
from capdet_d2.readers.coco import coco_id, coco_images, coco_list
from capdet_d2.readers.columns import Table, as_table, read_table, text_columns, texts_of
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import Entry, Reading, ReadOptions
from capdet_d2.readers.text_files import parse_json


def read_json_captions(path: Path, text: str, index: PhotoIndex, options: ReadOptions) -> Reading:
    data = _parse(path, text)
    if isinstance(data, list):
        return read_table(as_table(path, data), index, options)
    if not isinstance(data, dict) or not data:
        raise CapdetError(f"{path} holds no captions. Expected COCO captions or a list of records.")
    if "images" in data and "annotations" in data:
        return _read_coco(path, data, options)
    if any(name in index and name != "images" for name in data):
        entries = [Entry(name, texts_of(value)) for name, value in data.items()]
        return Reading(f"{path.name} (names and their captions)", entries)
    lists = [value for value in data.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:  # Karpathy's "images", or records under any other key.
        return read_table(as_table(path, lists[0]), index, options)
    if all(isinstance(value, dict) for value in data.values()):  # What pandas writes by default.
        labels = dict.fromkeys(label for column in data.values() for label in column)
        rows = [[column.get(label) for column in data.values()] for label in labels]
        return read_table(Table(path, list(data), rows), index, options)
    return read_table(as_table(path, [data]), index, options)


def _parse(path: Path, text: str) -> Any:
    first, _, rest = text.lstrip().partition("\n")
    is_json_lines = first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{")
    del first, rest
    if not is_json_lines:
        return parse_json(text, path, object_hook=_without_tokens)
    lines = enumerate(text.split("\n"), 1)
    return [parse_json(line, path, number) for number, line in lines if line.strip()]


def _without_tokens(record: dict[str, Any]) -> Any:
    """Karpathy's files repeat each sentence word by word, which would take most of the memory."""
    return record["raw"] if "raw" in record and "tokens" in record else record


def _read_coco(path: Path, data: dict[str, Any], options: ReadOptions) -> Reading:
    names = coco_images(data, path)
    table = as_table(path, coco_list(data, "annotations", path))
    chosen, tagged = text_columns(table, list(range(len(table.columns))), options)
    if not chosen or "image_id" not in table.columns:
        raise CapdetError(
            f"{path}: its annotations need 'image_id' and 'caption', but have [{examples(table.columns, 12)}]. "
            "Give the captions file, not the one with boxes, or name the key with --caption-column."
        )
    owner = table.columns.index("image_id")
    texts: dict[int | str, list[str]] = defaultdict(list)
    for row in table.rows:
        texts[coco_id(row[owner])] += texts_of([row[column] for column in chosen])
    entries = [
        Entry(name, tuple(texts.pop(key, ())), key if isinstance(key, int) else None) for key, name in names.items()
    ]
    skipped = [Skipped(f"image_id {key}", "caption for an id that 'images' lacks") for key in texts]
    return Reading(f"{path.name} (COCO captions)", entries, tagged, skipped)
