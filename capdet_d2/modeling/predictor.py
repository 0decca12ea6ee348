"""The factorized box predictor (Ye et al., Fig. 5): objectness, one box, and a C-way class."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat, nms
from detectron2.modeling import FastRCNNOutputLayers
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.config import capdet_settings
from capdet_d2.modeling.mil import mil_loss

Predictions = tuple[Tensor, Tensor]  # Logits [R, C + 1], with objectness last, and box deltas [R, 4].


class FactorizedOutputLayers(FastRCNNOutputLayers):
    """A stand-in for Detectron2's predictor that needs neither maps nor stored features.

    Proposals may carry `gt_photo_labels` [R, C] in training (see `mil_loss`), and at test time
    `class_evidence` [R, C], which multiplies the scores.
    """

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        mil_weight: float = 0.1,
        class_weight: float = 0.25,
        nms_by_objectness: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_shape, **kwargs | {"cls_agnostic_bbox_reg": True})
        self.mil_weight = mil_weight
        self.class_weight = class_weight
        self.nms_by_objectness = nms_by_objectness

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        head = capdet_settings(cfg).HEAD
        return super().from_config(cfg, input_shape) | {
            "mil_weight": head.MIL_WEIGHT,
            "class_weight": head.CLASS_WEIGHT,
            "nms_by_objectness": head.NMS_BY_OBJECTNESS,
        }

    def forward(self, x: Tensor) -> Predictions:
        # Scores in bfloat16 tie too often to be ranked.
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())

    def losses(self, predictions: Predictions, proposals: list[Instances]) -> dict[str, Tensor]:
        logits, deltas = predictions
        classes = cat([p.gt_classes for p in proposals])
        boxes = cat([p.proposal_boxes.tensor for p in proposals])
        targets = cat([(p.gt_boxes if p.has("gt_boxes") else p.proposal_boxes).tensor for p in proposals])
        matched = classes < self.num_classes
        objectness = F.binary_cross_entropy_with_logits(logits[:, -1], matched.float(), reduction="sum")
        bags = zip(logits[:, :-1].split([len(p) for p in proposals]), proposals, strict=True)
        losses = {
            "loss_objectness": objectness / max(len(classes), 1),
            "loss_box_reg": self.box_reg_loss(boxes, targets, deltas, classes)
            * self.loss_weight.get("loss_box_reg", 1),
            "loss_mil": self.mil_weight * torch.stack([self._photo_loss(*bag) for bag in bags]).mean(),
        }
        if self.class_weight:
            total = F.cross_entropy(logits[matched, :-1], classes[matched], reduction="sum")
            losses["loss_cls"] = self.class_weight * total / matched.sum().clamp(min=1)
        return losses

    def _photo_loss(self, logits: Tensor, proposals: Instances) -> Tensor:
        matched = proposals.gt_classes < self.num_classes
        if proposals.has("gt_photo_labels") and len(proposals):
            labels = proposals.gt_photo_labels[0]
        else:
            labels = torch.bincount(proposals.gt_classes[matched], minlength=self.num_classes).clamp(max=1)
        return mil_loss(logits[matched], labels)

    def predict_probs(self, predictions: Predictions, proposals: list[Instances]) -> list[Tensor]:
        """For each photo [R, C + 1]: objectness times class, then the background, as Detectron2 expects."""
        results = []
        for logits, boxes in zip(predictions[0].split([len(p) for p in proposals]), proposals, strict=True):
            objectness = logits[:, -1:].sigmoid()
            scores = objectness * logits[:, :-1].softmax(1)
            if boxes.has("class_evidence"):
                scores = scores * boxes.class_evidence
            results.append(torch.cat([scores, 1 - objectness], dim=1))
        return results

    def inference(self, predictions: Predictions, proposals: list[Instances]) -> tuple[list[Instances], list[Tensor]]:
        if not self.nms_by_objectness:
            return super().inference(predictions, proposals)
        results, kept = [], []
        all_boxes, all_scores = self.predict_boxes(predictions, proposals), self.predict_probs(predictions, proposals)
        for corners, probabilities, photo in zip(all_boxes, all_scores, proposals, strict=True):
            boxes = Boxes(corners)
            boxes.clip(photo.image_size)
            scores, classes = probabilities[:, :-1].max(1)
            keep = nms(boxes.tensor, 1 - probabilities[:, -1], self.test_nms_thresh)
            keep = keep[scores[keep] > self.test_score_thresh][: self.test_topk_per_image]
            found = {"pred_boxes": boxes[keep], "scores": scores[keep], "pred_classes": classes[keep]}
            results.append(Instances(photo.image_size, **found))
            kept.append(keep)
        return results, kept
