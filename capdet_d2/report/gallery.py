"""The report's pictures. They are kept in the run folder, so that the report outlives the photos."""

import base64
import io
import json
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from capdet_d2.inference.detector import Detector
from capdet_d2.maps.examples import cover
from capdet_d2.outputs.drawing import Mark, draw_map, draw_marks, marks_of
from capdet_d2.outputs.training_boxes import BoxedPhoto, TrainingBox
from capdet_d2.progress import progress_bar, say
from capdet_d2.readers import UnreadablePhoto, load_photo
from capdet_d2.storage.files import file_digest, write_json
from capdet_d2.storage.run_folder import FORMAT, RunFolder
from capdet_d2.storage.sequences import picked
from capdet_d2.threads import prefetched

KEPT_IN = "report_pictures.json"
MOST_CLASSES = 100  # Those with the most boxes get pictures.
BOX_EXAMPLES = 3  # Of the best, and as many of the doubtful.
DETECTED_PHOTOS = 24  # In all, though each class gets one, and at most three.
MOST_PHOTOS = 3000  # The examples are chosen among so many.
SMALL, LARGE = 240, 360


class Figure(NamedTuple):
    label: int
    kind: str  # best, doubtful, map or detections
    jpeg: str  # In base64.
    file_name: str
    caption: str
    held_out: bool


def gallery(run: RunFolder, photos: Sequence[BoxedPhoto], detector: Detector | None = None) -> list[Figure]:
    """The kept figures if they are of this model and complete; else new ones, unless fewer photos are left."""
    model = file_digest(run.model_file)
    kept, is_complete = _kept(run, model)
    if is_complete:
        return kept
    painter = _Painter(run, _sample(photos), detector)
    figures = painter.paint()
    if painter.missed:
        say("The report lacks some pictures, because training photos are gone. Name their folder with --images.")
    if len(figures) < len(kept):
        return kept
    write_json(run.path / KEPT_IN, {"key": [FORMAT, model], "complete": not painter.missed, "figures": figures})
    return figures


def _sample(photos: Sequence[BoxedPhoto]) -> list[BoxedPhoto]:
    """Some of each class, both of those that trained and of those that were held out."""
    groups = defaultdict[tuple[int, bool], array](lambda: array("q"))
    for index, photo in enumerate(photos):
        for label in photo.labels:
            groups[label, photo.held_out].append(index)
    return list(picked(photos, cover(list(map(np.array, groups.values())), np.arange(len(photos)), MOST_PHOTOS)))


def _kept(run: RunFolder, model: str) -> tuple[list[Figure], bool]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads((run.path / KEPT_IN).read_bytes())
        if content["key"][0] <= FORMAT and content["key"][1] == model:
            return [Figure(*figure) for figure in content["figures"]], content["complete"]
    return [], False


class _Painter:
    def __init__(self, run: RunFolder, photos: list[BoxedPhoto], detector: Detector | None) -> None:
        self.run, self.photos, self.detector = run, photos, detector
        self.classes = run.finished_info().classes
        self.missed = False

    def paint(self) -> list[Figure]:
        boxed, showing = defaultdict(list), defaultdict(list)
        for photo in self.photos:
            for box in photo.boxes:
                if box.score is not None:
                    boxed[box.label].append((photo, box))
            for label in photo.labels:
                showing[label].append(photo)
        labels = sorted(showing, key=lambda label: -self.classes[label].pseudo_boxes)[:MOST_CLASSES]
        each = min(max(DETECTED_PHOTOS // max(len(labels), 1), 1), 3)
        figures: list[Figure] = []
        used: set[Path] = set()
        with progress_bar("report", len(labels)) as bar:
            of_boxes = prefetched(lambda label: self._box_figures(boxed[label]), labels)
            for label, own in zip(labels, of_boxes, strict=True):
                figures += own
                # First those whose captions name it, that training never saw, and that no other class has shown.
                fresh_first = sorted(
                    showing[label], key=lambda p: (not self._naming(label, p), not p.held_out, p.path in used)
                )
                for photo, pair in islice(self._detection_figures(label, fresh_first), each):
                    used.add(photo.path)
                    figures += pair
                bar.update()
        return figures

    def _box_figures(self, boxed: list[tuple[BoxedPhoto, TrainingBox]]) -> list[Figure]:
        ranked = sorted(boxed, key=lambda pair: -(pair[1].score or 0))
        half = (len(ranked) + 1) // 2
        best, doubtful = self._drawn("best", ranked[:half]), self._drawn("doubtful", ranked[half:][::-1])
        return [*islice(best, BOX_EXAMPLES), *islice(doubtful, BOX_EXAMPLES)]

    def _drawn(self, kind: str, boxed: list[tuple[BoxedPhoto, TrainingBox]]) -> Iterator[Figure]:
        seen = set()
        for photo, box in boxed:
            if photo.path in seen:
                continue
            seen.add(photo.path)
            try:
                photo.check()
                mark = Mark(photo.shares(box), self.classes[box.label].name, box.score, box.label)
                yield self._figure(
                    box.label, kind, draw_marks(load_photo(photo.path, SMALL // 2), [mark], SMALL), photo
                )
            except UnreadablePhoto:
                self.missed = True

    def _detection_figures(self, label: int, photos: list[BoxedPhoto]) -> Iterator[tuple[BoxedPhoto, list[Figure]]]:
        for photo in photos:
            try:
                photo.check()
                self.detector = self.detector or Detector.load(self.run.path)
                (finding,) = self.detector.examine(photo.path, maps=[self.classes[label].name])
                if isinstance(finding, UnreadablePhoto):
                    raise finding
            except UnreadablePhoto:
                self.missed = True
                continue
            assert finding.view
            heat = draw_map(finding.photo, finding.view.maps[0], SMALL)
            found = draw_marks(finding.photo, marks_of(finding.instances, self.detector.classes), LARGE)
            yield photo, [self._figure(label, "map", heat, photo), self._figure(label, "detections", found, photo)]

    def _naming(self, label: int, photo: BoxedPhoto) -> str:
        """The first caption that has one of the class's words, if any."""
        words = self.classes[label].words
        return next((caption for caption in photo.captions if any(word in caption.casefold() for word in words)), "")

    def _figure(self, label: int, kind: str, picture: Image.Image, photo: BoxedPhoto) -> Figure:
        caption = self._naming(label, photo) or next(iter(photo.captions), "")
        jpeg = io.BytesIO()
        picture.save(jpeg, "JPEG", quality=70, optimize=True)
        encoded = base64.b64encode(jpeg.getvalue()).decode()
        return Figure(label, kind, encoded, photo.file_name, caption[:300], photo.held_out)
