"""An update's photos, captions and classes: those that a run has recorded, and those that the user adds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from capdet_d2 import text
from capdet_d2.data.datasets import class_synonyms
from capdet_d2.errors import CapdetError
from capdet_d2.messages import counted, examples
from capdet_d2.outputs.training_boxes import BoxedPhoto, read_training_boxes
from capdet_d2.pipeline.annotations import annotation, outlined
from capdet_d2.pipeline.class_choice import rank_words
from capdet_d2.pipeline.earlier import Earlier
from capdet_d2.pipeline.photos import TrainingPhoto, TrainingPhotos, named_box, with_digests
from capdet_d2.pipeline.prepare import open_store
from capdet_d2.pipeline.words import Classes
from capdet_d2.progress import say
from capdet_d2.readers import NoCaptions, Photo, ReadOptions, read_boxes, read_collection
from capdet_d2.readers.box_records import BoxedCollection, LabelledBox
from capdet_d2.storage.corrections import Correction, Corrections, NamedBox
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.storage.sequences import Keyed, Lazy, chained, picked, spooled
from capdet_d2.storage.stages import Timings

NEW_ABOVE = 0.8  # The share of a word's photos that must be new for it to become a class unasked.


@dataclass(frozen=True)
class Additions:
    """As the flags of `capdet update`."""

    images: Path | None = None
    captions: Path | None = None
    classes: Path | None = None
    boxes: Path | None = None
    options: ReadOptions = field(default_factory=ReadOptions)


class RunInputs:
    """`photos` and `earlier` are for `prepare`. `imported` has the added boxes."""

    def __init__(self, run: RunFolder, added: Additions) -> None:
        self.run, self.added, self.info = run, added, run.finished_info()
        self.classes: Classes = {entry.name: tuple(entry.synonyms) for entry in self.info.classes}
        self.asked = class_synonyms(added.classes, added.options.encoding) if added.classes else {}
        recorded = self._recorded()
        entries = with_digests(Lazy(self._entry, recorded))
        # A photo that was changed since is a new one.
        same = np.flatnonzero([own.digest in ("", e.digest) for e, own in zip(entries, recorded, strict=True)])
        self._before = Keyed((entry.digest for entry in picked(entries, same)), picked(recorded, same))
        self.entries = spooled(e if e.digest in self._before else TrainingPhoto(e.photo, e.digest) for e in entries)
        self.skipped: list = []
        self.folder = added.images or Path(str(recorded[0].path).removesuffix(recorded[0].file_name))
        self._read_captions()
        self.imported = self._read_boxes() if added.boxes else {}

    @cached_property
    def fresh(self) -> list[bool]:
        """A flag for each photo that is new, or has other captions now."""
        before = self._before
        return [e.digest not in before or list(e.photo.captions) != before[e.digest].captions for e in self.entries]

    def photos(self, cfg: CfgNode, corrections: Corrections) -> TrainingPhotos:
        """With the classes that were asked for, that have a box, or that the new captions bring."""
        photos = TrainingPhotos(self.entries, self.classes, list(self.classes), self.skipped)
        digests = corrections.keys() & photos.digests
        drawn = {box.name: () for key, own in corrections.items() if key in digests for box in own.boxes}
        offered = drawn | (self.asked or self._new_words(cfg, photos))
        known = text.match_names(list(offered), list(self.classes)) if offered else {}
        classes = dict(self.classes)
        for name, synonyms in offered.items():
            own = name if name in self.classes else known.get(name, name)
            classes[own] = tuple(
                dict.fromkeys([*classes.get(own, ()), *(synonyms if name in self.asked or own == name else ())])
            )
        if new := [name for name in classes if name not in self.classes]:
            say(f"New classes: {examples(new, len(new))}")
        return replace(photos, listed_classes=classes)

    def earlier(self) -> Earlier:
        names, is_fresh = list(self.classes), {e.digest for e, own in zip(self.entries, self.fresh, strict=True) if own}
        before = self._before.items()
        kept = [key for key in self._before if key not in is_fresh]
        return Earlier(
            len(names),
            frozenset(label for label, entry in enumerate(self.info.classes) if entry.pseudo_boxes),
            self.run.maps_file,
            held_out={key: photo.held_out for key, photo in before},
            pseudo=Keyed(kept, Lazy(lambda key: _pseudo_fields(self._before[key]), kept)),
            told={key: told for key, photo in before if (told := photo.told())},
            checked={key: [names[label] for label in photo.checked] for key, photo in before if photo.checked},
        )

    def _recorded(self) -> Sequence[BoxedPhoto]:
        """--images may also be the folder that the photos have moved to."""
        photos, images = read_training_boxes(self.run), self.added.images
        missing = [own.file_name for own in photos if not own.path.is_file()]
        self.has_moved, self._is_new_home = bool(missing), False
        if images and any((images / name).is_file() for name in missing):
            self._is_new_home = True
            photos = Lazy(lambda own: own if own.path.is_file() else replace(own, path=images / own.file_name), photos)
        if gone := [photo.file_name for photo in photos if not photo.path.is_file()]:
            if 2 * len(gone) > len(photos):
                raise CapdetError(
                    f"{len(gone):,} of the run's {counted(len(photos), 'photo')} are gone: {examples(gone)}. "
                    "If they have moved, give their folder as --images."
                )
            say(f"Going on without {counted(len(gone), 'photo')} that the run learned from, now gone: {examples(gone)}")
        return spooled(replace(photo, path=photo.path.absolute()) for photo in photos if photo.path.is_file())

    def _entry(self, own: BoxedPhoto) -> TrainingPhoto:
        """What came as a correction is left out, since the corrections file says it again."""
        names = list(self.classes)
        entry = TrainingPhoto(Photo(own.file_name, own.path, *own.size, tuple(own.captions), own.tagged, own.source_id))
        if not own.has_given_boxes:
            return entry
        right = [
            named_box(names[box.label], box.bbox, box.crowd) | {"segmentation": box.segmentation}
            for box in own.boxes
            if box.score is None
        ]
        entry = replace(
            entry, rejected=[named_box(names[box.label], box.bbox) for box in own.rejected], has_given_boxes=True
        )
        checked = [names[label] for label in own.checked]
        return replace(entry, boxes=right, checked=checked) if checked else replace(entry, confirmed=right)

    def _read_captions(self) -> None:
        added = self.added
        if not (added.images or added.captions):
            return
        if self._is_new_home and not added.captions:
            say("The photos have moved, and keep their captions. To add others from that folder, update once more.")
            return
        words = [word for name, own in (self.classes | self.asked).items() for word in (name, *own)]
        try:
            collection = read_collection(self.folder, added.captions, added.options, words)
        except NoCaptions:
            holds_known = any(entry.photo.path.is_relative_to(self.folder.absolute()) for entry in self.entries)
            if added.captions or not (added.boxes or holds_known):
                raise
            return
        say(collection.summary())
        self.skipped += collection.skipped
        entries = self._as_entries(collection.photos)
        read = Keyed((entry.digest for entry in entries), Lazy(lambda entry: entry.photo, entries))
        self.entries = spooled(_recaptioned(e, read[e.digest]) if e.digest in read else e for e in self.entries)
        self._add(TrainingPhoto(photo, key) for key, photo in read.items())

    def _read_boxes(self) -> Corrections:
        assert self.added.boxes
        options = self.added.options
        collection = read_boxes(
            self.added.boxes, self.folder, split=options.split, encoding=options.encoding, run=self.run.path
        )
        say(collection.summary())
        self.skipped += collection.skipped
        entries = self._as_entries([entry.photo for entry in collection.photos])
        self._add(entries)
        # A file with some of the classes says nothing about the others.
        imported, names = {}, tuple(collection.categories.values())
        has_all = set(text.match_names(names, list(self.classes)).values()) == set(self.classes)
        for entry, own in zip(entries, collection.photos, strict=True):
            right, wrong = (_named(boxes, collection) for boxes in (own.boxes, own.rejected))
            photo = own.photo
            told = Correction(photo.file_name, photo.width, photo.height, right, wrong, own.complete and has_all)
            imported[entry.digest] = replace(told, complete_for=names) if own.complete and not has_all else told
        return imported

    @staticmethod
    def _as_entries(photos: Sequence[Photo]) -> Sequence[TrainingPhoto]:
        return with_digests(Lazy(lambda photo: TrainingPhoto(replace(photo, path=photo.path.absolute())), photos))

    def _add(self, entries: Iterable[TrainingPhoto]) -> None:
        known = {entry.digest for entry in self.entries}
        self.entries = chained([self.entries, spooled(entry for entry in entries if entry.digest not in known)])

    def _new_words(self, cfg: CfgNode, photos: TrainingPhotos) -> Classes:
        """The things that the new captions name, and the earlier ones hardly did."""
        if not any(is_fresh and entry.photo.captions for entry, is_fresh in zip(self.entries, self.fresh, strict=True)):
            return {}
        store, readable = open_store(cfg, photos, Timings())
        fresh = {entry.digest for entry, is_fresh in zip(self.entries, self.fresh, strict=True) if is_fresh}
        vocabulary = rank_words(cfg, readable, store, Timings())
        new = {
            term.name
            for term in vocabulary.terms
            if sum(readable.digests[index] in fresh for index in term.photos) > NEW_ABOVE * len(term.photos)
        }
        return {name: own for name, own in vocabulary.classes(cfg.CAPDET.WORDS.MAX_CLASSES).items() if name in new}


def _recaptioned(entry: TrainingPhoto, read: Photo) -> TrainingPhoto:
    return replace(entry, photo=replace(entry.photo, captions=read.captions, tagged=read.tagged))


def _named(boxes: Sequence[LabelledBox], collection: BoxedCollection) -> list[NamedBox]:
    return [NamedBox(collection.categories[box.category_id], tuple(box.xywh), box.crowd) for box in boxes]  # type: ignore[arg-type]


def _pseudo_fields(photo: BoxedPhoto) -> dict:
    annotations = [
        annotation(box.label, box.bbox, box.score)
        | ({"segmentation": box.segmentation} if box.segmentation else outlined(box.bbox, None))
        for box in photo.boxes
        if box.score is not None
    ]
    return {"annotations": annotations, "doubtful": photo.doubtful}
