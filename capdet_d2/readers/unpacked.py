"""Photos that come inside shards or tables, kept as files in the cache."""

import hashlib
from pathlib import Path, PurePosixPath

from capdet_d2.errors import CapdetError
from capdet_d2.readers.folders import is_photo_name
from capdet_d2.storage import files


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


def safe_name(name: str) -> str:
    """A relative name that stays inside any folder that it is joined to."""
    return "/".join(part for part in name.replace("\\", "/").replace(":", "_").split("/") if part.strip(". "))
