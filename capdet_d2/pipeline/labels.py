"""From what captions mention to what photos hold."""

import numpy as np

from capdet_d2 import text
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT

FEWEST_MENTIONS = 5  # A class with fewer takes its hints for mentions.


def caption_labels(strength: np.ndarray) -> np.ndarray:
    """Labels [photos, classes] from the captions alone."""
    labels = np.where(strength >= text.IMPLIED, PRESENT, ABSENT).astype(np.int8)
    is_rare = (labels == PRESENT).sum(0) < FEWEST_MENTIONS
    return np.where(strength == text.HINTED, np.where(is_rare, PRESENT, DOUBTFUL).astype(np.int8), labels)


def labels_from_photos(cfg, store, labelled, model, maps_key, timings):
    return labelled.labels
