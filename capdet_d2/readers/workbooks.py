"""Excel and LibreOffice workbooks."""

import io
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.readers.cells import Table
from capdet_d2.readers.headers import TOP_ROWS, Row, find_header
from capdet_d2.readers.limits import MAX_WORKBOOK_BYTES
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import ReadOptions
from capdet_d2.readers.text_files import read_bytes

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(path: Path, index: PhotoIndex, options: ReadOptions) -> list[Table]:
    """A table for each sheet that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path, MAX_WORKBOOK_BYTES)))
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise CapdetError(f"Cannot read {path} as a workbook: {error}. Save it again, or as CSV.") from error
    tables = []
    for name, values in sheets.items():
        numbered = (Row(line, list(map(_as_shown, cells))) for line, cells in enumerate(values, 1))
        if rows := [row for row in numbered if any(row.cells)]:
            header, start = find_header(rows[:TOP_ROWS], index, options)
            columns = header or [f"column {number + 1}" for number in range(len(rows[0].cells))]
            tables.append(Table(path, columns, [cells for line, cells in rows if line >= start], name))
    if not tables:
        raise CapdetError(f"{path} is empty. It needs a row for each caption, with the photo's name and the text.")
    return tables


def _as_shown(value: Any) -> str:
    """A workbook holds 17 as 17.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
