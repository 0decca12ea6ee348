"""The photos that a run learned from, read back from its folder as a training's inputs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from capdet_d2.errors import CapdetError
from capdet_d2.messages import counted, examples
from capdet_d2.outputs.training_boxes import BoxedPhoto, read_training_boxes
from capdet_d2.pipeline.annotations import annotation, outlined
from capdet_d2.pipeline.earlier import Earlier
from capdet_d2.pipeline.photos import TrainingPhoto, named_box, with_digests
from capdet_d2.progress import say
from capdet_d2.readers import Photo
from capdet_d2.storage.photo_files import file_holding, found_in, is_there
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.storage.sequences import Keyed, Lazy, picked, spooled


class Recorded:
    """`entries` are the photos that are still there, and `unchanged` their records, by digest.

    A photo that is missing is looked for in `images`. `is_in_new_folder` says that one was found there.
    """

    def __init__(self, run: RunFolder, images: Path | None) -> None:
        self.run, self.classes = run, run.finished_info().classes
        self.names = [entry.name for entry in self.classes]
        photos = read_training_boxes(run)
        missing = [(own.path, own.file_name) for own in photos if not is_there(own.path)]
        self.has_moved, self.is_in_new_folder = bool(missing), False
        if images and any(found_in(images, *own) for own in missing):
            self.is_in_new_folder = True
            photos = Lazy(partial(_followed_to, images), photos)
        photos = _still_there(photos)
        self.folder = _folder_of(photos[0])
        entries = with_digests(Lazy(self._entry, photos))
        same = np.flatnonzero([own.digest in ("", entry.digest) for entry, own in zip(entries, photos, strict=True)])
        self.unchanged = Keyed((entry.digest for entry in picked(entries, same)), picked(photos, same))
        self.entries = spooled(
            entry if entry.digest in self.unchanged else TrainingPhoto(entry.photo, entry.digest) for entry in entries
        )

    def is_fresh(self, entry: TrainingPhoto) -> bool:
        """Whether the photo is new or edited, or has other captions now."""
        return entry.digest not in self.unchanged or list(entry.photo.captions) != self.unchanged[entry.digest].captions

    def earlier(self, fresh: Collection[str]) -> Earlier:
        """The pseudo boxes of the photos with the digests `fresh` no longer hold."""
        photos, kept = self.unchanged.items(), [key for key in self.unchanged if key not in fresh]
        return Earlier(
            len(self.classes),
            frozenset(label for label, entry in enumerate(self.classes) if entry.pseudo_boxes),
            self.run.maps_file,
            held_out={key: photo.held_out for key, photo in photos},
            pseudo=Keyed(kept, Lazy(lambda key: _pseudo_fields(self.unchanged[key]), kept)),
            told={key: told for key, photo in photos if (told := photo.told())},
            checked={key: [self.names[label] for label in photo.checked] for key, photo in photos if photo.checked},
        )

    def _entry(self, own: BoxedPhoto) -> TrainingPhoto:
        """What came as a correction is left out, since the corrections file says it again."""
        photo = Photo(own.file_name, own.path, *own.size, tuple(own.captions), own.tagged, own.source_id)
        if not own.has_given_boxes:
            return TrainingPhoto(photo)
        right = [
            named_box(self.names[box.label], box.bbox, box.crowd) | {"segmentation": box.segmentation}
            for box in own.boxes
            if box.score is None
        ]
        wrong = [named_box(self.names[box.label], box.bbox) for box in own.rejected]
        entry = TrainingPhoto(photo, rejected=wrong, has_given_boxes=True)
        checked = [self.names[label] for label in own.checked]
        return replace(entry, boxes=right, checked=checked) if checked else replace(entry, confirmed=right)


def _followed_to(folder: Path, photo: BoxedPhoto) -> BoxedPhoto:
    moved = None if is_there(photo.path) else found_in(folder, photo.path, photo.file_name)
    return replace(photo, path=moved) if moved else photo


def _folder_of(photo: BoxedPhoto) -> Path:
    file = file_holding(photo.path)
    return Path(str(file).removesuffix(photo.file_name)) if file == photo.path else file.parent


def _still_there(photos: Sequence[BoxedPhoto]) -> Sequence[BoxedPhoto]:
    if gone := [photo.file_name for photo in photos if not is_there(photo.path)]:
        if 2 * len(gone) > len(photos):
            raise CapdetError(
                f"{len(gone):,} of the run's {counted(len(photos), 'photo')} are gone: {examples(gone)}. "
                "If they have moved, give their folder as --images."
            )
        say(f"Going on without {counted(len(gone), 'photo')} that the run learned from, now gone: {examples(gone)}")
    return spooled(replace(photo, path=photo.path.absolute()) for photo in photos if is_there(photo.path))


def _pseudo_fields(photo: BoxedPhoto) -> dict[str, Any]:
    annotations = [
        annotation(box.label, box.bbox, box.score)
        | ({"segmentation": box.segmentation} if box.segmentation else outlined(box.bbox, None))
        for box in photo.boxes
        if box.score is not None
    ]
    return {"annotations": annotations, "doubtful": photo.doubtful}
