"""The stages that learn from photos and captions together: the words' importance, and the maps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import BoxMode
from detectron2.utils.env import seed_all_rng

from capdet_d2 import text
from capdet_d2.config import choose, settings_key
from capdet_d2.encoders.store import FeatureStore
from capdet_d2.encoders.vision import grid_size
from capdet_d2.errors import CapdetError
from capdet_d2.labels import PRESENT
from capdet_d2.maps import MAP_MODEL_REGISTRY, Examples, MapModel, TripletMaps
from capdet_d2.maps.examples import cover
from capdet_d2.maps.word_vectors import source_identity
from capdet_d2.messages import examples as listed
from capdet_d2.pipeline.photos import TrainingPhoto, TrainingPhotos
from capdet_d2.pipeline.words import Classes, Labelled, count_terms
from capdet_d2.progress import say
from capdet_d2.storage.records import Record, from_tensor, to_tensor
from capdet_d2.storage.stages import Stage, Timings
from capdet_d2.threads import prefetched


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
        examples = _load_examples(cfg, photos, store, chosen, np.zeros((len(chosen), 0), np.int8))
        model = TripletMaps.fit(cfg, examples, {term.name: () for term in frequent}, 0)
        return {"importance": to_tensor({term.name: model.importance(term.forms) for term in frequent})}

    inputs = photos.key, store.key, _triplet_key(cfg), cfg.CAPDET.WORDS.MAX_WORDS, cfg.CAPDET.MAPS.MAX_PHOTOS, cfg.SEED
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


def learn_maps(
    cfg: CfgNode,
    photos: TrainingPhotos,
    store: FeatureStore,
    classes: Classes,
    labelled: Labelled,
    training: np.ndarray,
    timings: Timings,
) -> tuple[MapModel, Stage]:
    """Maps for the classes and the captions' other frequent words, from the photos at the indices `training`."""
    settings = cfg.CAPDET
    kind = choose(MAP_MODEL_REGISTRY, settings.MAPS.NAME)

    def compute() -> Record:
        terms = [t for t in count_terms(photos) if len(t.photos) >= settings.WORDS.MIN_PHOTOS and t.name not in classes]
        terms = terms[: settings.WORDS.MAX_WORDS]
        by_class = [np.flatnonzero(column == PRESENT) for column in labelled.labels.T]
        chosen = cover(by_class, training, settings.MAPS.MAX_PHOTOS * 3 // 4)
        rest = np.setdiff1d(training, chosen)
        chosen = np.union1d(chosen, cover([t.photos for t in terms], rest, settings.MAPS.MAX_PHOTOS - len(chosen)))
        uses = {term.name: np.isin(chosen, term.photos) for term in terms}
        terms = [term for term in terms if uses[term.name].any()]
        labels = np.column_stack([labelled.labels[chosen], *(uses[term.name] for term in terms)]).astype(np.int8)
        words = classes | {term.name: term.forms for term in terms}
        examples = _load_examples(cfg, photos, store, chosen, labels)
        examples.boxes = {
            number: _box_rows(photos.entries[index], labelled.boxed_ids)
            for number, index in enumerate(chosen)
            if photos.entries[index].boxes is not None
        }
        return kind.fit(cfg, examples, words, len(classes)).to_record()

    own_settings = settings_key(settings.MAPS, "WEIGHTS", "SCALES"), settings_key(settings.WORDS), cfg.SEED
    text_model = _triplet_key(cfg) if issubclass(kind, TripletMaps) else None
    stage = Stage("maps", 3, store.key, labelled.key, training.tobytes(), own_settings, text_model, timings=timings)
    return MapModel.from_record(stage.once(compute)).to(store.encoder.device), stage


def _box_rows(entry: TrainingPhoto, class_ids: dict[str, int]) -> torch.Tensor:
    rows = [
        [class_ids[box["name"]], *BoxMode.convert(box["bbox"], box["bbox_mode"], BoxMode.XYXY_ABS)]
        for box in entry.boxes or ()
        if box["name"] in class_ids
    ]
    return torch.tensor(rows, dtype=torch.float32).view(-1, 5) / torch.tensor(
        [1, *(entry.photo.width, entry.photo.height) * 2]
    )


def _triplet_key(cfg: CfgNode) -> object:
    settings = cfg.CAPDET.TRIPLET
    return settings_key(settings, "JOINT_WEIGHT"), source_identity(settings.WORD_VECTORS)


def _load_examples(
    cfg: CfgNode, photos: TrainingPhotos, store: FeatureStore, chosen: Sequence[int] | np.ndarray, labels: np.ndarray
) -> Examples:
    encoder, own = store.encoder, [photos.entries[index].photo for index in chosen]
    seed_all_rng(max(cfg.SEED, 0))
    return Examples(
        (encoder.split(grid).patches for grid in prefetched(store.grid, chosen)),
        [grid_size(photo.width, photo.height, encoder.patches) for photo in own],
        [photo.captions for photo in own],
        torch.from_numpy(labels),
        encoder.dtype,
    )
