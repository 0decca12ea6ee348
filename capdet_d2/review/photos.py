"""A run's photos, each with the boxes that the run proposes for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from capdet_d2.errors import CapdetError
from capdet_d2.outputs.drawing import fitted
from capdet_d2.outputs.training_boxes import BoxedPhoto, read_training_boxes
from capdet_d2.progress import say
from capdet_d2.readers import UnreadablePhoto, load_photo
from capdet_d2.storage.corrections import Correction, NamedBox
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.photo_files import is_there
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
    is_boxed: bool = False  # Training was given all its boxes.

    @property
    def names(self) -> list[str]:
        """The classes that it is thought to show."""
        return list(dict.fromkeys([*self.named, *(own.box.name for own in self.proposals if own.is_sure)]))

    def uncorrected(self) -> Correction:
        return Correction(self.file_name, *self.size)

    def check(self) -> None:
        """Raises UnreadablePhoto unless the file is the one that was trained on. Corrections go by its digest."""
        try:
            is_same = file_digest(self.path) == self.digest
        except OSError as error:
            raise UnreadablePhoto(f"Cannot read {self.path}.", "photo is gone, or cannot be read") from error
        if not is_same:
            raise UnreadablePhoto(f"{self.path} has changed.", "photo has been changed since the training")

    def load(self, longest: int) -> Image.Image:
        """Upright, and at most `longest` pixels along."""
        self.check()
        image = load_photo(self.path, max(longest * min(self.size) // max(self.size), 1))
        return image if max(image.size) <= longest else fitted(image, longest)


def read_photos(run: RunFolder, images: Path | None = None) -> dict[str, Photo]:
    """Those whose files are there, by their digests. `images` is their folder, if they have been moved."""
    classes, trained = run.finished_info().classes, read_training_boxes(run, images)
    present = [photo for photo in trained if is_there(photo.path)]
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
    is_boxed = photo.has_given_boxes and len(photo.checked) == len(classes)
    return Photo(
        digest, photo.file_name, photo.path, photo.size, photo.captions, named, photo.held_out, proposals, is_boxed
    )
