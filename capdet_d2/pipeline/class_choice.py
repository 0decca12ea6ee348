"""The stage that ranks the captions' words, and takes the classes from them."""

from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from capdet_d2 import text
from capdet_d2.encoders.store import FeatureStore
from capdet_d2.errors import CapdetError
from capdet_d2.maps import TripletMaps
from capdet_d2.maps.examples import cover
from capdet_d2.messages import examples as listed
from capdet_d2.pipeline.map_stages import load_examples, triplet_key
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.words import Classes, count_terms
from capdet_d2.progress import say
from capdet_d2.storage.records import Record, from_tensor, to_tensor
from capdet_d2.storage.stages import Stage, Timings


class Vocabulary(NamedTuple):
    terms: list[text.Term]
    importance: dict[str, float]  # Eq. 7, for the terms in at least `floor` photos.
    floor: int


def rank_words(cfg: CfgNode, photos: TrainingPhotos, store: FeatureStore, timings: Timings) -> Vocabulary:
    terms, floor = count_terms(photos), text.frequency_floor(len(photos.entries))

    def compute() -> Record:
        frequent = [term for term in terms if len(term.photos) >= floor][: cfg.CAPDET.WORDS.MAX_WORDS]
        if not frequent:
            return {"importance": to_tensor({})}
        chosen = cover([term.photos for term in frequent], np.arange(len(store)), cfg.CAPDET.MAPS.MAX_PHOTOS)
        examples = load_examples(cfg, photos, store, chosen, np.zeros((len(chosen), 0), np.int8))
        model = TripletMaps.fit(cfg, examples, {term.name: () for term in frequent}, 0)
        return {"importance": to_tensor({term.name: model.importance(term.forms) for term in frequent})}

    inputs = photos.key, store.key, triplet_key(cfg), cfg.CAPDET.WORDS.MAX_WORDS, cfg.CAPDET.MAPS.MAX_PHOTOS, cfg.SEED
    record = Stage("word importance", 1, *inputs, timings=timings).once(compute)
    return Vocabulary(terms, from_tensor(record["importance"]), floor)


def classes_from_captions(cfg: CfgNode, photos: TrainingPhotos, store: FeatureStore, timings: Timings) -> Classes:
    """The classes of any real boxes, then the captions' most important things."""
    chosen: Classes = {}
    if any(entry.photo.captions for entry in photos.entries):
        terms, importance, floor = rank_words(cfg, photos, store, timings)
        chosen = text.choose_classes(terms, importance, cfg.CAPDET.WORDS.MAX_CLASSES, floor)
    same = text.match_names(photos.boxed_classes, list(chosen)) if photos.boxed_classes else {}
    classes = {name: (same[name], *chosen.pop(same[name])) if name in same else () for name in photos.boxed_classes}
    classes |= chosen
    if not classes:
        raise CapdetError(
            "No word for a thing recurs in the captions. Add photos, or list your classes with --classes."
        )
    say(f"Classes taken from the captions: {listed(classes, len(classes))}")
    return classes
