"""The photos and videos that a prediction reads, and the names that its results give them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.messages import counted, examples
from capdet_d2.progress import say
from capdet_d2.readers.folders import is_photo_name, list_files
from capdet_d2.storage.ownership import written_by_us

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".3gp")


class Source(NamedTuple):
    name: str
    path: Path


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def find_sources(inputs: Sequence[Path]) -> list[Source]:
    """Each file once, named from the folder given. If two names are then equal, all start at the common folder."""
    names: dict[Path, str] = {}
    for given in inputs:
        if not given.exists():
            raise CapdetError(f"There is no photo or folder {given}. Check the path.")
        path = Path(os.path.normpath(given.absolute()))
        if not path.exists() or not path.samefile(given):  # The path leaves a link by "..".
            path = given.resolve()
        found = {path / name: name for name in _names_in(path)} if path.is_dir() else {path: path.name}
        for file, name in found.items():
            names.setdefault(file, name)
    if not names:
        raise CapdetError(f"There is no photo or video in {examples(map(str, inputs))}. Check the path.")
    if len(set(names.values())) < len(names):
        common = os.path.commonpath(list(names))
        names = {path: path.relative_to(common).as_posix() for path in names}
    return [Source(name, path) for path, name in names.items()]


def _names_in(folder: Path) -> list[str]:
    """Its photos, or else its videos, without the pictures of earlier predictions."""
    ours = written_by_us(folder)  # The listing keeps these where the user has no photos, as in an exported dataset.
    names = [name for name in list_files(folder) if folder / name not in ours or name.startswith("images/")]
    photos, videos = list(filter(is_photo_name, names)), list(filter(is_video_name, names))
    if photos and videos:
        say(
            f"Leaving out {counted(len(videos), 'video')} among the photos: {examples(videos)}. Name any that you want."
        )
    return photos or videos
