"""What the class maps add to a box's scores at test time."""

from torch import Tensor

from capdet_d2.boxes.criteria import box_means
from capdet_d2.encoders.vision import CELL


def class_evidence(maps: Tensor, boxes: Tensor) -> Tensor:
    """[R, C] in 0-1, from maps [C, h, w] and boxes [R, 4] in pixels."""
    return box_means(maps.float(), boxes / CELL).clamp(0, 1) ** 0.5
