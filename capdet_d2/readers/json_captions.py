"""Captions in JSON: COCO, Karpathy's splits, Label Studio, lists of records, JSON Lines, and maps from name to text."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, examples
from capdet_d2.readers.cells import Table, as_table, texts_of
from capdet_d2.readers.coco import coco_id, coco_images, coco_list, coco_splits
from capdet_d2.readers.columns import choose_text, titled_text
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import Entry, Reading, ReadOptions
from capdet_d2.readers.splits import split_named
from capdet_d2.readers.text_files import parse_json


def read_json_captions(path: Path, text: str, index: PhotoIndex, options: ReadOptions) -> list[Table] | Reading:
    data = _parse(path, text)
    if isinstance(data, list):
        return [as_table(path, list(map(_flat_task, data)))]
    if not isinstance(data, dict) or not data:
        raise CapdetError(f"{path} holds no captions. Expected COCO captions or a list of records.")
    if "images" in data and "annotations" in data:
        return _read_coco(path, data, options)
    if any(name in index and name != "images" for name in data):
        fields = (value if isinstance(value, dict) else {"text": value} for value in data.values())
        return [as_table(path, [own | {"file_name": name} for name, own in zip(data, fields, strict=True)])]
    lists = {
        key: value for key, value in data.items() if isinstance(value, list) and value[:1] and _is_record(value[0])
    }
    if len(lists) == 1:  # Karpathy's "images", or records under any other key.
        return [as_table(path, records) for records in lists.values()]
    if lists and all(map(split_named, lists)):
        return [as_table(path, records, key) for key, records in lists.items()]
    if all(map(_is_record, data.values())):  # What pandas writes by default.
        labels = dict.fromkeys(label for column in data.values() for label in column)
        return [Table(path, list(data), [[column.get(label) for column in data.values()] for label in labels])]
    return [as_table(path, [data])]


def _is_record(value: Any) -> bool:
    return isinstance(value, dict)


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


def _flat_task(record: Any) -> Any:
    """A task of Label Studio's full export, with a key for each question as in its short one."""
    if not (_is_record(record) and _is_record(record.get("data")) and isinstance(record.get("annotations"), list)):
        return record
    answers: dict[str, list[str]] = defaultdict(list)
    for annotation in filter(_is_record, record["annotations"]):
        results = annotation.get("result")
        if isinstance(results, list) and not annotation.get("was_cancelled"):
            for result in filter(_is_record, results):
                answers[str(result.get("from_name"))] += texts_of(result.get("value"))
    return record["data"] | answers


def _read_coco(path: Path, data: dict[str, Any], options: ReadOptions) -> Reading:
    """Captions, or categories as in COCO Camera Traps."""
    names, table = coco_images(data, path), as_table(path, coco_list(data, "annotations", path))
    titled = [column for column, title in enumerate(table.columns) if titled_text(title)]
    are_boxes = not options.tags and all(annotation.get("bbox") for annotation in data["annotations"])
    has_categories = "category_id" in table.columns and not are_boxes
    if "image_id" not in table.columns or not (titled or options.caption_column or has_categories):
        raise CapdetError(
            f"{path}: its annotations need 'image_id' and 'caption', but have [{examples(table.columns, 12)}]. "
            "Give the captions file, not the one with boxes, or name the key with --caption-column. "
            "A file of boxes goes with --boxes, or with --tags to take only their classes."
        )
    if titled or options.caption_column:
        chosen = choose_text(table, titled, options)
        said, tagged, literal = map(chosen.texts, table.rows), chosen.tagged, False
    else:
        categories = {coco_id(entry.get("id")): entry.get("name") for entry in coco_list(data, "categories", path)}
        ids = (coco_id(annotation.get("category_id")) for annotation in data["annotations"])
        said, tagged, literal = map(texts_of, map(categories.get, ids)), True, True
    texts: dict[int | str, list[str]] = defaultdict(list)
    for annotation, own in zip(data["annotations"], said, strict=True):
        texts[coco_id(annotation.get("image_id"))] += own
    splits = coco_splits(data)
    entries = [
        Entry(name, tuple(texts.pop(key, ())), key if isinstance(key, int) else None, splits.get(key))
        for key, name in names.items()
    ]
    skipped = [Skipped(f"image_id {key}", "caption for an id that 'images' lacks") for key in texts]
    kind = "categories" if literal else "captions"
    return Reading(f"{path.name} (COCO {kind})", entries, tagged, skipped, literal=literal)
