"""The photos on which the model before an update and the one after it differ the most."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from capdet_d2.inference.detector import Detector
from capdet_d2.readers import UnreadablePhoto
from capdet_d2.review.edits import is_among
from capdet_d2.review.photos import Photo, Proposal
from capdet_d2.storage.corrections import Corrections, NamedBox

TRIED, SHOWN = 12, 4


class Compared(NamedTuple):
    photo: Photo
    before: list[Proposal]
    after: list[Proposal]

    @property
    def difference(self) -> float:
        before, after = ([own.box for own in side] for side in (self.before, self.after))
        changed = sum(not is_among(box, after) for box in before) + sum(not is_among(box, before) for box in after)
        return changed / (len(before) + len(after) + 2)


def compare(earlier: Path, run: Path, photos: Mapping[str, Photo], told: Corrections) -> list[Compared]:
    """Photos that training never saw come first, and corrected ones last, since those would flatter the new model."""
    detectors, compared = [Detector.load(folder) for folder in (earlier, run)], []
    ranked = sorted(photos.values(), key=lambda photo: (not photo.held_out, photo.digest in told, photo.digest))
    for photo in islice(ranked, TRIED):
        with suppress(UnreadablePhoto):
            photo.check()
            compared.append(Compared(photo, *(_found(detector, photo) for detector in detectors)))
    return sorted(compared, key=lambda own: -own.difference)[:SHOWN]


def _found(detector: Detector, photo: Photo) -> list[Proposal]:
    (found,) = detector.predict([photo.path], masks=False)
    names: Sequence[str] = detector.classes
    rows = zip(found.pred_classes.tolist(), found.pred_boxes.tensor.tolist(), found.scores.tolist(), strict=True)
    return [
        Proposal(NamedBox(names[label], (left, top, right - left, bottom - top)), score)
        for label, (left, top, right, bottom), score in rows
    ]
