"""A run's photos, each with the boxes that the run proposes for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from capdet_d2.errors import CapdetError
from capdet_d2.outputs.training_boxes import BoxedPhoto, read_training_boxes
from capdet_d2.progress import say
from capdet_d2.storage.corrections import Correction, NamedBox
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.run_folder import ClassInfo, RunFolder


class Proposal(NamedTuple):
    box: NamedBox
    score: float | None  # A box that the user gave has none.
    is_sure: bool = True  # It reaches its class's threshold.


@dataclass(frozen=True)
class Photo:
    digest: str
    file_name: str
    path: Path
    size: tuple[int, int]
    captions: list[str] = field(default_factory=list)
    named: list[str] = field(default_factory=list)  # The classes that its captions name.
    held_out: bool = False
    proposals: list[Proposal] = field(default_factory=list)  # The best first.

    @property
    def names(self) -> list[str]:
        """The classes that it is thought to show."""
        return list(dict.fromkeys([*self.named, *(own.box.name for own in self.proposals if own.is_sure)]))

    @property
    def is_boxed(self) -> bool:
        """Whether the run learned it from real boxes alone."""
        return bool(self.proposals) and all(own.score is None for own in self.proposals)

    def uncorrected(self) -> Correction:
        return Correction(self.file_name, *self.size)


def read_photos(run: RunFolder, images: Path | None = None) -> dict[str, Photo]:
    """Those whose files are there, by their digests. `images` is their folder, if they have been moved."""
    classes, trained = run.finished_info().classes, read_training_boxes(run, images)
    present = [photo for photo in trained if photo.path.is_file()]
    if not present:
        raise CapdetError(f"The photos of {run.path} are not where they were. Name their folder with --images.")
    if gone := len(trained) - len(present):
        say(f"{gone:,} of the run's {len(trained):,} photos are gone. --images names the folder of moved ones.")
    photos = (_for_review(photo, classes) for photo in present)
    return {photo.digest: photo for photo in photos}


def _for_review(photo: BoxedPhoto, classes: Sequence[ClassInfo]) -> Photo:
    proposals = []
    for box in sorted(photo.boxes, key=lambda box: -(1 if box.score is None else box.score)):
        entry, (x, y, width, height) = classes[box.label], box.bbox
        if width > 0 and height > 0 and (box.score is None or not box.crowd):
            is_sure = box.score is None or box.score >= entry.threshold
            proposals.append(Proposal(NamedBox(entry.name, (x, y, width, height), box.crowd), box.score, is_sure))
    digest = photo.digest or file_digest(photo.path)  # Format 1 did not store it.
    named = [classes[label].name for label in photo.labels]
    return Photo(digest, photo.file_name, photo.path, photo.size, photo.captions, named, photo.held_out, proposals)
