"""Proposals without anchors: each half of a cell gives an objectness and a box."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from capdet_d2.boxes.geometry import bell, cell_centres, centres_and_sizes, giou_loss, iou, take
from capdet_d2.config import capdet_settings
from capdet_d2.modeling.dense.targets import Targets, weighted_mean

DETAIL = 2
CORE = 0.15  # The places that answer for a box lie within about this share of its sides, or of a cell, of its centre.
OBJECTNESS_WEIGHT, BOX_WEIGHT = 0.25, 2.0


class Refine(nn.Linear):
    """[B, C, h, w] -> [B, channels, DETAIL * h, DETAIL * w]"""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__(in_channels, DETAIL**2 * channels)

    def forward(self, grid: Tensor) -> Tensor:
        batch, _, rows, columns = grid.shape
        split = super().forward(grid.permute(0, 2, 3, 1)).reshape(batch, rows, columns, DETAIL, -1)
        return split.transpose(2, 3).reshape(batch, DETAIL * rows, DETAIL * columns, -1).permute(0, 3, 1, 2)


@PROPOSAL_GENERATOR_REGISTRY.register()
class DenseProposals(nn.Module):
    """Proposes the peaks of its objectness, which is trained towards the box's IoU. It needs no NMS.

    In training it proposes `train_count` boxes a photo, and otherwise `test_share` for each cell.
    """

    @configurable
    def __init__(self, *, in_feature: str, channels: int, stride: int, train_count: int, test_share: float) -> None:
        super().__init__()
        self.in_feature, self.stride, self.train_count, self.test_share = in_feature, stride, train_count, test_share
        self.refine = Refine(channels, channels // 2)
        self.conv = nn.Conv2d(channels // 2, channels // 2, 3, padding=1)
        self.outputs = nn.Linear(channels // 2, 5)
        with torch.no_grad():
            self.outputs.weight.mul_(0.3)
            self.outputs.bias.copy_(torch.tensor([-3.0, 1, 1, 1, 1]))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        (name,), settings = cfg.MODEL.RPN.IN_FEATURES, capdet_settings(cfg).DENSE
        return {
            "in_feature": name,
            "channels": input_shape[name].channels,
            "stride": input_shape[name].stride,
            "train_count": settings.TRAIN_PROPOSALS,
            "test_share": settings.PROPOSALS_PER_CELL,
        }

    def forward(
        self, images: ImageList, features: dict[str, Tensor], gt_instances: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        logits, boxes = self.predict(features)
        losses = self.losses(logits, boxes, Targets.of(gt_instances, self.stride)) if gt_instances else {}
        logits, boxes = self.peaks(logits.detach(), boxes.detach())
        proposals = [
            Instances(size, proposal_boxes=Boxes(own_boxes * self.stride), objectness_logits=own_logits)
            for size, own_logits, own_boxes in zip(images.image_sizes, logits, boxes, strict=True)
        ]
        return proposals, losses

    def predict(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Logits [B, rows, columns] on the finer grid, and xyxy boxes [B, rows * columns, 4] in cells."""
        grid = features[self.in_feature]
        inside = F.interpolate((grid.abs().amax(1, keepdim=True) > 0).to(grid.dtype), scale_factor=DETAIL)
        fine = F.gelu(self.refine(grid)) * inside  # A batch's padding must look like the photo's border.
        fine = F.gelu(fine + self.conv(fine)).permute(0, 2, 3, 1)
        with torch.autocast(grid.device.type, enabled=False):
            outputs = self.outputs(fine.float())
        logits, reach = outputs[..., 0].masked_fill(inside[:, 0] == 0, -30), outputs[..., 1:].clamp(max=5).exp()
        places, reach = cell_centres(logits.shape[1], logits.shape[2], logits) / DETAIL, reach.flatten(1, 2)
        return logits, torch.cat([places - reach[..., :2], places + reach[..., 2:]], dim=-1)

    def peaks(self, logits: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """[B, K] and [B, K, 4], from what `predict` gives. Places beside a better one come last."""
        ranks = (logits - 4 * (F.max_pool2d(logits[:, None], 3, 1, 1)[:, 0] > logits)).flatten(1)
        places, share = ranks.shape[1], min(self.test_share / DETAIL**2, 1)
        best = ranks.topk(min(self.train_count, places) if self.training else math.ceil(places * share)).indices
        return logits.flatten(1).gather(1, best), take(boxes, best)

    def losses(self, logits: Tensor, boxes: Tensor, targets: Targets) -> dict[str, Tensor]:
        centres, sizes = centres_and_sizes(targets.boxes)
        near = bell(DETAIL * centres, DETAIL * CORE * (sizes + 1), *logits.shape[1:])
        near = near * (near > 0.1)
        # Each box counts the same, however many places answer for it.
        shares = near / near.sum(2, keepdim=True).clamp(min=1e-6)
        weights, owners = (shares * targets.weights[..., None]).max(1)
        true, is_object = take(targets.boxes, owners), weights > 0
        nearness, share = (values.gather(1, owners[:, None])[:, 0] for values in (near, shares))
        wanted = is_object * iou(boxes.detach(), true) * nearness**0.25 * targets.weights.gather(1, owners)
        logits = logits.flatten(1)
        focal = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (logits.sigmoid() - wanted) ** 2
        is_background = (near * targets.is_ignored[..., None]).amax(1) == 0
        total = (focal * torch.where(is_object, (8 * share).sqrt(), is_background)).sum()
        return {
            "loss_rpn_cls": OBJECTNESS_WEIGHT * total / weights.sum().clamp(min=1),
            "loss_rpn_loc": BOX_WEIGHT * weighted_mean(giou_loss(boxes, true), weights),
        }
