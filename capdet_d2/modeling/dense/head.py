"""The factorized head (Ye et al., Fig. 5) on batches: an objectness, one box and a C-way class for each proposal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from capdet_d2.boxes.geometry import centres_and_sizes, giou_loss, iou, take
from capdet_d2.config import capdet_settings, with_capdet_settings
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT
from capdet_d2.modeling.dense.familiarity import Familiarity
from capdet_d2.modeling.dense.masks import KernelMasks
from capdet_d2.modeling.dense.suppression import Suppression
from capdet_d2.modeling.dense.targets import Targets, weighted_mean
from capdet_d2.modeling.mil import mil_loss
from capdet_d2.modeling.pooler import core_weights, pool

BINS, POOLED_CHANNELS = 5, 64
JITTERED, JITTER = 16, 0.12  # Beside the proposals, training sees this many true boxes, moved by this share.
MATCHED_ABOVE = 0.45
WRONG_BELOW, RIGHT_ABOVE = 0.25, 0.8  # The objectness is trained to rise from 0 to 1 between these IoUs.
USUAL_EVIDENCE = 0.6  # Of the maps, for a right box. It keeps the scores of `mapless` classes on the same scale.
OBJECTNESS_WEIGHT, MASK_WEIGHT = 1.5, 0.5


class Predictions(NamedTuple):
    objectness: Tensor  # logits [B, R]
    boxes: Tensor  # [B, R, 4] in cells
    classes: Tensor  # logits [B, R, C]


class Detections(NamedTuple):
    """Best first, padded with scores of 0."""

    boxes: Tensor  # [B, K, 4] in cells
    scores: Tensor
    classes: Tensor


@ROI_HEADS_REGISTRY.register()
class FactorizedDenseHeads(nn.Module):
    """For the CAM backbone and `DenseProposals`, which gives every photo as many boxes.

    A score is the objectness of both stages, times the class's probability, times the maps' evidence,
    times the box's familiarity.
    """

    is_mapless: Tensor

    @configurable
    def __init__(
        self,
        input_shape: dict[str, ShapeSpec],
        *,
        num_classes: int,
        hidden: int = 256,
        context: float = 1.4,
        mil_weight: float = 0.1,
        class_weight: float = 0.5,
        map_power: float = 0.0,
        presence_power: float = 0.0,
        suppression: Suppression | None = None,
        score_power: float = 0.5,
        least_score: float = 0.0,
        mask_size: int = 0,
        last_layer_width: int = 0,
        mapless: Sequence[int] = (),
    ) -> None:
        super().__init__()
        channels, self.stride = input_shape["features"].channels, input_shape["features"].stride
        self.num_classes, self.context = num_classes, context
        self.mil_weight, self.class_weight = mil_weight, class_weight
        self.map_power, self.presence_power = map_power, presence_power
        is_mapless = torch.tensor([label in mapless for label in range(num_classes)])
        self.register_buffer("is_mapless", is_mapless, persistent=False)
        self.suppression, self.score_power, self.least_score = suppression or Suppression(), score_power, least_score
        self.narrow = nn.Linear(channels, POOLED_CHANNELS, bias=False)
        self.box_head = nn.Sequential(
            *(nn.Linear(POOLED_CHANNELS * BINS**2, hidden), nn.LayerNorm(hidden), nn.GELU()),
            *(nn.Linear(hidden, hidden), nn.GELU()),
        )
        self.outputs = nn.Linear(hidden, 5 + num_classes)
        # The encoder's own features tell classes apart from fewer examples than trained ones do.
        self.linear_classes = nn.Linear(input_shape["patches"].channels, num_classes, bias=False)
        self.familiarity = Familiarity(num_classes, last_layer_width or input_shape["patches"].channels)
        self.masks = KernelMasks(channels, mask_size) if mask_size else None
        self.mask_on = self.masks is not None
        with torch.no_grad():
            self.outputs.weight.mul_(0.1)
            self.linear_classes.weight.zero_()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        head, dense, heads = capdet_settings(cfg).HEAD, capdet_settings(cfg).DENSE, cfg.MODEL.ROI_HEADS
        nested = dense.NESTED_ABOVE, dense.NESTED_WEIGHT
        return {
            "input_shape": input_shape,
            "num_classes": heads.NUM_CLASSES,
            "hidden": cfg.MODEL.ROI_BOX_HEAD.FC_DIM,
            "context": head.POOLER_CONTEXT or 1.0,
            "mil_weight": head.MIL_WEIGHT,
            "class_weight": head.CLASS_WEIGHT,
            "map_power": head.MAP_POWER,
            "presence_power": head.PRESENCE_POWER,
            "mapless": head.MAPLESS,
            "suppression": Suppression(heads.NMS_THRESH_TEST, dense.VOTING_OVERLAP, *nested, dense.NMS_ROUNDS),
            "score_power": dense.SCORE_POWER,
            "least_score": heads.SCORE_THRESH_TEST,
            "mask_size": dense.MASK_SIZE if cfg.MODEL.MASK_ON else 0,
            "last_layer_width": build_encoder(with_capdet_settings(cfg)).widths[0],
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        boxes = torch.stack([photo.proposal_boxes.tensor for photo in proposals]) / self.stride
        if targets is not None:
            return proposals, self.losses(features, boxes, targets)
        found = self.detect(features, torch.stack([photo.objectness_logits for photo in proposals]), boxes)
        results = []
        for photo, boxes, scores, classes in zip(proposals, *found, strict=True):
            own = {"pred_boxes": Boxes(boxes * self.stride), "scores": scores, "pred_classes": classes}
            results.append(Instances(photo.image_size, **own)[scores > self.least_score])
        return self.forward_with_given_boxes(features, results), {}

    def forward_with_given_boxes(self, features: dict[str, Tensor], instances: list[Instances]) -> list[Instances]:
        if self.masks and self.mask_on:
            for grid, photo in zip(features["features"], instances, strict=True):
                logits = self.masks(grid[None], photo.pred_boxes.tensor[None] / self.stride)
                photo.pred_masks = logits.transpose(0, 1).sigmoid()
        return instances

    def predict(self, features: dict[str, Tensor], boxes: Tensor) -> Predictions:
        """For `boxes` [B, R, 4] in cells."""
        grid = self.narrow(features["features"].permute(0, 2, 3, 1))
        centres, sizes = centres_and_sizes(boxes)
        reach = self.context * sizes / 2 + 0.3
        hidden = self.box_head(pool(grid, centres - reach, centres + reach, BINS).flatten(2))
        by_cell = self.linear_classes(features["patches"].flatten(2).transpose(1, 2))
        linear = core_weights(boxes, grid.shape[1], grid.shape[2]).to(by_cell.dtype) @ by_cell
        with torch.autocast(boxes.device.type, enabled=False):  # Scores in bfloat16 tie too often to be ranked.
            outputs = self.outputs(hidden.float())
        moved = boxes + 0.2 * outputs[..., 1:5] * torch.cat([sizes, sizes], dim=-1)
        return Predictions(outputs[..., 0], moved, outputs[..., 5:] + linear.float())

    def detect(
        self, features: dict[str, Tensor], proposal_logits: Tensor, proposals: Tensor, allowed: Tensor | None = None
    ) -> Detections:
        """As many detections as `proposals` [B, R, 4]. Nothing here depends on what the photos show.

        `allowed`, bool [B, C], are the only classes that each photo can hold. It replaces the maps' guess at that.
        """
        found = self.predict(features, proposals)
        with torch.autocast(proposals.device.type, enabled=False):
            objectness = (proposal_logits.sigmoid() * found.objectness.sigmoid()).sqrt()
            logits = found.classes if allowed is None else found.classes.masked_fill(~allowed[:, None], -1e4)
            scores = objectness[..., None] * logits.softmax(-1)
            patches = features["patches"]
            core = core_weights(proposals, patches.shape[2], patches.shape[3])
            if "maps" in features:
                inside = core @ features["maps"].float().flatten(2).transpose(1, 2)
                evidence = inside.clamp(0, 1) ** self.map_power
                if allowed is None:
                    evidence = evidence * features["presence"].flatten(1)[:, None].float() ** self.presence_power
                scores = scores * torch.where(self.is_mapless, USUAL_EVIDENCE, evidence)
            if allowed is None:
                scores = scores * self.familiarity(patches.flatten(2).transpose(1, 2), core)
            else:
                scores = scores * allowed[:, None]
            scores, best = scores.flatten(1).topk(proposals.shape[1])
            classes = best % self.num_classes
            boxes, scores = self.suppression(take(found.boxes, best // self.num_classes), scores, classes)
            scores, order = scores.topk(scores.shape[1])
            return Detections(take(boxes, order), scores**self.score_power, classes.gather(1, order))

    def losses(self, features: dict[str, Tensor], proposals: Tensor, photos: list[Instances]) -> dict[str, Tensor]:
        targets = Targets.of(photos, self.stride)
        boxes = torch.cat([proposals, _jittered(targets, proposals)], dim=1)
        found = self.predict(features, boxes)
        ious = iou(boxes[:, :, None], targets.boxes[:, None])
        fits = ((ious - WRONG_BELOW) / (RIGHT_ABOVE - WRONG_BELOW)).clamp(0, 1)
        wanted, owners = (fits * targets.weights[:, None]).max(2)
        weights = (ious.gather(2, owners[..., None])[..., 0] > MATCHED_ABOVE) * targets.weights.gather(1, owners)
        counts = ((ious * targets.is_ignored[:, None]).amax(2) < MATCHED_ABOVE) | (weights > 0)
        objectness = F.binary_cross_entropy_with_logits(found.objectness, wanted, counts.float())
        misfit = giou_loss(found.boxes, take(targets.boxes, owners))
        true_classes = targets.classes.gather(1, owners)
        named = F.cross_entropy(found.classes.mT, true_classes, reduction="none", label_smoothing=0.02)
        bags = mil_loss(found.classes, self._labels(photos, targets), weights > 0)
        losses = {
            "loss_objectness": OBJECTNESS_WEIGHT * objectness,
            "loss_box_reg": weighted_mean(misfit, weights),
            "loss_cls": self.class_weight * weighted_mean(named, weights),
            "loss_mil": self.mil_weight * bags.mean(),
        }
        if self.masks:
            losses["loss_mask"] = MASK_WEIGHT * self.masks.loss(features["features"], photos, self.stride)
        return losses

    def _labels(self, photos: list[Instances], targets: Targets) -> Tensor:
        """[B, C]. A label without a box is only doubtful, since no proposal in its bag could explain it."""
        is_boxed = (F.one_hot(targets.classes, self.num_classes) * targets.weights[..., None]).amax(1) > 0
        labels = torch.full_like(is_boxed, ABSENT, dtype=torch.int8)
        for own, photo in zip(labels, photos, strict=True):
            if len(photo) and photo.has("gt_photo_labels"):
                own.masked_fill_(photo.gt_photo_labels[0] != ABSENT, DOUBTFUL)
        return labels.masked_fill(is_boxed, PRESENT)


def _jittered(targets: Targets, proposals: Tensor) -> Tensor:
    """[B, JITTERED, 4] near the true boxes. A photo without any gets its best proposal instead."""
    drawn = torch.multinomial(targets.weights + 1e-9, JITTERED, replacement=True)
    boxes = torch.where(targets.weights.gather(1, drawn)[..., None] > 0, take(targets.boxes, drawn), proposals[:, :1])
    boxes = boxes + JITTER * torch.randn_like(boxes) * centres_and_sizes(boxes)[1].repeat(1, 1, 2)
    return torch.cat([boxes[..., :2], boxes[..., 2:].maximum(boxes[..., :2] + 0.2)], dim=-1)
