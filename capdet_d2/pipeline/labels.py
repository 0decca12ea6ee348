"""From what captions mention to what photos hold."""

from collections.abc import Mapping, Sequence

import numpy as np

from capdet_d2 import text
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT
from capdet_d2.text.tokens import normalise

FEWEST_MENTIONS = 5  # A class with fewer takes its hints for mentions.
# Levels of a photo's evidence for a class.
STANDS_ALONE, CONFIRMS_HINT, RAISES_DOUBT = 0.52, 0.3, 0.15
REFUTES_BELOW = 0.05  # The class's own name is never refuted: it is all that a rare class has.


def caption_labels(strength: np.ndarray) -> np.ndarray:
    """Labels [photos, classes] from the captions alone."""
    labels = np.full(strength.shape, ABSENT, np.int8)
    labels[strength >= text.IMPLIED] = PRESENT
    is_rare = (labels == PRESENT).sum(0) < FEWEST_MENTIONS
    np.copyto(labels, np.where(is_rare, PRESENT, DOUBTFUL).astype(np.int8), where=strength == text.HINTED)
    return labels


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
    """Where the captions are lists, one with only class names is complete: a class that it leaves out is not there."""
    names = {normalise(word) for name, synonyms in classes.items() for word in (name, *synonyms)}
    if (lists := text.as_tags(captions, names)) is None:
        return strength
    is_complete = np.fromiter((bool(own) and names.issuperset(own) for own in lists), bool)
    return np.where(is_complete[:, None] & (strength != text.NAMED), text.DENIED, strength)
