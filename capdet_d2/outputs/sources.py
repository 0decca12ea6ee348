"""The photos and videos that a prediction reads, and the names that its results give them."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.messages import counted, examples
from capdet_d2.outputs.places import distinct_stems
from capdet_d2.progress import say
from capdet_d2.readers.folders import is_photo_name, list_files
from capdet_d2.storage.ownership import written_by_us

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".3gp")
_ADDRESS = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|srt)://", re.IGNORECASE)
_HOST = re.compile(r"\w+://(?:[^/?#]*@)?([\w.-]+)(?:[:/?][^@]*)?")
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,2})")


class Source(NamedTuple):
    name: str
    place: int | str  # A file, a camera's number, or a stream's address. As Paths, a million take a gigabyte.
    is_file: bool = False

    @property
    def location(self) -> Path | int | str:
        return self.path or self.place

    @property
    def path(self) -> Path | None:
        return Path(str(self.place)) if self.is_file else None

    @property
    def is_video(self) -> bool:
        return not self.is_file or is_video_name(self.name)


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_one_photo(given: str | Path) -> bool:
    """Whether it names a single photo, which may be missing."""
    if _feed(given) is not None or is_video_name(str(given)) or Path(given).is_dir():
        return False
    return Path(given).is_file() or (is_photo_name(str(given)) and not glob.has_magic(str(given)))


def feed_name(location: int | str) -> str:
    """Of an address only the host, since each other part may hold a password or a key."""
    if isinstance(location, int):
        return f"camera{location}"
    host = _HOST.fullmatch(location)
    return f"stream_{host[1].replace('.', '_')}" if host else "stream"


def find_sources(inputs: Sequence[str | Path | int]) -> list[Source]:
    """Each file once, named from the folder given, and then any cameras and streams.

    If two files' names are then equal, all start at the common folder.
    """
    names: dict[str, str] = {}
    feeds: dict[int | str, str] = {}
    for given in inputs:
        if (feed := _feed(given)) is not None:
            feeds[feed] = feed_name(feed)
            continue
        for path in map(_absolute, _matches(Path(str(given)))):
            folder, found = (path, _names_in(path)) if path.is_dir() else (path.parent, [path.name])
            for name in found:
                names.setdefault(str(folder / name), name)
    if not names and not feeds:
        raise CapdetError(f"There is no photo or video in {examples(map(str, inputs))}. Check the path.")
    if len(set(names.values())) < len(names):
        common = os.path.commonpath(list(names))
        names = {path: Path(path).relative_to(common).as_posix() for path in names}
    files = [Source(name, path, True) for path, name in names.items()]
    return [*files, *map(Source, distinct_stems(list(feeds.values())), feeds)]


def _feed(given: str | Path | int) -> int | str | None:
    if isinstance(given, int) or (isinstance(given, str) and _ADDRESS.match(given)):
        return given
    camera = _CAMERA.fullmatch(str(given))
    return int(camera[1]) if camera and not (Path(given).is_file() or Path(given).is_dir()) else None


def _matches(given: Path) -> list[Path]:
    """A path that exists is never taken for a pattern."""
    if given.exists():
        return [given]
    if not glob.has_magic(str(given)):
        raise CapdetError(f"There is no photo or folder {given}. Check the path.")
    paths = list(map(Path, sorted(glob.glob(str(given), recursive=True))))  # noqa: PTH207  (that takes no full path)
    files = [path for path in paths if path.is_file() and (is_photo_name(path.name) or is_video_name(path.name))]
    # The pictures of earlier predictions are left out, unless the pattern itself names their folder.
    spelt_out = next(index for index, part in enumerate(given.parts) if glob.has_magic(part))
    folders = {folder for path in files for folder in path.parents if len(folder.parts) > spelt_out}
    ours = {path for folder in folders for path in written_by_us(folder)}
    return [path for path in files if path not in ours] or files or [path for path in paths if path.is_dir()]


def _absolute(given: Path) -> Path:
    path = Path(os.path.normpath(given.absolute()))
    return path if path.exists() and path.samefile(given) else given.resolve()  # It may leave a link by "..".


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
