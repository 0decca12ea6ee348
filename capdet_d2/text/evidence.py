"""Whether the photos bear a word out: those that it is used for must look more alike than chance would have them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .terms import Term

_FEWEST_OTHERS = 5  # With fewer photos that lack a word, there is nothing to compare with.
_PREVALENT = 0.25  # A word for this share of the photos is what the collection is about.
# Likeness is in standard deviations above chance. A few photos of a small thing show little, so little is asked.
_PLAIN, _CLEAR, _SOME, _FAINT = 5.0, 3.0, 1.5, 0.5
_ENOUGH_PHOTOS = 15


class Evidence(NamedTuple):
    importance: dict[str, float]  # A term's photos, weighted from 0 to 1 by their likeness.
    unseen: list[str]  # The terms that the photos do not bear out.


def weigh_terms(terms: Sequence[Term], vectors: np.ndarray, sample: np.ndarray, photo_count: int) -> Evidence:
    """`vectors` [len(sample), D] describe the photos at the sorted indices `sample`, of `photo_count` in all."""
    rows = [np.flatnonzero(np.isin(sample, term.photos, assume_unique=True)) for term in terms]
    vectors = _unit(vectors)
    likeness = _likeness(vectors, rows)
    is_thing = np.array([term.boxable for term in terms], bool)
    # An aside such as "good for shoes" goes with the wardrobes that it is said of. It must show beyond them.
    is_aside = np.array([term.is_aside for term in terms], bool)
    if is_aside.any():
        subjects = [rows[index] for index in np.flatnonzero(is_thing & ~is_aside)]
        likeness[is_aside] = _likeness(_unexplained(vectors, subjects), rows)[is_aside]
    photos = np.array([len(term.photos) for term in terms])
    is_prevalent = photos >= _PREVALENT * photo_count
    needed = np.select([is_aside, photos >= _ENOUGH_PHOTOS], [_PLAIN, _SOME], _FAINT)
    is_unseen = ~is_prevalent & (likeness < needed)
    # Photos that bear out hardly any word, as a dozen snapshots may not, cannot refute one either.
    can_refute = is_thing.any() and np.quantile(likeness[is_thing], 0.75) >= _CLEAR
    weights = likeness.clip(min=_FAINT) / (likeness.clip(min=_FAINT) + _CLEAR)
    weights[is_prevalent & is_thing] = 1
    return Evidence(
        {term.name: float(score) for term, score in zip(terms, photos * weights, strict=True)},
        [term.name for term, unseen in zip(terms, is_unseen, strict=True) if unseen and can_refute and not term.is_tag],
    )


def _unit(vectors: np.ndarray) -> np.ndarray:
    standard = (vectors - vectors.mean(0)) / vectors.std(0).clip(min=1e-6)
    unit = standard / np.linalg.norm(standard, axis=1, keepdims=True).clip(min=1e-6)
    return unit - unit.mean(0)


def _likeness(vectors: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """For each group of rows, the squared length of their sum, as a z-score among random groups of that size."""
    count = len(vectors)
    covariance = vectors.T @ vectors / count
    by_chance, spread = np.trace(covariance), max(np.sqrt(2 * np.square(covariance).sum()), 1e-6)
    scores = np.zeros(len(groups))
    for index, rows in enumerate(groups):
        if 1 < len(rows) <= count - _FEWEST_OTHERS:
            length = np.square(vectors[rows].sum(0)).sum() / (len(rows) * (1 - len(rows) / count))
            scores[index] = (length - by_chance) / spread
    return scores


def _unexplained(vectors: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """What is left of the vectors after a least-squares fit on membership of the groups."""
    members = np.ones((len(vectors), len(groups) + 1), vectors.dtype)
    for column, rows in enumerate(groups):
        members[:, column] = np.isin(np.arange(len(vectors)), rows)
    return vectors - members @ np.linalg.lstsq(members, vectors, rcond=None)[0]
