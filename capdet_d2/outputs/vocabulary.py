"""The captions' words by importance, and those that a class list lacks (Ye et al., appendix D)."""

from dataclasses import dataclass
from itertools import compress

from detectron2.config import CfgNode

from capdet_d2 import text
from capdet_d2.errors import CapdetError
from capdet_d2.pipeline.class_choice import rank_words
from capdet_d2.pipeline.photos import gather_photos
from capdet_d2.pipeline.prepare import open_store
from capdet_d2.storage.stages import Timings


@dataclass(frozen=True)
class Word:
    name: str
    importance: float
    photos: int
    boxable: bool
    forms: tuple[str, ...]
    classes: list[str]  # The listed classes that it names, or names a kind of.


@dataclass(frozen=True)
class Ranking:
    floor: int  # The fewest photos that a ranked word has.
    words: list[Word]  # Most important first.
    chosen: list[str]  # The classes that training takes when none are listed.
    new: list[str]  # The words for things that no listed class covers.


def rank_vocabulary(cfg: CfgNode) -> Ranking:
    """For `DATASETS.TRAIN`. Training later finds the features and the ranking in the cache."""
    timings = Timings()
    store, photos = open_store(cfg, gather_photos(cfg), timings)
    vocabulary = rank_words(cfg, photos, store, timings)
    terms, importance, floor, _ = vocabulary
    ranked = sorted((term for term in terms if term.name in importance), key=lambda term: -importance[term.name])
    if not ranked:
        raise CapdetError(f"No word recurs in the captions of {floor} photos, so there is none to rank. Add photos.")
    listed, covering = photos.listed_classes, [list[str]() for _ in ranked]
    if listed:
        mentions = text.find_mentions([[term.name] for term in ranked], listed, [term.is_tag for term in ranked])
        covering = [list(compress(listed, row >= text.IMPLIED)) for row in mentions.strength]
    words = [
        Word(term.name, importance[term.name], len(term.photos), term.boxable, term.forms, classes)
        for term, classes in zip(ranked, covering, strict=True)
    ]
    chosen = vocabulary.classes(cfg.CAPDET.WORDS.MAX_CLASSES)
    return Ranking(floor, words, list(chosen), [word.name for word in words if word.boxable and not word.classes])
