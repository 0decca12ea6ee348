"""A photo's distinct segments, out of the segmenter's many answers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.boxes.geometry import extent
from capdet_d2.segments.segmenter import Outlines
from capdet_d2.storage.records import Record

SAME_ABOVE, VOTES_ABOVE = 0.8, 0.75  # IoUs of masks
LEAST_QUALITY, FEWEST_POINTS = 0.3, 4
STRAY_SHARE = 0.003  # Of a mask, left outside each side of its box.


class Segments(NamedTuple):
    masks: Tensor  # bool [S, side, side], over the whole photo
    quality: Tensor  # The IoU that the segmenter expects.
    stability: Tensor  # How little the outline moves with the threshold, in 0-1.
    votes: Tensor  # The prompts that gave it.

    @classmethod
    def of(cls, outlines: Outlines) -> "Segments":
        """They stay on the outlines' device. Only the greedy choice is made on the host."""
        logits, quality = outlines.logits.flatten(0, 1), outlines.quality.flatten()
        masks, stability = logits > 0, (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
        shared = shared_areas(masks)
        ious = shared / (shared.diag()[:, None] + shared.diag() - shared).clamp(min=1e-6)
        ranks = (quality * stability).where((masks.sum((1, 2)) >= FEWEST_POINTS) & (quality > LEAST_QUALITY), -1)
        table = torch.cat([ranks[None], ious]).cpu().numpy()
        is_free, chosen = table[0] >= 0, []
        for index in np.argsort(-table[0], kind="stable").tolist():
            if is_free[index]:
                chosen.append(index)
                is_free &= table[1 + index] < SAME_ABOVE
        kept = torch.tensor(chosen, dtype=torch.long, device=masks.device)
        votes = (ious[kept] > VOTES_ABOVE).unflatten(1, outlines.quality.shape).any(2).sum(1).clamp(min=1)
        return cls(masks[kept], quality[kept], stability[kept], votes)

    def to_record(self) -> Record:
        return self._asdict() | {"masks": torch.from_numpy(np.packbits(self.masks.cpu().numpy(), axis=2))}

    @classmethod
    def from_record(cls, record: Record) -> "Segments":
        bits = np.unpackbits(record["masks"].numpy(), axis=2, count=record["masks"].shape[1])
        return cls(**record | {"masks": torch.from_numpy(bits).bool()})

    def boxes(self) -> Tensor:
        """[S, 4]: xyxy shares of the photo."""
        (left, right), (top, bottom) = (extent(self.masks.sum(axis), STRAY_SHARE) for axis in (1, 2))
        return torch.stack([left, top, right, bottom], dim=1) / self.masks.shape[1]


def shared_areas(masks: Tensor) -> Tensor:
    """[S, S]: about how much each two of `masks` [S, side, side] share. The diagonal has their own areas."""
    coarse = F.avg_pool2d(masks[:, None].float(), 2).flatten(1)
    return coarse @ coarse.T
