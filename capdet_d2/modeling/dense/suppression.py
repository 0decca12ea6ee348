"""One box an object: NMS as a few matrix products, so that it runs on batches and in any ONNX runtime."""

from typing import NamedTuple

import torch
from torch import Tensor

from capdet_d2.boxes.geometry import area, intersection


class Suppression(NamedTuple):
    """`CAPDET.DENSE` explains the fields."""

    overlap: float = 0.55
    voting_overlap: float = 0.65
    nested_above: float = 0.85
    nested_weight: float = 0.4
    rounds: int = 4

    def __call__(self, boxes: Tensor, scores: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """New boxes [B, K, 4] and scores [B, K] for those that come best first. A suppressed one's score is 0.

        Each round settles one more link of a chain of overlapping boxes, as greedy NMS would.
        """
        order = torch.arange(scores.shape[1], device=scores.device)
        is_same, is_later = classes[:, :, None] == classes[:, None], order[:, None] < order
        shared, areas = intersection(boxes[:, :, None], boxes[:, None]) * is_same, area(boxes)
        ious = shared / (areas[:, :, None] + areas[:, None] - shared + 1e-9)
        beats, kept = ((ious > self.overlap) & is_later).float(), torch.ones_like(scores)[:, None]
        for _ in range(self.rounds):
            kept = (kept @ beats == 0).float()
        nests = ((shared > self.nested_above * areas[:, :, None].minimum(areas[:, None])) & is_later).float()
        doubt = torch.where(kept @ nests > 0, self.nested_weight, 1.0)
        votes = ((ious > self.voting_overlap) | (order[:, None] == order)) * (scores[:, None] + 1e-9)
        return votes @ boxes / votes.sum(2, keepdim=True), scores * (kept * doubt)[:, 0]
