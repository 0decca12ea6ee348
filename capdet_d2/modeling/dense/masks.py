"""Masks: the middle of each box gives a kernel, which picks its object out of a grid that all boxes share."""

import torch
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from capdet_d2.boxes.geometry import bin_weights, centres_and_sizes
from capdet_d2.modeling.dense.proposals import DETAIL, Refine
from capdet_d2.modeling.dense.targets import weighted_mean
from capdet_d2.modeling.pooler import core_weights

CHANNELS, TAUGHT_PER_PHOTO = 16, 3


class KernelMasks(nn.Module):
    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.grid = Refine(channels, CHANNELS)
        self.kernel = nn.Sequential(nn.Linear(channels + 2, channels), nn.GELU(), nn.Linear(channels, CHANNELS + 64))

    def forward(self, grid: Tensor, boxes: Tensor) -> Tensor:
        """Logits [B, R, size, size] over `boxes` [B, R, 4], which are in the cells of `grid` [B, C, h, w]."""
        (batch, count), (rows, columns) = boxes.shape[:2], grid.shape[2:]
        middle = core_weights(boxes, rows, columns).to(grid.dtype) @ grid.flatten(2).mT
        sides = centres_and_sizes(boxes)[1].clamp(min=0.1).log().to(middle.dtype)
        kernels, shapes = self.kernel(torch.cat([middle, sides], dim=-1)).split([CHANNELS, 64], dim=-1)
        planes = (kernels @ self.grid(grid).flatten(2)).reshape(-1, DETAIL * rows, DETAIL * columns)
        left, top, right, bottom = (DETAIL * boxes).reshape(-1, 4).unbind(1)
        down = bin_weights(top, bottom, self.size, DETAIL * rows).to(planes.dtype)
        across = bin_weights(left, right, self.size, DETAIL * columns).to(planes.dtype)
        # A box a few cells wide shows too little of its outline, so each also gets a shape of its own.
        shapes = F.interpolate(shapes.float().reshape(-1, 1, 8, 8), (self.size, self.size), mode="bilinear")[:, 0]
        return ((down @ planes @ across.mT).float() + shapes).reshape(batch, count, self.size, self.size)

    def loss(self, grid: Tensor, photos: list[Instances], stride: int) -> Tensor:
        """On a few random boxes of each photo, among those that `gt_outlined` flags, if it is there.

        In place of `gt_masks`, a photo may have `gt_box_masks` [G, size, size], which span their boxes.
        """
        boxes, masks, weights = [], [], []
        for photo in photos:
            is_outlined = photo.gt_outlined if photo.has("gt_outlined") else torch.ones_like(photo.gt_classes) > 0
            drawn = (is_outlined + torch.rand_like(is_outlined, dtype=torch.float)).argsort(descending=True)
            drawn = drawn[:TAUGHT_PER_PHOTO]
            own = photo.gt_boxes.tensor[drawn]
            if photo.has("gt_box_masks"):
                masks.append(photo.gt_box_masks[drawn].float())
            elif len(photo):
                masks.append(photo.gt_masks[drawn].crop_and_resize(own, self.size).float())
            else:  # Detectron2 gives a photo without boxes no `gt_masks`.
                masks.append(own.new_zeros(0, self.size, self.size))
            boxes.append(own / stride)
            weights.append(is_outlined[drawn].float())
        wanted, padded, taught = (pad_sequence(part, batch_first=True) for part in (masks, boxes, weights))
        errors = F.binary_cross_entropy_with_logits(self(grid, padded), wanted, reduction="none")
        return weighted_mean(errors.mean((2, 3)), taught)
