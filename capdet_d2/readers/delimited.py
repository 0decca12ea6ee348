"""CSV, TSV, Flickr token and pipe-separated files, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.cells import Table
from capdet_d2.readers.columns import titled_text
from capdet_d2.readers.folders import PHOTO_SUFFIXES
from capdet_d2.readers.headers import TOP_ROWS, Row, find_header, has_extension, known_columns
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import ReadOptions

_SEPARATORS = "\t,;|"
_PHOTO_NAME = rf"\S[^\n]{{0,255}}?(?:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})(?:#\d+)?"


def read_delimited(path: Path, text: str, index: PhotoIndex, options: ReadOptions) -> Table:
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    separator = max(_SEPARATORS, key=lambda candidate: _fit(lines, candidate, index, options))
    if not any(_fit(lines, separator, index, options)[:2]):
        # No separator sets a name apart, so try "dog.jpg A dog runs".
        spaced = [re.sub(rf"(?i)^({_PHOTO_NAME}):? +", "\\1\t", line, count=1) for line in lines]
        if spaced != lines:
            lines, separator = spaced, "\t"
    top = list(islice(_rows(lines, separator), TOP_ROWS))
    if not top:
        raise CapdetError(f"{path} is empty. It needs a row for each caption, with the photo's name and the text.")
    header, start = find_header(top, index, options)
    columns = [cell.strip() for cell in header] or [f"column {n + 1}" for n in range(_width(top, start))]
    while not columns[-1] and not any(cell.strip() for row in top for cell in row.cells[len(columns) - 1 :]):
        columns.pop()
    rows, skipped = [], []
    for line, cells in _rows(lines, separator):
        if line < start or cells == header:  # Joined files repeat their header.
            continue
        if len(cells) > len(columns):
            cells = _without_overflow(Row(line, cells), columns, separator, path, bool(header))
        elif len(cells) < len(columns) and separator == "|":
            skipped.append(Skipped(f"line {line}", "row has too few cells"))
        rows.append(cells + [""] * (len(columns) - len(cells)))
    return Table(path, columns, rows, skipped=skipped)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    """Rows that are not blank. A quotation mark that does not enclose a cell is part of the text."""
    next_row = re.compile(rf"(?i)\n\"?{_PHOTO_NAME}\"? *{re.escape(separator)}")
    position = 0
    while position < len(lines):
        start = position
        rest = (lines[number] for number in range(start, len(lines)))
        padded = f'{separator} "' in lines[start]
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=padded, strict=True)
        try:
            cells = next(reader)
            sound = reader.line_num == 1 or not any(next_row.search(cell) for cell in cells)
        except csv.Error:
            sound = False
        if not sound:
            cells = [_unquoted(cell) for cell in lines[start].rstrip("\n").split(separator)]
        position += reader.line_num if sound else 1
        if any(cell.strip() for cell in cells):
            yield Row(start + 1, cells)


def _unquoted(cell: str) -> str:
    quoted = re.fullmatch(r'\s*"([^"]*)"\s*', cell)
    return quoted[1] if quoted else cell


def _fit(lines: list[str], separator: str, index: PhotoIndex, options: ReadOptions) -> tuple[int, int, int]:
    """How well a separator sets apart the column names and the photos' names at the top of the file."""
    rows = [cells for _, cells in islice(_rows(lines[: 10 * TOP_ROWS], separator), TOP_ROWS) if len(cells) > 1]
    names = [[cell for cell in cells if _names_photo(cell, index)] for cells in rows]
    found = sum(any(cell in index for cell in cells) for cells in names)
    return found + sum(map(bool, names)), max((known_columns(cells, options) for cells in rows), default=0), len(rows)


def _names_photo(cell: str, index: PhotoIndex) -> bool:
    return not re.search("[\t;|]", cell) and (has_extension(cell) or cell in index)


def _width(top: list[Row], start: int) -> int:
    """Columns of a table without a header. In `a.jpg,red, round` the space shows that the caption goes on."""
    rows = [cells for line, cells in top if line >= start and len(cells) > 1]
    widths = [
        next((n for n in range(2, len(cells)) if cells[n].startswith(" ") and not cells[1].startswith(" ")), len(cells))
        for cells in rows
    ]
    return min(widths, default=1)


def _without_overflow(row: Row, columns: list[str], separator: str, path: Path, has_header: bool) -> list[str]:
    """A typed caption may hold the separator without quotation marks; in the last column that is unambiguous."""
    cells, last = row.cells, len(columns) - 1
    while len(cells) > len(columns) and not cells[-1].strip():
        cells = cells[:-1]
    if len(cells) > len(columns) > 2 and has_header and list(filter(titled_text, columns)) != columns[last:]:
        raise CapdetError(
            f"{path}, line {row.line}: {len(cells)} cells under {len(columns)} columns. "
            f"Put quotation marks around text that holds {separator!r}."
        )
    return [*cells[:last], separator.join(cells[last:])]
