"""The stages that rank the captions' words, and take the classes from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode

from capdet_d2 import text
from capdet_d2.config import choose
from capdet_d2.encoders.store import FeatureStore
from capdet_d2.errors import CapdetError
from capdet_d2.maps import MAP_MODEL_REGISTRY, TripletMaps
from capdet_d2.maps.examples import cover
from capdet_d2.maps.word_vectors import source_identity, word_vectors
from capdet_d2.messages import counted
from capdet_d2.messages import examples as listed
from capdet_d2.pipeline.map_stages import load_examples, triplet_key
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.words import Classes, count_terms
from capdet_d2.progress import say
from capdet_d2.readers.limits import MAX_CLASSES
from capdet_d2.storage.records import Record, from_tensor, to_tensor
from capdet_d2.storage.sequences import Lazy, chained
from capdet_d2.storage.stages import Stage, Timings
from capdet_d2.threads import prefetched

TRANSLATOR = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TRANSLATOR_WIDTH = 384
NAMES_SHOWN = 100


class Vocabulary(NamedTuple):
    terms: list[text.Term]
    importance: dict[str, float]  # For the terms in at least `floor` photos.
    floor: int
    unseen: list[str]  # Those that the photos do not bear out.

    def classes(self, limit: int) -> Classes:
        return text.choose_classes(self.terms, self.importance, limit, self.floor, set(self.unseen))


def rank_words(cfg: CfgNode, photos: TrainingPhotos, store: FeatureStore, timings: Timings) -> Vocabulary:
    """By frequency and by the likeness of a word's photos. The paper's maps bring their own ranking, Eq. 7."""
    settings, floor = cfg.CAPDET, text.frequency_floor(len(photos.entries))
    terms = _terms(photos)
    frequent = [term for term in terms if len(term.photos) >= floor][: settings.WORDS.MAX_WORDS]
    if not frequent:
        return Vocabulary(terms, {}, floor, [])
    english = _translate(frequent, photos, timings)
    terms, frequent = text.with_english(terms, english), text.with_english(frequent, english)
    by_triplets = issubclass(choose(MAP_MODEL_REGISTRY, settings.MAPS.NAME), TripletMaps)

    def compute() -> Record:
        sample = cover([term.photos for term in frequent], np.arange(len(store)), settings.MAPS.MAX_PHOTOS)
        vectors = torch.stack(list(prefetched(store.summary, sample))).numpy()
        importance, unseen = text.weigh_terms(frequent, vectors, sample, len(store))
        if by_triplets:
            examples = load_examples(cfg, photos, store, sample, np.zeros((len(sample), 0), np.int8))
            model = TripletMaps.fit(cfg, examples, {term.name: () for term in frequent}, 0)
            importance = {term.name: model.importance(term.forms) for term in frequent}
        return {"importance": to_tensor(importance), "unseen": to_tensor(unseen)}

    inputs = photos.key, store.key, english, settings.WORDS.MAX_WORDS, settings.MAPS.MAX_PHOTOS
    triplets = (triplet_key(cfg), cfg.SEED) if by_triplets else None
    record = Stage("word importance", 2, *inputs, triplets, timings=timings).once(compute)
    return Vocabulary(terms, from_tensor(record["importance"]), floor, from_tensor(record["unseen"]))


def _terms(photos: TrainingPhotos) -> list[text.Term]:
    """Captions that only list labels offer them whole, as tags do."""
    captions, tagged, indices = photos.captions, photos.tagged, range(len(photos.entries))
    labels = text.as_tags(Lazy(lambda index: () if tagged[index] else captions[index], indices))
    if labels is None:
        return count_terms(photos)
    tags = Lazy(lambda index: captions[index] if tagged[index] else labels[index], indices)
    return text.count_terms(tags, [True] * len(tags))


def _translate(terms: Sequence[text.Term], photos: TrainingPhotos, timings: Timings) -> dict[str, str]:
    """English for the foreign terms. English captions and tags need no model."""
    foreign = [term for term in terms if term.is_foreign]
    if not foreign:
        return {}

    def compute() -> Record:
        say(f"Some captions are not in English. Finding their words for things with {TRANSLATOR}.")
        english = text.translate(
            foreign, chained(photos.captions), lambda words: word_vectors(TRANSLATOR, words, TRANSLATOR_WIDTH).numpy()
        )
        return {"english": to_tensor(english)}

    try:
        inputs = photos.key, [term.name for term in foreign], source_identity(TRANSLATOR)
        return from_tensor(Stage("translation", 1, *inputs, timings=timings).once(compute)["english"])
    except CapdetError as error:
        raise CapdetError(
            f"{error}\nIt picks the classes from captions in other languages; --classes needs none."
        ) from error


def classes_from_captions(cfg: CfgNode, photos: TrainingPhotos, store: FeatureStore, timings: Timings) -> Classes:
    """The classes of any real boxes, then every tag, then the captions' most important things."""
    chosen: Classes = {}
    if any(photos.captions):
        vocabulary = rank_words(cfg, photos, store, timings)
        chosen = vocabulary.classes(cfg.CAPDET.WORDS.MAX_CLASSES)
        _check_tags([term for term in vocabulary.terms if term.is_tag])
    same = text.match_names(photos.boxed_classes, list(chosen)) if photos.boxed_classes else {}
    classes = {name: (same[name], *chosen.pop(same[name])) if name in same else () for name in photos.boxed_classes}
    classes |= chosen
    if not classes:
        raise CapdetError(
            "No word for a thing recurs in the captions. Add photos, or list your classes with --classes."
        )
    say(f"Classes taken from the captions: {listed(classes, NAMES_SHOWN)}")
    say("To change them, edit classes.txt in the run's folder, and train again with it as --classes.")
    return classes


def _check_tags(tags: Sequence[text.Term]) -> None:
    if len(tags) > MAX_CLASSES:
        raise CapdetError(
            f"The photos have {len(tags):,} different tags, and a detector can have {MAX_CLASSES:,} classes. "
            "List those that you want with --classes."
        )
    if lone := [tag.name for tag in tags if len(tag.photos) == 1]:
        say(
            f"Every tag is a class. Expect little of the {counted(len(lone), 'tag')} on a single photo: {listed(lone)}."
        )
