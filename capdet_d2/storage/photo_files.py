"""A photo's bytes, from a file of its own or from its place in a .tar shard.

The path of a photo in a shard is `SHARD.tar/OFFSET/NAME`, so it can be stored and passed on like any other.
"""

import errno
import io
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO


def safe_name(name: str) -> str:
    """A relative name that stays inside any folder that it is joined to."""
    return "/".join(part for part in name.replace("\\", "/").replace(":", "_").split("/") if part.strip(". "))


def place_in_shard(member: tarfile.TarInfo) -> str:
    return f"{member.offset}/{PurePosixPath(safe_name(member.name)).name}"


def file_holding(path: Path) -> Path:
    """The photo's shard, or else `path` itself."""
    shard = path.parent.parent
    return shard if shard.suffix.lower() == ".tar" and path.parent.name.isdecimal() and shard.is_file() else path


def open_bytes(path: Path) -> io.BufferedReader | io.BytesIO:
    if file_holding(path) == path:
        return path.open("rb")
    with _member(path) as (_, content):
        return io.BytesIO(content.read())


def length_of(path: Path) -> int | None:
    """In bytes, or None if the photo is not there."""
    if file_holding(path) == path:
        return path.stat().st_size if path.is_file() else None
    try:
        with _member(path) as (member, _):
            return member.size
    except FileNotFoundError:
        return None


def is_there(path: Path) -> bool:
    return length_of(path) is not None


def found_in(folder: Path, path: Path, file_name: str) -> Path | None:
    """Where a photo that lay at `path` is now, if it or its shard has moved to `folder`."""
    places = [folder / file_name]
    if path.parent.parent.suffix.lower() == ".tar":
        places += [folder.joinpath(*path.parts[start:]) for start in range(1, len(path.parts) - 2)]
    return next(filter(is_there, places), None)


@contextmanager
def _member(path: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """A shard that was written anew may have anything at the offset, so the name must agree too."""
    gone = FileNotFoundError(errno.ENOENT, "Its shard no longer holds this photo", str(path))
    with file_holding(path).open("rb") as file:
        file.seek(int(path.parent.name))
        try:
            with tarfile.open(fileobj=file, mode="r:") as shard:
                member = shard.next()
                if not member or not member.isfile() or place_in_shard(member) != "/".join(path.parts[-2:]):
                    raise gone
                yield member, shard.extractfile(member) or io.BytesIO()
        except tarfile.TarError:
            raise gone from None
