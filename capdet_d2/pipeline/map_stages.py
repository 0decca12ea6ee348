"""The stage that learns the maps from photos and captions together."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils.env import seed_all_rng

from capdet_d2.config import choose, settings_key
from capdet_d2.encoders.store import FeatureStore
from capdet_d2.encoders.vision import grid_size
from capdet_d2.labels import PRESENT
from capdet_d2.maps import MAP_MODEL_REGISTRY, Examples, MapModel, TripletMaps
from capdet_d2.maps.examples import cover
from capdet_d2.maps.word_vectors import source_identity
from capdet_d2.pipeline.photos import TrainingPhoto, TrainingPhotos
from capdet_d2.pipeline.words import Classes, Labelled, count_terms
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import Stage, Timings
from capdet_d2.threads import prefetched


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
        examples = load_examples(cfg, photos, store, chosen, labels)
        examples.boxes = {
            number: _box_rows(photos.entries[index], labelled.boxed_ids)
            for number, index in enumerate(chosen)
            if photos.entries[index].boxes is not None
        }
        return kind.fit(cfg, examples, words, len(classes)).to_record()

    own_settings = settings_key(settings.MAPS, "WEIGHTS", "SCALES"), settings_key(settings.WORDS), cfg.SEED
    text_model = triplet_key(cfg) if issubclass(kind, TripletMaps) else None
    stage = Stage("maps", 3, store.key, labelled.key, training.tobytes(), own_settings, text_model, timings=timings)
    return MapModel.from_record(stage.once(compute)).to(store.encoder.device), stage


def _box_rows(entry: TrainingPhoto, class_ids: dict[str, int]) -> torch.Tensor:
    labels = torch.tensor([class_ids.get(box["name"], -1) for box in entry.boxes or ()])
    return torch.cat([labels[:, None], entry.box_shares()], dim=1)[labels >= 0]


def triplet_key(cfg: CfgNode) -> object:
    settings = cfg.CAPDET.TRIPLET
    return settings_key(settings, "JOINT_WEIGHT"), source_identity(settings.WORD_VECTORS)


def load_examples(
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
