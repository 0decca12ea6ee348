"""Parquet tables, which may hold the photos themselves, as the datasets library and img2dataset write them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.readers.cells import Table
from capdet_d2.readers.folders import is_photo_name
from capdet_d2.readers.names import PhotoIndex
from capdet_d2.readers.unpacked import unpack_photo
from capdet_d2.storage.photo_files import safe_name

_PHOTO_STARTS = {b"\xff\xd8\xff": ".jpg", b"\x89PNG": ".png", b"RIFF": ".webp"}


def read_parquet(path: Path, index: PhotoIndex) -> Table:
    import pyarrow
    import pyarrow.parquet

    rows: list[list[Any]] = []
    unpacked: dict[str, Path] = {}
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file)
            columns, classes = table.schema_arrow.names, _class_names(table.schema_arrow.metadata)
            key = columns.index("key") if "key" in columns else None
            for batch in table.iter_batches(batch_size=256):
                cells = (
                    _named(column.to_pylist(), classes[title]) if title in classes else column.to_pylist()
                    for title, column in zip(columns, batch.columns, strict=True)
                )
                for row in zip(*cells, strict=True):
                    row_name = (key is not None and safe_name(str(row[key]))) or f"{path.stem}-{len(rows)}"
                    rows.append([_plain(cell, row_name, index, unpacked) for cell in row])
    except (pyarrow.ArrowException, OSError) as error:
        raise CapdetError(f"Cannot read {path} as Parquet: {error}. Check the path, or export it again.") from error
    return Table(path, columns, rows, class_columns=frozenset(classes), unpacked=unpacked)


def _class_names(metadata: dict[bytes, bytes] | None) -> dict[str, dict[int, str]]:
    """For each ClassLabel column, or list of them, the names that its numbers stand for."""
    classes = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for title, feature in json.loads((metadata or {})[b"huggingface"])["info"]["features"].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
                classes[title] = dict(enumerate(inner["names"]))
    return classes


def _named(cell: Any, names: dict[int, str]) -> Any:
    """-1, which stands for no label, becomes None."""
    if isinstance(cell, list):
        return [_named(item, names) for item in cell]
    return names.get(cell) if isinstance(cell, int) else cell


def _plain(cell: Any, row_name: str, index: PhotoIndex, unpacked: dict[str, Path]) -> Any:
    """A photo's name in place of its bytes."""
    if isinstance(cell, bytes):
        suffix = next((suffix for start, suffix in _PHOTO_STARTS.items() if cell.startswith(start)), None)
        if suffix is None:  # Some writers do not mark their text as text.
            return cell.decode(errors="replace") if len(cell) < 2**16 else None
        cell = {"bytes": cell, "path": row_name + suffix}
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
