"""A text file beside each photo."""

import re
from collections.abc import Iterable
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.messages import Skipped
from capdet_d2.readers.limits import MAX_SIDECAR_BYTES
from capdet_d2.readers.names import PhotoIndex, fold
from capdet_d2.readers.records import Entry, Reading, ReadOptions
from capdet_d2.readers.text_files import lines_of, read_text

TEXT_SUFFIXES = (".txt", ".caption")
_YOLO_LINE = re.compile(r"\d+(\s+-?[\d.]+(e-?\d+)?){4,}")


def find_sidecars(photos: Iterable[str], files: list[str], suffixes: tuple[str, ...]) -> dict[str, str]:
    """For each photo that has one, the file named `dog.jpg.txt` or `dog.txt`."""
    exact = {name for name in files if name.lower().endswith(suffixes)}
    folded = {fold(name): name for name in sorted(exact)}
    sidecars = {}
    for photo in photos:
        wanted = [stem + suffix for stem in (photo, photo.rpartition(".")[0]) for suffix in suffixes]
        if found := [name for name in wanted if name in exact] or [folded[n] for n in map(fold, wanted) if n in folded]:
            sidecars[photo] = found[0]
    return sidecars


def read_sidecars(folder: Path, files: list[str], index: PhotoIndex, options: ReadOptions) -> Reading:
    """One caption a line. `folder` is the images folder, or another that mirrors it."""
    sidecars = find_sidecars(index.file_names, files, TEXT_SUFFIXES)
    entries = [Entry(photo, ()) for photo in index.file_names if photo not in sidecars]
    skipped = []
    for photo, name in sidecars.items():
        try:
            entries.append(Entry(photo, lines_of(read_text(folder / name, options.encoding, MAX_SIDECAR_BYTES))))
        except CapdetError:
            skipped.append(Skipped(photo, "its text file is unreadable, too large or not text"))
    used = set(sidecars.values())
    skipped += [
        Skipped(n, "text file has no photo") for n in files if n.lower().endswith(TEXT_SUFFIXES) and n not in used
    ]
    lines = [line for entry in entries for line in entry.texts]
    if lines and all(_YOLO_LINE.fullmatch(line) for line in lines):
        raise CapdetError(f"The text files in {folder} hold YOLO boxes, not captions. Name captions with --captions.")
    return Reading("a text file for each photo", entries, skipped=skipped)
