"""Clean captions made as unreliable as the web's, for experiments where true boxes are needed too."""

import random
from typing import Any

from capdet_d2.errors import CapdetError


def one_caption_each(captions: dict[str, Any], swapped: float = 0.0, seed: int = 0) -> dict[str, Any]:
    """A COCO captions file with one caption a photo. A share `swapped` of the photos get another photo's.

    One seed picks the same captions whatever `swapped` is.
    """
    if not 0 <= swapped <= 1:
        raise CapdetError(f"The share of swapped captions must be between 0 and 1, not {swapped}.")
    rng = random.Random(seed)
    by_photo: dict[int, list[dict[str, Any]]] = {}
    for annotation in captions["annotations"]:
        by_photo.setdefault(annotation["image_id"], []).append(annotation)
    chosen = [rng.choice(own) for own in by_photo.values()]
    # Passing captions around a ring leaves none of them with its own photo.
    ring = rng.sample(range(len(chosen)), round(swapped * len(chosen)))
    givers = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    annotations = [own | {"caption": chosen[givers.get(index, index)]["caption"]} for index, own in enumerate(chosen)]
    return captions | {"annotations": annotations}
