"""Classes that captions cannot tell apart, because too few photos have one without the other."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from capdet_d2.messages import examples

FEWEST_PHOTOS = 5  # Rarer classes meet by chance, and are known to be weak anyway.
TOGETHER_ABOVE = 0.9  # Of the photos that have either.
MOST_SHOWN = 5


def inseparable(present: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of classes that nearly always come together, from flags [photos, classes]."""
    counts, flags = present.sum(0), sparse.csr_array(present, dtype=np.int64)
    shared = sparse.triu(flags.T @ flags, 1, format="coo")
    either = counts[shared.row] + counts[shared.col] - shared.data
    is_paired = (shared.data >= FEWEST_PHOTOS) & (shared.data > TOGETHER_ABOVE * either)
    return sorted(zip(shared.row[is_paired].tolist(), shared.col[is_paired].tolist(), strict=True))


def ubiquitous(present: np.ndarray) -> list[int]:
    """Classes that nearly every photo has. A lone class is taken to be what stands out, which it usually is."""
    is_everywhere = present.sum(0) > max(TOGETHER_ABOVE * len(present), FEWEST_PHOTOS)
    return np.flatnonzero(is_everywhere & (present.shape[1] > 1)).tolist()


def confused_classes(present: np.ndarray) -> set[int]:
    return {*ubiquitous(present), *(label for pair in inseparable(present) for label in pair)}


def warnings(present: np.ndarray, names: Sequence[str], boxed: set[int]) -> list[str]:
    """What to tell the user. Real boxes settle the classes in `boxed`."""
    remedy = "box a few photos and pass them as --boxes."
    pairs = [pair for pair in inseparable(present) if not boxed.issuperset(pair)]
    lines = []
    if pairs:
        listed = "; ".join(" and ".join(examples([names[label]]) for label in pair) for pair in pairs[:MOST_SHOWN])
        more = f", and {len(pairs) - MOST_SHOWN:,} more pairs" if len(pairs) > MOST_SHOWN else ""
        lines.append(
            f"These nearly always come together, so captions cannot say which is which: {listed}{more}. "
            f"Add photos that show one without the other, or {remedy}"
        )
    named = boxed.union(*pairs)
    if everywhere := [names[label] for label in ubiquitous(present) if label not in named]:
        lines.append(
            f"Nearly every photo has these, so captions hardly say where they are: {examples(everywhere, MOST_SHOWN)}. "
            f"Add photos without them, or {remedy}"
        )
    return lines
