"""Detectron2's three kinds of head, each with the factorized predictor swapped in."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.roi_heads import Res5ROIHeads
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Instances
from torch import Tensor, nn

from capdet_d2.config import capdet_settings
from capdet_d2.encoders.vision import CELL
from capdet_d2.modeling.pooler import MatrixPooler, box_averages
from capdet_d2.modeling.predictor import FactorizedOutputLayers

Shapes = dict[str, ShapeSpec]


def _factorized(cfg: CfgNode, stock: nn.Module) -> FactorizedOutputLayers:
    shape = ShapeSpec(channels=stock.cls_score.in_features)  # type: ignore[union-attr]
    return FactorizedOutputLayers(cfg, shape, box2box_transform=stock.box2box_transform)


@ROI_HEADS_REGISTRY.register()
class FactorizedROIHeads(StandardROIHeads):
    """For FPN and single-level configs. If the backbone also outputs "maps", they weigh the test-time scores."""

    @configurable
    def __init__(self, *, map_power: float = 0.0, presence_power: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.map_power, self.presence_power = map_power, presence_power

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Shapes) -> dict[str, Any]:
        head = capdet_settings(cfg).HEAD
        arguments = super().from_config(cfg, input_shape)
        arguments |= {"map_power": head.MAP_POWER, "presence_power": head.PRESENCE_POWER}
        arguments["box_predictor"] = _factorized(cfg, arguments["box_predictor"])
        if context := head.POOLER_CONTEXT:
            (level,) = arguments["box_in_features"]
            size = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
            arguments["box_pooler"] = MatrixPooler(size, input_shape[level].stride, context)
        return arguments

    def _forward_box(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        if not self.training and "maps" in features:
            for maps, presence, photo in zip(features["maps"], features["presence"], proposals, strict=True):
                inside = box_averages(maps, photo.proposal_boxes.tensor / CELL).clamp(0, 1)
                photo.class_evidence = inside**self.map_power * presence.flatten() ** self.presence_power
        return super()._forward_box(features, proposals)


@ROI_HEADS_REGISTRY.register()
class FactorizedRes5ROIHeads(Res5ROIHeads):
    """For C4 configs."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Shapes) -> dict[str, Any]:
        arguments = super().from_config(cfg, input_shape)
        return arguments | {"box_predictor": _factorized(cfg, arguments["box_predictor"])}


@ROI_HEADS_REGISTRY.register()
class FactorizedCascadeROIHeads(CascadeROIHeads):
    """For Cascade R-CNN configs. Cascade averages its stages' scores itself, so NMS is always by class."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Shapes) -> dict[str, Any]:
        arguments = super().from_config(cfg, input_shape)
        return arguments | {"box_predictors": [_factorized(cfg, stock) for stock in arguments["box_predictors"]]}

    def _match_and_label_boxes(self, proposals: list[Instances], stage: int, targets: list[Instances]) -> Any:
        # Later stages make their proposals anew, without the fields that the first one copies from the targets.
        for photo, target in zip(proposals, targets, strict=True):
            if target.has("gt_photo_labels") and len(target):
                photo.gt_photo_labels = target.gt_photo_labels[:1].expand(len(photo), -1)
        return super()._match_and_label_boxes(proposals, stage, targets)
