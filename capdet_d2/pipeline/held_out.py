"""Which photos stay out of training, to measure each class and set its threshold."""

from collections.abc import Callable, Sequence

import numpy as np

FEWEST_TO_LEARN_FROM = 10  # A class's last photos are worth more in training.


def hold_out(
    digests: Sequence[str],
    present: np.ndarray,
    eligible: np.ndarray,
    share: float,
    most: int,
    copies_of: Callable[[int], list[int]] = lambda _: [],
) -> np.ndarray:
    """A flag a photo. The choice follows the content, so copies stay together and added photos move few others.

    `copies_of` gives a photo's re-saved copies, whose digests differ from its own.
    """
    held = np.zeros(len(digests), bool)
    left = present.sum(0)
    wanted = min(round(share * len(digests)), most)
    chosen: set[str] = set()
    for index in sorted(np.flatnonzero(eligible).tolist(), key=digests.__getitem__):
        if held[index]:
            continue
        group = [index]
        if digests[index] not in chosen:
            if len(chosen) >= wanted or (left[present[index]] <= FEWEST_TO_LEARN_FROM).any():
                continue
            group += [other for other in copies_of(index) if digests[other] != digests[index] and not held[other]]
            taken = present[group].sum(0)
            if not eligible[group].all() or ((left - taken)[taken > 0] < FEWEST_TO_LEARN_FROM).any():
                continue
        chosen.add(digests[index])
        held[group] = True
        left -= present[group].sum(0)
    return held
