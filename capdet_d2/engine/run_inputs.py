"""An update's photos, captions and classes: those that a run has recorded, and those that the user adds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from detectron2.config import CfgNode

from capdet_d2 import text
from capdet_d2.data.datasets import class_synonyms
from capdet_d2.engine.recorded import Recorded
from capdet_d2.messages import Skipped, examples
from capdet_d2.pipeline.class_choice import rank_words
from capdet_d2.pipeline.photos import TrainingPhoto, TrainingPhotos, with_digests
from capdet_d2.pipeline.prepare import open_store
from capdet_d2.pipeline.words import Classes
from capdet_d2.progress import say
from capdet_d2.readers import NoCaptions, Photo, ReadOptions, read_boxes, read_collection
from capdet_d2.readers.box_records import BoxedCollection, LabelledBox
from capdet_d2.storage.corrections import Correction, Corrections, NamedBox
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.storage.sequences import Keyed, Lazy, chained, spooled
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
    """`photos` and `earlier` are for `prepare`. `imported` has the added boxes, and `fresh` the new photos' digests."""

    def __init__(self, run: RunFolder, added: Additions) -> None:
        self.run, self.added, self.recorded = run, added, Recorded(run, added.images)
        self.classes: Classes = {entry.name: tuple(entry.synonyms) for entry in self.recorded.classes}
        self.asked = class_synonyms(added.classes, added.options.encoding) if added.classes else {}
        self.entries, self.folder = self.recorded.entries, added.images or self.recorded.folder
        self.skipped: list[Skipped] = []
        self._read_captions()
        self.imported = self._read_boxes(added.boxes) if added.boxes else {}
        self.fresh = {entry.digest for entry in self.entries if self.recorded.is_fresh(entry)}
        self.earlier = self.recorded.earlier(self.fresh)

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
            if own not in classes or name in self.asked:
                classes[own] = tuple(dict.fromkeys([*classes.get(own, ()), *synonyms]))
        if new := [name for name in classes if name not in self.classes]:
            say(f"New classes: {examples(new, len(new))}")
        return replace(photos, listed_classes=classes)

    def _read_captions(self) -> None:
        added = self.added
        if not (added.images or added.captions):
            return
        if self.recorded.is_in_new_folder and not added.captions:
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

    def _read_boxes(self, source: Path) -> Corrections:
        options = self.added.options
        collection = read_boxes(source, self.folder, split=options.split, encoding=options.encoding, run=self.run.path)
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
        if not any(entry.digest in self.fresh and entry.photo.captions for entry in self.entries):
            return {}
        store, readable = open_store(cfg, photos, Timings())
        vocabulary = rank_words(cfg, readable, store, Timings())
        new = {
            term.name
            for term in vocabulary.terms
            if sum(readable.digests[index] in self.fresh for index in term.photos) > NEW_ABOVE * len(term.photos)
        }
        return {name: own for name, own in vocabulary.classes(cfg.CAPDET.WORDS.MAX_CLASSES).items() if name in new}


def _recaptioned(entry: TrainingPhoto, read: Photo) -> TrainingPhoto:
    return replace(entry, photo=replace(entry.photo, captions=read.captions, tagged=read.tagged))


def _named(boxes: Sequence[LabelledBox], collection: BoxedCollection) -> list[NamedBox]:
    return [NamedBox(collection.categories[box.category_id], tuple(box.xywh), box.crowd) for box in boxes]  # type: ignore[arg-type]
