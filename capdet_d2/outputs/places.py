"""Where results may be written without harm to the user's files."""

from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path, PurePosixPath

from capdet_d2.errors import CapdetError
from capdet_d2.progress import say
from capdet_d2.readers.names import fold
from capdet_d2.storage.ownership import Manifest

_LONGEST_STEM_BYTES = 230  # File systems allow 255, which leaves room for a number and an ending.


def check_replaceable(manifest: Manifest, paths: Sequence[Path], overwrite: bool) -> None:
    """For a command that replaces even its own files only with --overwrite."""
    manifest.check(paths, allow_edited=True)
    for path in paths:
        if path.exists() and not overwrite:
            raise CapdetError(f"{path} exists. Give another --output, or replace it with --overwrite.")


def manifest_for_file(path: Path) -> Manifest:
    """For an --output that is a single file. A run's files are ours too, but only training may replace them."""
    from capdet_d2.storage.run_folder import RunFolder  # It needs Detectron2, which the rest here must not.

    if path.is_dir():
        raise CapdetError(f"{path} is a folder. Give --output the name of a file.")
    run = RunFolder(path.parent)
    if path in run.results() and run.info_file.exists():
        raise CapdetError(f"{path} is part of a run. Give another --output.")
    return Manifest.beside(path)


def discard(manifest: Manifest, paths: Iterable[Path]) -> None:
    if kept := manifest.discard(paths):
        say(f"Files that you may have edited were moved to {kept}.")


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
