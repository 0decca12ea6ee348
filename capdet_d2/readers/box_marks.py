"""A mark in the last digits of our own boxes, which outlasts labelling tools and needs no record.

Tools drop scores and unknown keys, but keep two decimals. One in `ODDS` of all boxes has the mark by chance.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from itertools import product

from capdet_d2.readers.names import fold

ODDS = 64
_PROOF = 10**6  # The odds against as many marks by chance.
# A box always moves, so that an export differs from the file that it was made from.
_STEPS = sorted(product(range(-4, 5), repeat=4), key=lambda step: (max(map(abs, step)), sum(map(abs, step))))[1:]

Corners = tuple[float, float, float, float]


def class_key(name: str) -> str:
    """What is left of a class's name after any tool."""
    return "".join(fold(name).replace("_", " ").split())


def has_mark(name: str, xyxy: Sequence[float]) -> bool:
    return _is_marked(class_key(name), _hundredths(xyxy))


def with_mark(name: str, xyxy: Sequence[float], size: tuple[int, int], wanted: bool = True) -> Corners:
    """The nearest other box inside the photo that has the mark, or lacks it. Sides seldom move over 0.02 pixels."""
    key, limits = class_key(name), [100 * side for side in size * 2]
    start = [min(max(value, 0), limit) for value, limit in zip(_hundredths(xyxy), limits, strict=True)]
    for step in _STEPS:
        left, top, right, bottom = moved = [value + shift for value, shift in zip(start, step, strict=True)]
        if 0 <= left < right <= limits[0] and 0 <= top < bottom <= limits[1] and _is_marked(key, moved) == wanted:
            return left / 100, top / 100, right / 100, bottom / 100
    return xyxy[0], xyxy[1], xyxy[2], xyxy[3]  # It has no area in the photo.


def are_marked(boxes: Iterable[tuple[str, Sequence[float]]]) -> bool:
    """Whether more of these names and corners have the mark than chance can explain."""
    distinct = {(class_key(name), _hundredths(xyxy)) for name, xyxy in boxes}
    marks = sum(_is_marked(*box) for box in distinct)
    return math.comb(len(distinct), marks) * _PROOF < ODDS**marks


def _hundredths(xyxy: Sequence[float]) -> tuple[int, ...]:
    return tuple(round(100 * value) for value in xyxy)


def _is_marked(key: str, hundredths: Sequence[int]) -> bool:
    if all(value % 10 == 0 for value in hundredths):  # People's boxes often have one decimal or none.
        return False
    return hashlib.sha256(" ".join([key, *map(str, hundredths)]).encode(errors="replace")).digest()[0] % ODDS == 0
