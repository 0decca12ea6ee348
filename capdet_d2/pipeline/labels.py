"""From what captions mention to what photos hold."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from capdet_d2 import text
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT

LISTS_ABOVE = 0.9  # The share of captions that must be lists for any to be taken as one.
FEWEST_MENTIONS = 5  # A class with fewer takes its hints for mentions.
# Levels of a photo's evidence for a class.
STANDS_ALONE, CONFIRMS_HINT, RAISES_DOUBT = 0.52, 0.3, 0.15
REFUTES_BELOW = 0.05  # The class's own name is never refuted: it is all that a rare class has.


def caption_labels(strength: np.ndarray) -> np.ndarray:
    """Labels [photos, classes] from the captions alone."""
    labels = np.where(strength >= text.IMPLIED, PRESENT, ABSENT).astype(np.int8)
    is_rare = (labels == PRESENT).sum(0) < FEWEST_MENTIONS
    return np.where(strength == text.HINTED, np.where(is_rare, PRESENT, DOUBTFUL).astype(np.int8), labels)


def confirm(labels: np.ndarray, strength: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Labels after a look at the photo, whose `evidence` for each class is in 0-1.

    What a caption denies, or a list of tags leaves out, stays absent.
    """
    is_open = (labels != PRESENT) & (strength != text.DENIED)
    is_seen = evidence >= np.where(strength == text.HINTED, CONFIRMS_HINT, STANDS_ALONE)
    is_refuted = (labels == PRESENT) & (strength != text.NAMED) & (evidence < REFUTES_BELOW)
    labels = np.where((is_open & (evidence >= RAISES_DOUBT)) | is_refuted, DOUBTFUL, labels)
    return np.where(is_open & is_seen, PRESENT, labels).astype(np.int8)


def with_lists_complete(
    strength: np.ndarray, captions: Sequence[Sequence[str]], classes: Mapping[str, Sequence[str]]
) -> np.ndarray:
    """Where nearly all captions only list class names, they are tags: a class that one leaves out is not there."""
    names = {word.casefold() for name, synonyms in classes.items() for word in (name, *synonyms)}
    parts = ([part.strip().casefold() for caption in own for part in re.split("[,;]", caption)] for own in captions)
    is_list = np.array([bool(own) and names.issuperset(own) for own in parts])
    if is_list.sum() < LISTS_ABOVE * sum(map(bool, captions)):
        return strength
    return np.where(is_list[:, None] & (strength != text.NAMED), text.DENIED, strength).astype(strength.dtype)
