"""How well each of a photo's segments fits each of its classes, and the choice of one segment an object."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from capdet_d2.boxes.geometry import iou
from capdet_d2.boxes.selection import Candidates
from capdet_d2.encoders.vision import Parts
from capdet_d2.segments.distinct import Segments, shared_areas
from capdet_d2.storage.records import Record

RING_WEIGHT, INSIDE_ABOVE = 0.3, 0.3
OFF_THE_MAP = 0.1  # What a segment gets where the map is 0. The map may cover a thing's surroundings instead.
WITHIN_ABOVE, SAME_BOX_ABOVE = 0.8, 0.6


class Described(NamedTuple):
    """What the choice needs of S segments and the photo's K classes."""

    boxes: Tensor  # [S, 4] xyxy shares of the photo
    shared: Tensor  # [S, S] areas
    solidity: Tensor  # [S] in 0-1: how surely it is a bounded thing
    votes: Tensor  # [S]
    areas: Tensor  # [S] shares of the photo
    content: Tensor  # [S, D] unit vectors: what it shows
    looks: Tensor  # [S, E] unit vectors: that, its contrast with its surroundings, and its texture
    shapes: Tensor  # [S, 2]: the logarithms of its size and of its aspect
    fit: Tensor  # [S, K]: how well it fits each map

    def to_record(self) -> Record:
        return self._asdict() | {"content": self.content.half(), "looks": self.looks.half()}

    @classmethod
    def from_record(cls, record: Record) -> "Described":
        return cls(**{name: value.float() for name, value in record.items()})

    def scores(self, evidence: Tensor) -> Tensor:
        """[S, K], from the `evidence` [S, K] that each is of each class. A whole is favoured over its parts."""
        relative = evidence / evidence.amax(0).clamp(min=1e-9)
        exclusive = relative / relative.amax(1, keepdim=True).clamp(min=1e-9)
        return evidence * exclusive * (self.solidity * self.votes.sqrt() * self.areas**0.2)[:, None]

    def choose(self, scores: Tensor) -> Tensor:
        """`scores` [S, K], and 0 for a segment that lies in a better one or holds it."""
        areas = self.shared.diag()
        is_nested = self.shared > WITHIN_ABOVE * torch.minimum(areas[:, None], areas)
        clashes = (is_nested | (box_iou(self.boxes, self.boxes) > SAME_BOX_ABOVE)).numpy()
        is_chosen = np.zeros(scores.shape, bool)
        for column, order in enumerate(scores.T.argsort(descending=True, stable=True).tolist()):
            is_free = np.ones(len(order), bool)
            for index in order:
                if is_free[index]:
                    is_chosen[index, column] = True
                    is_free &= ~clashes[index]
        return scores * torch.from_numpy(is_chosen)


def describe(segments: Segments, parts: Parts, maps: Tensor, objects: Candidates) -> Described:
    """On the segments' device. `objects` are those of the `maps` [K, H, W]."""
    (rows, columns), device = parts.patches.shape[:2], segments.masks.device
    maps = F.adaptive_avg_pool2d(maps, (rows, columns)).to(device)
    masks, boxes = segments.masks.float(), segments.boxes()
    cover = F.adaptive_avg_pool2d(masks[:, None], (rows, columns))
    cover = cover / cover.amax((2, 3), keepdim=True)
    ring = F.max_pool2d((cover > 0.4).float(), 3, 1, 1) * (1 - 2 * cover).clamp(min=0)
    inside, around = (F.normalize(weights.flatten(1), p=1, dim=1) for weights in (cover**2, ring))

    patches, middle = (part.flatten(0, 1).float() for part in (parts.patches, parts.middle))
    content, texture = inside @ patches, inside @ middle[:, -patches.shape[1] :]
    looks = [F.normalize(content), 0.7 * F.normalize(content - around @ patches), 0.7 * F.normalize(texture)]
    sides = ((boxes[:, 2:] - boxes[:, :2]) * boxes.new_tensor([columns, rows])).clamp(min=0.3).log()

    relative = (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-6)).flatten(1).T
    mapped = inside @ relative
    fit = (mapped - RING_WEIGHT * around @ relative).clamp(min=0) * (mapped > INSIDE_ABOVE) + OFF_THE_MAP
    if objects.columns is not None and len(objects.columns):
        trust = F.one_hot(objects.columns, len(maps)) * (objects.scores / objects.scores.max()).sqrt()[:, None]
        fit = fit * (1 + (iou(boxes[:, None], objects.boxes.to(device))[..., None] ** 2 * trust.to(device)).amax(1))

    on_border = (masks[:, 1] + masks[:, -2] + masks[:, :, 1] + masks[:, :, -2]).mean(1)
    return Described(
        boxes,
        shared_areas(segments.masks),
        solidity=segments.quality * segments.stability**1.5 * (-on_border).exp(),
        votes=segments.votes.float(),
        areas=masks.mean((1, 2)),
        content=looks[0],
        looks=F.normalize(torch.cat(looks, dim=1)),
        shapes=torch.stack([sides.mean(1), sides[:, 0] - sides[:, 1]], dim=1),
        fit=fit,
    )
