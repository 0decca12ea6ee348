"""Where results may be written without harm to the user's files."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path, PurePosixPath

from capdet_d2.errors import CapdetError
from capdet_d2.readers.names import fold

_LONGEST_STEM_BYTES = 230  # File systems allow 255, which leaves room for a number and an ending.


def is_made_by(folder: Path, command: str) -> bool:
    return _marker(folder, command).is_file()


def check_new(paths: Sequence[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise CapdetError(f"{path} exists. Give another --output, or replace it with --overwrite.")


def check_free(folder: Path, command: str) -> None:
    """Refuses a folder that holds files which `command` did not put there."""
    if folder.exists() and not is_made_by(folder, command) and (not folder.is_dir() or any(folder.iterdir())):
        raise CapdetError(f"{folder} exists, and capdet {command} did not make it. Give another --output.")


def claim(folder: Path, command: str) -> None:
    """Make `folder` and mark it as the command's own, so that a rerun may write there again."""
    check_free(folder, command)
    folder.mkdir(parents=True, exist_ok=True)
    _marker(folder, command).touch()


def distinct_stems(names: Sequence[str], separator: str = "/") -> list[str]:
    """For each file name, a path without the ending that stays inside a folder and differs from all the others.

    They differ on file systems that ignore case too.
    """
    stems = []
    for name in names:
        parts = [part for part in PurePosixPath(name).parts if part.strip("./")] or ["photo"]
        folder, slash, last = separator.join([*parts[:-1], PurePosixPath(parts[-1]).stem]).rpartition("/")
        while len(last.encode(errors="replace")) > _LONGEST_STEM_BYTES:
            last = last[1:]
        stems.append(folder + slash + last)
    wanted, taken = set(map(fold, stems)), set()
    for index, stem in enumerate(stems):
        if fold(stem) in taken:
            stems[index] = next(new for number in count(2) if fold(new := f"{stem}_{number}") not in wanted)
            wanted.add(fold(stems[index]))
        taken.add(fold(stem))
    return stems


def _marker(folder: Path, command: str) -> Path:
    return folder / f".capdet-{command}"
