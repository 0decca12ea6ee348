"""A run under review. It keeps no correction in memory, so any number of these can work on one run."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.review.edits import Action, Patch, applied
from capdet_d2.review.order import Order
from capdet_d2.review.photos import Photo, read_photos
from capdet_d2.storage.corrections import Corrections, editing_corrections, read_corrections
from capdet_d2.storage.run_folder import ClassInfo, RunFolder


class Beliefs(NamedTuple):
    """What one model of the run has to be reviewed."""

    stamp: int
    classes: list[ClassInfo]
    photos: dict[str, Photo]
    order: Order


class Session:
    def __init__(self, run: RunFolder, images: Path | None = None) -> None:
        self.run, self.images, self._lock = run, images, Lock()
        self._beliefs = self._read()

    def beliefs(self) -> Beliefs:
        """The present model's. While an update or a training replaces the run's files, the earlier ones serve."""
        with self._lock, suppress(CapdetError, OSError):
            if self._stamp() != self._beliefs.stamp:
                self._beliefs = self._read()
        return self._beliefs

    def corrections(self) -> Corrections:
        return read_corrections(self.run.corrections_file)

    def apply(self, actions: Sequence[tuple[Photo, Action | Patch]]) -> dict[str, Patch]:
        """Puts all of them on the disk, or none. Returns what takes them back, by the digest of each changed photo."""
        with editing_corrections(self.run.corrections_file) as told:
            before = {photo.digest: told.setdefault(photo.digest, photo.uncorrected()) for photo, _ in actions}
            for photo, action in actions:
                told[photo.digest] = applied(action, photo, told[photo.digest])
        return {digest: Patch.between(told[digest], old) for digest, old in before.items() if told[digest] != old}

    def _stamp(self) -> int:
        """Small enough for JavaScript to hold."""
        files = (path.stat() for path in (self.run.info_file, self.run.pseudo_boxes_file))
        return hash(tuple((file.st_ino, file.st_mtime_ns) for file in files)) % 2**50

    def _read(self) -> Beliefs:
        classes = self.run.finished_info().classes
        stamp = self._stamp() if self.run.pseudo_boxes_file.exists() else 0  # `read_photos` explains its absence.
        photos = read_photos(self.run, self.images)
        return Beliefs(stamp, classes, photos, Order(photos, classes))
