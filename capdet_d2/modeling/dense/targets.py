"""A batch's boxes as tensors of one shape."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from capdet_d2.labels import IGNORED


class Targets(NamedTuple):
    """Padded with weights of 0. Instances may carry `gt_weights`: how sure each box is, in 0-1, or `IGNORED`."""

    boxes: Tensor  # [B, G, 4] xyxy, in cells
    classes: Tensor  # [B, G]
    weights: Tensor  # [B, G] in 0-1
    is_ignored: Tensor  # [B, G]

    @classmethod
    def of(cls, photos: Sequence[Instances], stride: int) -> "Targets":
        rows = []
        for photo in photos:
            weights = photo.gt_weights if photo.has("gt_weights") else torch.ones_like(photo.gt_classes)
            rows.append(torch.cat([photo.gt_boxes.tensor / stride, photo.gt_classes[:, None], weights[:, None]], 1))
        padded = F.pad(pad_sequence(rows, batch_first=True), (0, 0, 0, 1))  # Also where no photo has a box.
        return cls(padded[..., :4], padded[..., 4].long(), padded[..., 5].clamp(min=0), padded[..., 5] == IGNORED)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
