"""Tables, which every tabular format becomes, and what their cells hold."""

import ast
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.names import title_key

_YES = {"true", "yes", "y", "x", "✓", "✔", "wahr", "vrai", "verdadero", "ja", "oui"}
_NO = {"-1", "-", "false", "no", "n", "falsch", "faux", "falso", "nein", "non"}
_TEXT_KEYS = ("caption", "captions", "raw", "text", "description", "sentence", "choices", "labels", "tags", "label")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: Sequence[Sequence[Any]]  # Each as long as `columns`.
    sheet: str = ""  # A workbook's sheet, or a JSON file's key.
    class_columns: frozenset[str] = frozenset()  # Those that the file itself declares to hold class names.
    skipped: list[Skipped] = field(default_factory=list)
    unpacked: dict[str, Path] = field(default_factory=dict)  # Photos that were inside the table, by name.


def as_table(path: Path, records: list[Any], sheet: str = "") -> Table:
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise CapdetError(f'{path}: record {number} is not an object such as {{"file_name": …, "caption": …}}.')
    columns = list(dict.fromkeys(key for record in records for key in record))
    return Table(path, columns, [tuple(record.get(key) for key in columns) for record in records], sheet)


def texts_of(cell: Any) -> tuple[str, ...]:
    """The non-empty texts in a cell, which may hold a list or an object."""
    if isinstance(cell, str):
        cell = cell.strip()
        if cell.startswith(('["', "['", '{"', "[{")) or cell == "[]":  # What a script wrote into one cell.
            for parse in (json.loads, ast.literal_eval):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    return texts_of(parse(cell))
        return (cell,) if cell else ()
    if isinstance(cell, list | tuple):
        return tuple(text for item in cell for text in texts_of(item))
    if isinstance(cell, dict):
        values = {title_key(str(key)): value for key, value in cell.items()}
        return next((texts_of(values[key]) for key in (*_TEXT_KEYS, "taxonomy", "name") if key in values), ())
    return () if cell is None or cell != cell else (str(cell),)  # NaN is how pandas writes an empty cell.


def count_in(cell: Any) -> int | None:
    """A whole number, with yes as 1 and no as 0. None for anything else."""
    text = str(cell).strip().lower()
    if text in _YES or text in _NO:
        return int(text in _YES)
    with suppress(ValueError, OverflowError):  # Spreadsheets also write 1 as 1.00 or 1,0.
        if (number := float(text.replace(",", "."))) == int(number) >= 0:
            return int(number)
    return None


def is_filled(cell: Any) -> bool:
    """For a cell of numbers, where R, pandas and people have their own ways to leave it blank."""
    return str(cell).strip().lower() not in ("", "none", "na", "n/a", "#n/a", "nan", "null")


def name_in(cell: Any) -> str:
    cell = cell.get("path") if isinstance(cell, dict) else cell  # The datasets library's image column.
    return str(cell).strip() if isinstance(cell, str | int) else ""
