"""Each object as a picture of its own, in a folder for its class."""

import re
from collections.abc import Iterator
from functools import lru_cache

from PIL import Image

from capdet_d2.inference.objects import Objects
from capdet_d2.outputs.places import distinct_stems

CROPS = "crops"
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')  # On Windows, or it would be hidden.


def named_crops(stem: str, found: Objects) -> Iterator[tuple[str, Image.Image]]:
    """Each with its path from the output folder."""
    numbers = range(1, len(found) + 1) if found.track_ids is None else found.track_ids.tolist()
    frame, folders = "" if found.frame is None else f"_frame{found.frame:06d}", _folders(*found.names)
    for number, label, crop in zip(numbers, found.labels.tolist(), found.crops(), strict=True):
        yield f"{CROPS}/{folders[label]}/{stem}-{number}{frame}.jpg", crop


@lru_cache(maxsize=1)
def _folders(*names: str) -> list[str]:
    return distinct_stems([f"{_NOT_IN_NAMES.sub('_', name)}.jpg" for name in names])
