"""Choosing a table's columns, and turning its rows into entries. Every tabular format ends here."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped, examples
from capdet_d2.readers.names import PhotoIndex, fold
from capdet_d2.readers.records import Entry, Reading, ReadOptions

_IMAGE_COLUMN = re.compile(r"(image|img|photo|picture|file)s?(file)?(name|path|id|url)?|(rel(ative)?)?path")
# From the surest names to the least sure. Numbered columns, such as caption_1 and caption_2, are read together.
_CAPTION_COLUMNS = (
    re.compile(r"(image|photo)?captions?(text)?"),
    re.compile(r"texts?|txt|(image|photo)?descriptions?|sentences?|comments?|alt(text)?|prompt|raw"),
)
_TAG_COLUMN = re.compile(r"tags?|keywords?|labels?|class(es|name)?|categor(y|ies)")
_FOLDER_COLUMNS = ("filepath", "folder", "directory", "dir", "subfolder")
_YES = {"1", "true", "yes", "y", "x", "✓", "✔", "wahr", "vrai", "verdadero", "ja", "oui"}
_NO = {"", "0", "-1", "-", "false", "no", "n", "falsch", "faux", "falso", "nein", "non"}
_NOT_TAGS = ("", "id", "index", "unnamed", "column")
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: Sequence[Sequence[Any]]  # Each as long as `columns`.


def as_table(path: Path, records: list[Any]) -> Table:
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise CapdetError(f'{path}: record {number} is not an object such as {{"file_name": …, "caption": …}}.')
    columns = list(dict.fromkeys(key for record in records for key in record))
    return Table(path, columns, [tuple(record.get(key) for key in columns) for record in records])


def column_key(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", fold(name))


def is_usual_column(name: str) -> bool:
    return is_text_column(name) or bool(_IMAGE_COLUMN.fullmatch(column_key(name)))


def is_text_column(name: str) -> bool:
    return any(pattern.fullmatch(_unnumbered(name)) for pattern in (*_CAPTION_COLUMNS, _TAG_COLUMN))


def texts_of(cell: Any) -> tuple[str, ...]:
    """The non-empty texts in a cell, which may hold a list."""
    if isinstance(cell, str):
        cell = cell.strip()
        if cell.startswith(('["', "['")) or cell == "[]":  # A list that pandas or a script wrote into one cell.
            for parse in (json.loads, ast.literal_eval):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    return texts_of(parse(cell))
        return (cell,) if cell else ()
    if isinstance(cell, list | tuple):
        return tuple(text for item in cell for text in texts_of(item))
    if isinstance(cell, dict):
        keys = [key for key in cell if any(pattern.fullmatch(column_key(str(key))) for pattern in _CAPTION_COLUMNS)]
        if not keys:
            raise CapdetError(f"Expected text, but found an object with the keys {examples(map(str, cell), 10)}.")
        return texts_of(cell[keys[0]])
    return () if cell is None or cell != cell else (str(cell),)  # NaN is how pandas writes an empty cell.


def read_table(table: Table, index: PhotoIndex, options: ReadOptions) -> Reading:
    if not table.rows:
        raise CapdetError(f"{table.path} has no rows. It needs one a caption, with the photo's name and the text.")
    image = _image_column(table, index, options)
    others = [column for column in range(len(table.columns)) if column != image]
    chosen, tagged = text_columns(table, others, options)
    flags = []
    if not chosen:
        # Judge by the rows of photos, which leaves out a row of totals.
        photo_rows = replace(table, rows=[row for row in table.rows if _name_in(row[image]) in index] or table.rows)
        flags = _flag_columns(photo_rows, others, options)
        chosen = [] if flags else _only_text_column(photo_rows, others)
    folder = next((column for column in others if column_key(table.columns[column]) in _FOLDER_COLUMNS), None)
    entries, skipped = [], []
    for row in table.rows:
        name = _name_in(row[image])
        texts = tuple(text for column in chosen for text in texts_of(row[column]))
        texts += tuple(table.columns[column] for column in flags if _flag(row[column]) in _YES)
        if folder is not None and row[folder] and f"{row[folder]}/{name}" in index:
            name = f"{row[folder]}/{name}"
        if name:
            entries.append(Entry(name, texts))
        elif texts:
            skipped.append(Skipped(texts[0], "row names no photo"))
    used = examples([table.columns[column] for column in (image, *chosen, *flags)], 8)
    return Reading(f"{table.path.name} (columns: {used})", entries, tagged or bool(flags), skipped, literal=bool(flags))


def text_columns(table: Table, columns: list[int], options: ReadOptions) -> tuple[list[int], bool]:
    """The columns whose names say that they hold the text, and whether it is tags."""
    if options.caption_column:
        chosen = [_named(table, options.caption_column, "--caption-column")]
        return chosen, bool(_TAG_COLUMN.fullmatch(_unnumbered(table.columns[chosen[0]])))
    for pattern in (_TAG_COLUMN, *_CAPTION_COLUMNS) if options.tags else (*_CAPTION_COLUMNS, _TAG_COLUMN):
        named = [column for column in columns if pattern.fullmatch(_unnumbered(table.columns[column]))]
        chosen = [column for column in named if any(row[column] not in (None, "") for row in table.rows)]
        if len({_unnumbered(table.columns[column]) for column in chosen}) > 1:
            _refuse(table, "several columns could hold the captions", "--caption-column")
        if chosen:
            return chosen, pattern is _TAG_COLUMN
    return [], False


def _image_column(table: Table, index: PhotoIndex, options: ReadOptions) -> int:
    if options.image_column:
        return _named(table, options.image_column, "--image-column")
    sample = table.rows[:: max(1, len(table.rows) // _SAMPLE_ROWS)]
    ranks = []
    for column, title in enumerate(table.columns):
        names = [_name_in(row[column]) for row in sample]
        found = [name for name in names if name in index]
        # A row number can fit a numbered photo by chance, so whole names and usual titles come first.
        whole = any("." in name for name in found)
        ranks.append((whole, bool(found), bool(_IMAGE_COLUMN.fullmatch(column_key(title))), len(found)))
    best = [column for column, rank in enumerate(ranks) if rank == max(ranks)]
    if not any(max(ranks)):
        _refuse(table, f"no column names a photo in {index.root}", "--image-column")
    meanings = set()
    for column in best:
        names = [_name_in(row[column]) for row in sample]
        found_names = index.match(names)[0]
        meanings.add(tuple(found_names.get(name) for name in names))
    if len(meanings) > 1:
        _refuse(table, "several columns name photos", "--image-column")
    return best[0]


def _flag_columns(table: Table, columns: list[int], options: ReadOptions) -> list[int]:
    """The columns of a table that has one for each tag, with yes or no in the cells."""
    flags, faults, has_prose = [], [], False
    for column in columns:
        if _unnumbered(table.columns[column]) in _NOT_TAGS:
            continue
        cells = [_flag(row[column]) for row in table.rows]
        odd = [cell for cell in cells if cell not in _YES and cell not in _NO]
        is_numbering = len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))
        if not odd:
            flags += [] if _YES.isdisjoint(cells) else [column]
        elif len(odd) * 2 <= len(cells) and not _YES.isdisjoint(cells) and not is_numbering:
            faults.append(f"the tag column '{examples([table.columns[column]])}' holds '{examples(odd[:1])}'")
        else:
            has_prose = has_prose or any(" " in cell for cell in odd)
    if has_prose and not options.tags:
        if len(flags) > 1:
            _refuse(table, "it has both text and columns of tags (to use these, add --tags)", "--caption-column")
        return []
    if faults:
        _refuse(table, f"{faults[0]}, where 1 or 0 is expected", "--caption-column")
    return flags


def _only_text_column(table: Table, columns: list[int]) -> list[int]:
    worded = [column for column in columns if any(re.search(r"[^\W\d]", _flag(row[column])) for row in table.rows)]
    if not worded or any(_CAPTION_COLUMNS[0].fullmatch(_unnumbered(title)) for title in table.columns):
        _refuse(table, "the captions are missing or empty", "--caption-column")
    if len(worded) > 1:
        _refuse(table, "cannot tell which column holds the captions", "--caption-column")
    return worded


def _named(table: Table, name: str, flag: str) -> int:
    if name in table.columns:
        return table.columns.index(name)
    keys = [column_key(column) for column in table.columns]
    if column_key(name) not in keys:
        _refuse(table, f"there is no column '{name}'", flag)
    return keys.index(column_key(name))


def _refuse(table: Table, cause: str, flag: str) -> NoReturn:
    raise CapdetError(f"{table.path}: {cause}. Its columns are: {examples(table.columns, 40)}. Name one with {flag}.")


def _unnumbered(name: str) -> str:
    return column_key(name).rstrip("0123456789")


def _name_in(cell: Any) -> str:
    cell = cell.get("path") if isinstance(cell, dict) else cell  # The datasets library's image column.
    return str(cell).strip() if isinstance(cell, str | int) else ""


def _flag(cell: Any) -> str:
    text = "" if cell is None else str(cell).strip().lower()
    with suppress(ValueError, OverflowError):  # Spreadsheets also write 1 as 1.00 or 1,0.
        if (number := float(text.replace(",", "."))) == int(number):
            return str(int(number))
    return text
