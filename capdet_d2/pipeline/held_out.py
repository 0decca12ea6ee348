"""Which photos stay out of training, to measure each class and set its threshold."""

from collections.abc import Sequence

import numpy as np

FEWEST_TO_LEARN_FROM = 10  # A class's last photos are worth more in training.


def hold_out(digests: Sequence[str], present: np.ndarray, eligible: np.ndarray, share: float, most: int) -> np.ndarray:
    """A flag a photo. The choice follows the content, so copies stay together and added photos move few others."""
    held = np.zeros(len(digests), bool)
    left = present.sum(0)
    wanted = min(round(share * len(digests)), most)
    chosen: set[str] = set()
    for index in sorted(np.flatnonzero(eligible).tolist(), key=digests.__getitem__):
        has_room = len(chosen) < wanted and (left[present[index]] > FEWEST_TO_LEARN_FROM).all()
        if has_room or digests[index] in chosen:
            chosen.add(digests[index])
            held[index] = True
            left -= present[index]
    return held
