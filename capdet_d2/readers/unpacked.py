"""Photos that come inside shards or tables, kept as files in the cache where they cannot be read in place."""

import hashlib
from pathlib import Path, PurePosixPath
from typing import Any

from capdet_d2.errors import CapdetError
from capdet_d2.readers.folders import is_photo_name
from capdet_d2.storage import files
from capdet_d2.storage.photo_files import file_holding, open_bytes


def unpacked_dir() -> Path:
    return files.cache_dir() / "unpacked"


def unpack_photo(data: bytes, name: str) -> Path:
    """The file is named after its content, so nothing in `name` decides where it is written."""
    digest = hashlib.sha256(data).hexdigest()[:32]
    path = unpacked_dir() / digest[:2] / (digest + (PurePosixPath(name).suffix.lower() if is_photo_name(name) else ""))
    try:
        if not path.is_file() or path.read_bytes() != data:
            with files.atomic_path(path) as partial:
                partial.write_bytes(data)
    except OSError as error:
        raise CapdetError(
            f"Cannot write to {path.parent}: {error.strerror}. Free space or set CAPDET_CACHE."
        ) from error
    return path


def with_own_file(entry: dict[str, Any]) -> dict[str, Any]:
    """A dataset dict whose photo any mapper can open."""
    path = Path(entry["file_name"])
    if file_holding(path) == path:
        return entry
    with open_bytes(path) as file:
        return entry | {"file_name": str(unpack_photo(file.read(), path.name))}
