"""Turning the rows of tables into entries."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, examples
from capdet_d2.readers.cells import Table, count_in, is_filled, name_in
from capdet_d2.readers.columns import TextColumns, choose_image, choose_text, titled_text
from capdet_d2.readers.names import PhotoIndex, title_key
from capdet_d2.readers.records import AmbiguousInput, Entry, Reading, ReadOptions
from capdet_d2.readers.splits import TEST, TRAIN, split_named

_FOLDER_COLUMNS = ("filepath", "folder", "directory", "dir", "subfolder")
_SPLIT_COLUMNS = ("split", "subset", "set", "partition", "splitname", "datasplit")
_PRESENCE_COLUMNS = ("confidence", "present", "presence", "ispresent", "count")
_LAST_ROWS = 5  # Where totals and footnotes stand.

Row = Sequence[Any]


def read_tables(tables: list[Table], index: PhotoIndex, options: ReadOptions) -> list[Reading]:
    """The tables have the same columns, which are chosen once: a small split may show only one class."""
    whole = replace(tables[0], rows=[row for table in tables for row in table.rows])
    if not whole.rows:
        raise CapdetError(f"{whole.path} has no rows. It needs one a caption, with the photo's name and the text.")
    if unpacked := [name for table in tables for name in table.unpacked]:
        index = PhotoIndex(index.root, [*index.file_names, *unpacked])
    image = choose_image(whole, index, options)
    last = [row for row in whole.rows[-_LAST_ROWS:] if name_in(row[image]) in index or "." in name_in(row[image])]
    whole = replace(whole, rows=[*whole.rows[:-_LAST_ROWS], *last] or whole.rows)
    others = [column for column in range(len(whole.columns)) if column != image]
    text = choose_text(whole, others, options)
    unused = {title_key(whole.columns[column]): column for column in others if column not in text.columns}
    split_of = _split_reader(whole, unused)
    return [_read_rows(table, image, text, unused, split_of, index) for table in tables]


def _read_rows(
    table: Table,
    image: int,
    text: TextColumns,
    unused: dict[str, int],
    split_of: Callable[[Row], str | None],
    index: PhotoIndex,
) -> Reading:
    folder = next((unused[key] for key in _FOLDER_COLUMNS if key in unused), None)
    # Open Images lists what a photo does not show too, with a confidence of 0.
    presence = next((unused[key] for key in _PRESENCE_COLUMNS if key in unused), None) if text.tagged else None
    entries, skipped = [], list(table.skipped)
    for row in table.rows:
        name, texts = name_in(row[image]), text.texts(row)
        if folder is not None and row[folder] and f"{row[folder]}/{name}" in index:
            name = f"{row[folder]}/{name}"
        if text.one_per_tag:
            says_none = name in index and _is_answered(table, row, text.columns)
        elif says_none := presence is not None and count_in(row[presence]) == 0:
            texts = ()
        if name:
            entries.append(Entry(name, texts, None, split_of(row), says_none))
        elif texts:
            skipped.append(Skipped(texts[0], "row names no photo"))
    used = examples([table.columns[column] for column in (image, *text.columns)], 8)
    description = f"{table.path.name}{f', {examples([table.sheet])}' if table.sheet else ''} (columns: {used})"
    return Reading(description, entries, text.tagged, skipped, table.unpacked, text.literal)


def _is_answered(table: Table, row: Row, columns: list[int]) -> bool:
    """Whether any of a row's tag columns is filled in."""
    filled = [column for column in columns if is_filled(row[column])]
    for column in filled:
        if count_in(row[column]) is None:
            raise AmbiguousInput(
                f"{table.path}: the tag column '{examples([table.columns[column]])}' holds "
                f"'{examples([str(row[column])])}', where yes, no or a count is expected. "
                "Correct it, or name the columns with --caption-column."
            )
    return bool(filled)


def _split_reader(table: Table, unused: dict[str, int]) -> Callable[[Row], str | None]:
    """Reads a column of split names, or one such as `is_valid`."""
    for key, column in unused.items():
        flag = re.fullmatch(r"(?:is|for)(\w+?)(?:image)?", key)
        if flag and (split := split_named(flag[1])):
            other = TEST if split == TRAIN else TRAIN
            return lambda row: split if count_in(row[column]) else other
        is_titled = key in _SPLIT_COLUMNS
        if is_titled or (not titled_text(key) and any(split_named(str(row[column])) for row in table.rows[:20])):
            splits = {value: split_named(value) for value in {str(row[column] or "") for row in table.rows} if value}
            if is_titled or all(splits.values()):
                return lambda row: splits.get(str(row[column]))
    return lambda _: None
