"""The stages that read the captions: which classes to learn, and which photos mention them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode

from capdet_d2 import text
from capdet_d2.errors import CapdetError
from capdet_d2.labels import PRESENT
from capdet_d2.messages import examples
from capdet_d2.pipeline import confusions
from capdet_d2.pipeline.annotations import real_annotations
from capdet_d2.pipeline.knowledge import Knowledge
from capdet_d2.pipeline.labels import caption_labels, with_lists_complete
from capdet_d2.pipeline.photos import TrainingPhoto, TrainingPhotos
from capdet_d2.progress import say
from capdet_d2.storage.records import Record, from_tensor, to_tensor
from capdet_d2.storage.stages import Stage, Timings

Classes = dict[str, tuple[str, ...]]  # Name -> synonyms.


@dataclass(frozen=True)
class Labelled:
    """What the captions and any real boxes say. `labels` is [photos, classes]; `boxed_ids` is name -> class."""

    mentions: text.Mentions
    labels: np.ndarray
    boxed_ids: dict[str, int]
    key: str

    @property
    def strength_key(self) -> str:
        """`digest(strength.tobytes(), strength.shape)`, by rows, since that text is four times the array's size."""
        strength, content = self.mentions.strength, hashlib.sha256(b"(b'")
        for row in strength:
            content.update(repr(row.tobytes())[2:-1].encode())
        content.update(f"', {strength.shape})".encode())
        return content.hexdigest()[:32]

    def knowledge(self, entry: TrainingPhoto, with_masks: bool, masks: torch.Tensor | None = None) -> Knowledge:
        """`masks` outline the photo's real boxes."""
        ids = self.boxed_ids
        real = real_annotations(entry.real_boxes, ids, with_masks, masks)
        return Knowledge(real, real_annotations(entry.rejected, ids, with_masks=False), self._checked(entry))

    def open_photos(self, photos: TrainingPhotos) -> np.ndarray:
        """Flags those that may need pseudo boxes."""
        is_open = np.ones(len(self.labels), bool)
        for index, entry in photos.known():
            if entry.boxes is not None:
                is_open[index] = np.delete(self.labels[index] == PRESENT, self._checked(entry)).any()
        return is_open

    def _checked(self, entry: TrainingPhoto) -> list[int]:
        return sorted({self.boxed_ids[name] for name in entry.checked if name in self.boxed_ids})


def count_terms(photos: TrainingPhotos) -> list[text.Term]:
    return text.count_terms(photos.captions, photos.tagged)


def label_photos(cfg: CfgNode, photos: TrainingPhotos, classes: Classes, timings: Timings) -> Labelled:
    exact = cfg.CAPDET.WORDS.EXACT_MATCH

    def compute() -> Record:
        found = text.find_mentions(photos.captions, classes, photos.tagged, exact)
        return {
            "strength": torch.from_numpy(found.strength),
            "words": to_tensor(found.words),
            "several": torch.from_numpy(found.several),
        }

    stage = Stage("mentions", 2, photos.key, classes, exact, timings=timings)
    record, names = stage.once(compute), list(classes)
    strength = with_lists_complete(record["strength"].numpy(), photos.captions, classes)
    mentions = text.Mentions(names, strength, from_tensor(record["words"]))
    matched = text.match_names(photos.boxed_classes, names) if photos.boxed_classes else {}
    boxed_ids = {name: names.index(own) for name, own in matched.items()}
    for index, entry in photos.known():
        drawn = [box["name"] for box in entry.real_boxes]
        for known, value in ((entry.checked, text.DENIED), (drawn, text.NAMED)):
            mentions.strength[index, [boxed_ids[name] for name in known if name in boxed_ids]] = value
    return Labelled(mentions, caption_labels(mentions.strength), boxed_ids, stage.key)


def report_gaps(photos: TrainingPhotos, labelled: Labelled) -> None:
    """Name the classes that cannot be learned, and stop if that is all of them."""
    names = labelled.mentions.classes
    is_mentioned = (labelled.mentions.strength >= text.HINTED).any(0)
    unmentioned = [name for name, mentioned in zip(names, is_mentioned, strict=True) if not mentioned]
    advice = "Add captions that name them, or give the captions' words in the classes file as 'name: word, word'."
    if unmentioned == names:
        raise CapdetError(f"No caption mentions any of the classes ({examples(names, 10)}). {advice}")
    if unmentioned:
        say(f"No caption mentions these classes, so they will not be found: {_listed(unmentioned)}. {advice}")
    if unmatched := [name for name in photos.boxed_classes if name not in labelled.boxed_ids]:
        say(f"Leaving out the boxes of {_listed(unmatched)}, which are not among the classes.")
    for line in confusions.warnings(labelled.labels == PRESENT, names, boxed_labels(photos, labelled)):
        say(line)


def boxed_labels(photos: TrainingPhotos, labelled: Labelled) -> set[int]:
    """The classes that have a real box."""
    names = {box["name"] for _, entry in photos.known() for box in entry.real_boxes}
    return {label for name, label in labelled.boxed_ids.items() if name in names}


def _listed(names: Sequence[str]) -> str:
    return examples(names, len(names))
