"""Parquet tables, which may hold the photos themselves, as the datasets library writes them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.readers.columns import Table, read_table
from capdet_d2.readers.folders import is_photo_name
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.records import Reading, ReadOptions
from capdet_d2.readers.unpacked import safe_name, unpack_photo


def read_parquet(path: Path, index: PhotoIndex, options: ReadOptions) -> Reading:
    import pyarrow
    import pyarrow.parquet

    rows: list[tuple[Any, ...]] = []
    unpacked: dict[str, Path] = {}
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file)
            columns = table.schema_arrow.names
            for batch in table.iter_batches(batch_size=256):
                for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    rows.append(tuple(_plain(cell, f"{path.stem}-{len(rows)}", index, unpacked) for cell in row))
    except (pyarrow.ArrowException, OSError) as error:
        raise CapdetError(f"Cannot read {path} as Parquet: {error}. Check the path, or export it again.") from error
    if unpacked:
        index = PhotoIndex(index.root, [*index.file_names, *unpacked])
    return replace(read_table(Table(path, columns, rows), index, options), unpacked=unpacked)


def _plain(cell: Any, row_name: str, index: PhotoIndex, unpacked: dict[str, Path]) -> Any:
    """A photo's name in place of its bytes."""
    if isinstance(cell, bytes):  # Some writers do not mark their text as text.
        return cell.decode(errors="replace") if len(cell) < 2**16 else None
    if not isinstance(cell, dict) or not isinstance(cell.get("bytes"), bytes):
        return cell
    name = safe_name(str(cell.get("path") or ""))
    if name in index:
        return name
    name = name if is_photo_name(name) else f"{row_name}.jpg"
    stored = unpack_photo(cell["bytes"], name)
    if unpacked.setdefault(name, stored) != stored:
        name = f"{row_name}/{name}"
        unpacked[name] = stored
    return name
