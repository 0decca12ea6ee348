"""The one rule for outputs: we replace or delete only files that we recorded writing, and that are as we left them.

An output folder has a manifest, with a line of `[name, digests]` for each write. A name's last line counts. A line is
added before its file changes and allows the old content as well as the new, so a crash never disowns a file.
"""

import hashlib
import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from capdet_d2.errors import CapdetError
from capdet_d2.storage import unrecorded
from capdet_d2.storage.photo_files import open_bytes

MANIFEST = ".capdet-files"
DRAFT = ".partial-"  # How the name of a file that is not finished begins.
_ANY = "any"  # In place of a digest, while a file is being written to.
_UNKNOWN = "unknown"  # In place of a digest, for a file that may have been edited before it was recorded.


def written_by_us(folder: Path) -> set[Path]:
    """The files that commands wrote with `folder` as their output, at any depth, as `folder / name`."""
    return Manifest(folder).files() | unrecorded.drawn_pictures(folder)


def file_digest(path: Path) -> str:
    with open_bytes(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class Manifest:
    """What we wrote in `folder`. Every path given to it starts with `folder`. Reading it writes nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / MANIFEST
        self._digests: dict[str, list[str]] = {}
        self._lock = threading.Lock()
        self._is_open = False
        self._lines = 0
        self._found: dict[str, bool] = {}  # Outputs from before there were manifests, and whether users edit them.
        if self._file.is_file():
            self._read()
        else:
            self._found = {self._name(path): editable for path, editable in unrecorded.outputs(folder).items()}
            self._digests = {name: [_UNKNOWN if editable else _ANY] for name, editable in self._found.items()}

    @classmethod
    def of_run_holding(cls, path: Path) -> "Manifest | None":
        """The manifest of the run that `path` lies in, directly or under inference/."""
        if path.name.startswith(DRAFT):
            return None
        for folder in (path.parent, *(inner.parent for inner in path.parents[:2] if inner.name == "inference")):
            if (folder / "run.json").is_file() and folder / "run.json" in (manifest := cls(folder)):
                return manifest
        return None

    @classmethod
    def beside(cls, path: Path) -> "Manifest":
        """The manifest for an output that is a single file."""
        manifest = cls(path.parent)
        if path not in manifest and (editable := unrecorded.single_file(path)) is not None:
            manifest._note(path.name, [_UNKNOWN if editable else file_digest(path)])
        return manifest

    def __contains__(self, path: Path) -> bool:
        return self._name(path) in self._digests

    def files(self) -> set[Path]:
        """All that are recorded, whether or not they have been changed or deleted since."""
        return {self.folder / name for name in self._digests}

    def is_intact(self, path: Path) -> bool:
        digests = self._digests.get(self._name(path))
        if not digests or path.is_symlink() or not path.is_file():
            return False
        return _ANY in digests or file_digest(path) in digests

    def edited(self, paths: Iterable[Path]) -> list[Path]:
        return [path for path in paths if path in self and os.path.lexists(path) and not self.is_intact(path)]

    def check(self, paths: Iterable[Path], *, allow_edited: bool = False) -> None:
        """Refuses unless each path is free or ours. Call it before long work, and `discard` any edited files later."""
        advice = "Move it away, or give another --output."
        folders = set()
        for path in paths:
            folders.add(path.parent)
            if not os.path.lexists(path):
                continue
            if path not in self or path.is_dir():
                raise CapdetError(f"{path} is in the way, and capdet did not write it. {advice}")
            if not allow_edited and not self.is_intact(path):
                raise CapdetError(f"{path} has been changed since capdet wrote it. {advice}")
        for folder in folders:
            nearest = next(filter(os.path.lexists, (folder, *folder.parents)))
            if not nearest.is_dir():
                raise CapdetError(f"{nearest} is a file, where a folder is needed. {advice}")

    def put(self, draft: Path, path: Path) -> None:
        """Move the finished `draft` to `path`."""
        self.check([path])
        old = [file_digest(path)] if path.exists() else []
        self._record(path, [*old, file_digest(draft)])
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)

    def adopt(self, path: Path, *, is_growing: bool = False) -> None:
        """Record a file that a library writes for us: as it is now, or with any content while it `is_growing`."""
        self._record(path, [_ANY] if is_growing else [file_digest(path)] if path.is_file() else [])

    @contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        """For a file that is written in place, such as a log. If the process is killed, any content counts as ours."""
        self.check([path])
        self.adopt(path, is_growing=True)
        try:
            yield
        finally:
            self.adopt(path)

    def discard(self, paths: Iterable[Path]) -> Path | None:
        """Delete those of `paths` that are ours. Edited ones move to a new folder instead, which is returned."""
        names = (self.folder / f"edited-{number}" for number in count(1))
        kept = next(name for name in names if not os.path.lexists(name))
        for path in paths:
            # A manifest that came with someone else's folder must not reach through a link.
            if path not in self or not path.parent.resolve().is_relative_to(self.folder.resolve()):
                continue
            if self.is_intact(path):
                path.unlink()
            elif os.path.lexists(path):
                (kept / self._name(path)).parent.mkdir(parents=True, exist_ok=True)
                path.rename(kept / self._name(path))
            self._record(path, [])
        return kept if kept.exists() else None

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _read(self) -> None:
        with self._file.open("rb") as lines:
            for line in lines:
                self._lines += 1
                with suppress(ValueError, TypeError):  # A crash may have cut a line short.
                    name, digests = json.loads(line)
                    if not Path(name).anchor and ".." not in Path(name).parts:
                        self._note(name, list(digests))

    def _note(self, name: str, digests: list[str]) -> None:
        if digests:
            self._digests[name] = digests
        else:
            self._digests.pop(name, None)

    def _record(self, path: Path, digests: list[str]) -> None:
        with self._lock:
            if not self._is_open:
                self._open()
            with self._file.open("a", encoding="ascii") as file:
                file.write(_line(self._name(path), digests))
            self._note(self._name(path), digests)

    def _open(self) -> None:
        """Before the first new line, write down what was found unrecorded, or drop lines that no longer count."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, editable in self._found.items():
            if not editable and (self.folder / name).is_file():
                self._digests[name] = [file_digest(self.folder / name)]
        if self._found or self._lines > 2 * len(self._digests) + 1000:
            draft = self._file.with_name(f"{MANIFEST}-{os.getpid()}")
            draft.write_text("".join(_line(*entry) for entry in self._digests.items()), encoding="ascii")
            draft.replace(self._file)
        self._is_open = True


def _line(name: str, digests: list[str]) -> str:
    """The break comes first, so that a line which was cut short does not spoil the next."""
    return "\n" + json.dumps([name, digests])
