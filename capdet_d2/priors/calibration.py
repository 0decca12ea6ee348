"""How often a class is visible when it is mentioned and when it is not, estimated without boxes.

A photo's caption and its neighbours' are separate witnesses. Photos whose neighbours speak most for a class stand in
for those that show it, and photos whose neighbours speak least for those that do not. How the captions of these two
groups mention the class gives a mention's likelihoods, and Bayes' rule gives the rest.
"""

from dataclasses import dataclass

import numpy as np

from capdet_d2 import text

UNMENTIONED, HINTED, MENTIONED = LEVELS = range(3)
VOTES = np.array([0, 0.3, 1], np.float32)  # What a neighbour's mention counts for, by level.

_POOLED_PHOTOS = 6  # A class's own counts are joined by this many photos' worth of all classes'.
_COLLECTION_VOTE = 0.3  # The whole collection joins a photo's neighbours with this weight.
_SUREST = 0.98


def mention_levels(strength: np.ndarray) -> np.ndarray:
    """uint8 levels for the strengths of `text.find_mentions`. A denial counts as no mention."""
    return (strength >= text.HINTED).astype(np.uint8) + (strength >= text.IMPLIED)


@dataclass(frozen=True)
class Calibration:
    """Each is [levels, classes]: the share of photos at that level among all, the visible and the absent."""

    overall: np.ndarray
    if_visible: np.ndarray
    if_absent: np.ndarray

    @classmethod
    def fit(cls, levels: np.ndarray, support: np.ndarray) -> "Calibration":
        """Both are [photos, classes]. `support` orders the photos by what their neighbours say of the class."""
        photos = len(levels)
        ranks = np.argsort(np.argsort(-support, axis=0, kind="stable"), axis=0)
        total_votes = VOTES[levels].sum(0)
        everyone = _count(levels, np.ones_like(levels, bool))
        overall = (everyone + 0.5) / (photos + 0.5 * len(LEVELS))

        top = _count(levels, ranks < np.ceil(total_votes))
        shares = (top / np.maximum(top.sum(0), 1))[:, total_votes > 0]
        pooled = (shares.sum(1, keepdims=True) + 1 / len(LEVELS)) / (shares.shape[1] + 1)
        if_visible = (top + _POOLED_PHOTOS * pooled) / (top.sum(0) + _POOLED_PHOTOS)

        # Stray mentions are too few to count by class, so each class starts from the share that all classes have.
        bottom = _count(levels, ranks >= np.maximum(photos // 2, (photos + total_votes) / 2))
        expected = overall * bottom.sum(0)
        is_rare = total_votes < photos / 10
        stray = (bottom[:, is_rare].sum(1, keepdims=True) + 1) / (expected[:, is_rare].sum(1, keepdims=True) + 2)
        if_absent = overall * (bottom + _POOLED_PHOTOS * stray) / (expected + _POOLED_PHOTOS)

        # Whatever chance makes of the groups, a mention never speaks against a class.
        if_visible[HINTED:] = np.maximum(if_visible, overall)[HINTED:]
        if_visible[UNMENTIONED] = np.minimum(if_visible, overall)[UNMENTIONED]
        if_visible /= if_visible.sum(0)
        if_absent[HINTED:] = np.min([if_absent, overall, if_visible], axis=0)[HINTED:]
        if_absent[UNMENTIONED] = 1 - if_absent[HINTED:].sum(0)
        return cls(overall, if_visible, if_absent)

    @property
    def prevalence(self) -> np.ndarray:
        """[classes]: the share of photos that show the class."""
        overall, visible, absent = (VOTES @ rates for rates in (self.overall, self.if_visible, self.if_absent))
        return np.clip((overall - absent) / np.maximum(visible - absent, 1e-9), 1e-6, _SUREST)

    def visibility(self, level: int) -> np.ndarray:
        """[classes]: p(visible) given only a photo's own mention."""
        return self._updated(self.prevalence, np.array(level))

    def presence(self, votes: np.ndarray, levels: np.ndarray | None = None) -> np.ndarray:
        """[photos, classes]: p(visible), given the neighbours' votes and any mentions of the photo's own."""
        smoothed = (votes + _COLLECTION_VOTE * (VOTES @ self.overall)) / (1 + _COLLECTION_VOTE)
        chance = np.minimum(smoothed * self.prevalence / (VOTES @ self.overall), _SUREST)
        return chance if levels is None else self._updated(chance, levels)

    def _updated(self, chance: np.ndarray, levels: np.ndarray) -> np.ndarray:
        ratio = (self.if_visible / self.if_absent)[levels, np.arange(self.overall.shape[1])]
        return chance * ratio / (chance * ratio + 1 - chance)


def _count(levels: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.stack([((levels == level) & chosen).sum(0) for level in LEVELS])
