"""Finding the header among a sheet's first rows, where a title or notes may come before it."""

from typing import NamedTuple

from capdet_d2.readers.columns import titled_image, titled_text
from capdet_d2.readers.folders import is_photo_name
from capdet_d2.readers.names import PhotoIndex, title_key, without_caption_number
from capdet_d2.readers.records import ReadOptions

TOP_ROWS = 100


class Row(NamedTuple):
    line: int
    cells: list[str]


def has_extension(cell: str) -> bool:
    return is_photo_name(without_caption_number(cell.strip()))


def known_columns(cells: list[str], options: ReadOptions) -> int:
    given = {title_key(name) for name in (options.image_column, options.caption_column) if name}
    return sum(titled_image(cell) or titled_text(cell) or title_key(cell) in given for cell in cells)


def find_header(top: list[Row], index: PhotoIndex, options: ReadOptions) -> tuple[list[str], int]:
    """The header's cells, empty if there is none, and the line on which the data starts."""
    wide = [row for row in top if sum(bool(cell.strip()) for cell in row.cells) > 1] or top
    # Names without an extension count only if there are no others: a column "cat" is not the photo cat.jpg.
    data = [row for row in top if any(map(has_extension, row.cells))] or [
        row for row in wide if not known_columns(row.cells, options) and any(cell in index for cell in row.cells)
    ]
    above = [row for row in wide if row.line < data[0].line] if data else wide
    if not above:
        return [], data[0].line
    header = max(reversed(above) if data else above, key=lambda row: known_columns(row.cells, options))
    return header.cells, header.line + 1
