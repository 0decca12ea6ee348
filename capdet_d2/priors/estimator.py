"""From photos' features and mentions to a weight for each class. Arrays only: no files, names or models."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata

from capdet_d2.errors import CapdetError
from capdet_d2.priors.calibration import MENTIONED, Calibration
from capdet_d2.priors.neighbours import Neighbours, frequent_classes
from capdet_d2.priors.settings import DEFAULT_RULE, Rule
from capdet_d2.priors.space import DIMENSIONS, Space
from capdet_d2.storage.records import Record

FEWEST_PHOTOS = 6
_CALIBRATION_PHOTOS = 10_000
_FOLDS = 3


class Evidence(NamedTuple):
    """What is known of some photos, a row each."""

    features: np.ndarray  # [photos, D]
    keys: np.ndarray  # int64 [photos], equal for copies of one photo.
    levels: np.ndarray  # uint8 [photos, classes], from `mention_levels`.
    captioned: np.ndarray  # bool [photos]. The others' levels mean nothing.


@dataclass(frozen=True)
class Estimator:
    space: Space
    neighbours: Neighbours
    calibration: Calibration

    @classmethod
    def fit(cls, photos: Evidence, views: Sequence[np.ndarray] = (), viewed: np.ndarray | None = None) -> "Estimator":
        """Other `views` make it a CCA. They have a row for each photo, or for those at the indices `viewed`."""
        features, keys, levels, _ = photos
        rows = np.arange(len(features)) if viewed is None else viewed
        if len(rows) < FEWEST_PHOTOS:
            kind = "captions" if viewed is None else "captions and boxes"
            raise CapdetError(f"A prior needs at least {FEWEST_PHOTOS} photos with {kind}, and there are {len(rows)}.")
        principal = Space.principal(features) if views else Space.principal(features, DIMENSIONS)
        views = [Space.principal(view).project(view) for view in views]

        def index_of(chosen: np.ndarray) -> tuple[Space, Neighbours]:
            kept = chosen[rows]
            space = principal.correlated(features[rows[kept]], [view[kept] for view in views]) if views else principal
            return space, Neighbours(space.embed(features)[chosen], keys[chosen], levels[chosen])

        # A fold is judged by the other folds and ranked within itself, so that no photo's rank depends on its own
        # caption. Leaving out only the photo itself would put the unmentioned first in a group of similar ones.
        sample = np.random.default_rng(0).permutation(len(keys))[:_CALIBRATION_PHOTOS]
        ranks = []
        for fold in np.array_split(sample, _FOLDS):
            space, others = index_of(~np.isin(np.arange(len(keys)), fold))
            votes = others.votes(space.embed(features[fold]), keys[fold], DEFAULT_RULE.neighbours)
            ranks.append((rankdata(votes, axis=0) - 0.5) / len(fold))
        return cls(*index_of(np.ones(len(keys), bool)), Calibration.fit(levels[sample], np.concatenate(ranks)))

    @cached_property
    def is_known(self) -> np.ndarray:
        """[classes]: whether any caption of the collection speaks of the class."""
        return self.neighbours.levels.any(0)

    def presence(self, photos: Evidence, neighbours: int = DEFAULT_RULE.neighbours) -> np.ndarray:
        """[photos, classes]: the probability that the class is visible."""
        votes = self.neighbours.votes(self.space.embed(photos.features), photos.keys, neighbours)
        with_caption = self.calibration.presence(votes, photos.levels)
        return np.where(photos.captioned[:, None], with_caption, self.calibration.presence(votes))

    def counts(self, photos: Evidence, neighbours: int) -> np.ndarray:
        return self.neighbours.counts(self.space.embed(photos.features), photos.keys, neighbours)

    def weights(self, photos: Evidence, rule: Rule = DEFAULT_RULE) -> np.ndarray:
        """[photos, classes] for `rescore`: from 0, which removes a detection, to 1, which leaves it as it is."""
        if rule.name == "mentioned":
            return (photos.levels == MENTIONED).astype(float)
        if rule.name == "filter":
            neighbours = min(rule.neighbours, len(self.neighbours.keys))
            return frequent_classes(self.counts(photos, neighbours), neighbours).astype(float)
        weights = np.maximum(self.presence(photos, rule.neighbours) ** rule.strength, 1e-12)
        return np.where(self.is_known, weights, 1.0)

    def to_record(self) -> Record:
        parts = {part.name: vars(getattr(self, part.name)) for part in fields(self)}
        return {f"{part}.{name}": torch.from_numpy(value) for part, own in parts.items() for name, value in own.items()}

    @classmethod
    def from_record(cls, record: Record) -> "Estimator":
        def arrays(part: str) -> dict[str, np.ndarray]:
            prefix = f"{part}."
            return {key.removeprefix(prefix): value.numpy() for key, value in record.items() if key.startswith(prefix)}

        return cls(Space(**arrays("space")), Neighbours(**arrays("neighbours")), Calibration(**arrays("calibration")))


def rescore(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scores between 0 and 1, with their odds multiplied by `weights`. A confident detection barely moves."""
    if not ((scores >= 0) & (scores <= 1)).all():
        outside = scores[~((scores >= 0) & (scores <= 1))][0]
        raise CapdetError(
            f"Soft rescoring needs scores between 0 and 1, and one is {outside:g}. "
            "Divide percentages by 100, pass logits through a sigmoid, or use the rule 'filter'."
        )
    return scores * weights / (1 - scores + scores * weights)


def apply_weights(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the detections that stay, and their new scores."""
    kept = np.flatnonzero(weights)
    return kept, scores[kept] if (weights[kept] == 1).all() else rescore(scores[kept], weights[kept])
