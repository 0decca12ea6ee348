"""Listing the files of a folder."""

import os
from pathlib import Path

from capdet_d2.errors import CapdetError

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif", ".bmp", ".gif", ".ppm", ".pgm"),
)


def is_photo_name(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in (
        "__MACOSX",
        "@eaDir",
        "lost+found",
        "$RECYCLE.BIN",
        "System Volume Information",
    )


def list_files(folder: Path) -> list[str]:
    """Sorted relative names of all visible files. Links are followed, unless they lead back up."""
    if not folder.is_dir():
        raise CapdetError(f"{folder} is not a folder. Give the folder that holds the photos.")
    names = []
    pending: list[tuple[str, tuple[Path, ...]]] = [("", (folder.resolve(),))]
    while pending:
        prefix, trail = pending.pop()
        try:
            children = [child for child in os.scandir(folder / prefix) if not is_hidden(child.name)]
        except OSError as error:
            raise CapdetError(f"Cannot list {folder / prefix}: {error.strerror}. Check its permissions.") from error
        for child in children:
            if not child.is_dir():
                names.append(prefix + child.name)
                continue
            real = Path(child.path).resolve()
            if not any(visited.is_relative_to(real) for visited in trail):
                pending.append((f"{prefix}{child.name}/", (*trail, real)))
    return sorted(names)


def find_photos(folder: Path | str) -> list[Path]:
    """All photos under a folder, sorted, without hidden files."""
    return [Path(folder, name) for name in list_files(Path(folder)) if is_photo_name(name)]
