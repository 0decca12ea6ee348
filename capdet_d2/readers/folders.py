"""Listing the files of a folder."""

import os
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.storage.ownership import written_by_us

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif", ".bmp", ".gif", ".ppm", ".pgm"),
)


def is_photo_name(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in (
        "__MACOSX",
        "@eaDir",
        "lost+found",
        "$RECYCLE.BIN",
        "System Volume Information",
    )


def list_files(folder: Path, *, with_own: bool = False) -> list[str]:
    """Sorted relative names of the visible files, without those that capdet wrote among them.

    What capdet wrote with `folder` itself as the output is kept if `with_own`, or if the user has no photos beside it.
    """
    if not folder.is_dir():
        raise CapdetError(f"{folder} is not a folder. Give the folder that holds the photos.")
    names = _walk(folder)
    own = set() if with_own else _written_in(folder, "")
    own_folders = {folder_of(name) for name in own if is_photo_name(name)}
    if own and any(is_photo_name(name) and folder_of(name) not in own_folders for name in names):
        names = [name for name in names if name not in own]
    return sorted(names)


def folder_of(name: str) -> str:
    """With its closing slash, or empty at the top."""
    return name[: name.rfind("/") + 1]


def _written_in(folder: Path, prefix: str) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in written_by_us(folder / prefix)}


def _walk(folder: Path) -> list[str]:
    """Links are followed, unless they lead back up."""
    names = []
    outputs: set[str] = set()
    pending: list[tuple[str, tuple[Path, ...]]] = [("", (folder.resolve(),))]
    while pending:
        prefix, trail = pending.pop()
        try:
            children = [child for child in os.scandir(folder / prefix) if not is_hidden(child.name)]
            outputs |= _written_in(folder, prefix) if prefix else set()
        except OSError as error:
            raise CapdetError(f"Cannot list {folder / prefix}: {error.strerror}. Check its permissions.") from error
        for child in children:
            if not child.is_dir():
                names.append(prefix + child.name)
                continue
            real = Path(child.path).resolve()
            if not any(visited.is_relative_to(real) for visited in trail):
                pending.append((f"{prefix}{child.name}/", (*trail, real)))
    return [name for name in names if name not in outputs]


def find_photos(folder: Path | str) -> list[Path]:
    """All photos under a folder, sorted, without hidden files and capdet's own pictures."""
    return [Path(folder, name) for name in list_files(Path(folder)) if is_photo_name(name)]
