"""Detectron2's three kinds of head, each with the factorized predictor swapped in."""

from functools import partial
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads, build_box_head
from detectron2.modeling.roi_heads import Res5ROIHeads
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from capdet_d2.boxes.instances import Outlining
from capdet_d2.config import capdet_settings
from capdet_d2.encoders.vision import CELL
from capdet_d2.modeling.map_boxes import MapBoxes, with_map_boxes
from capdet_d2.modeling.pooler import MatrixPooler, box_averages
from capdet_d2.modeling.predictor import FactorizedOutputLayers
from capdet_d2.modeling.shape_pooler import LEVELS, ShapePooler

Shapes = dict[str, ShapeSpec]


def _factorized(cfg: CfgNode, stock: nn.Module) -> FactorizedOutputLayers:
    shape = ShapeSpec(channels=stock.cls_score.in_features)  # type: ignore[union-attr]
    return FactorizedOutputLayers(cfg, shape, box2box_transform=stock.box2box_transform)


@ROI_HEADS_REGISTRY.register()
class FactorizedROIHeads(StandardROIHeads):
    """For FPN and single-level configs. If the backbone also outputs "maps", they join in at test time."""

    @configurable
    def __init__(
        self,
        *,
        map_power: float = 0.0,
        presence_power: float = 0.0,
        map_boxes: MapBoxes | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.map_power, self.presence_power = map_power, presence_power
        self.map_boxes = map_boxes or MapBoxes()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Shapes) -> dict[str, Any]:
        head, outlining = capdet_settings(cfg).HEAD, Outlining.hedged(capdet_settings(cfg).BOXES)
        arguments = super().from_config(cfg, input_shape)
        arguments |= {
            "map_power": head.MAP_POWER,
            "presence_power": head.PRESENCE_POWER,
            "map_boxes": MapBoxes(head.MAP_BOX_SHARE, head.MAP_BOX_CLASSES, head.MAP_BOX_PRESENCE, outlining),
        }
        arguments["box_predictor"] = _factorized(cfg, arguments["box_predictor"])
        if context := head.POOLER_CONTEXT:
            (level,) = arguments["box_in_features"]
            size = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
            arguments["box_pooler"] = MatrixPooler(size, input_shape[level].stride, context)
            if head.SHAPE_PLANES and "maps" in input_shape:
                channels = input_shape[level].channels + ShapePooler.EXTRA_CHANNELS
                arguments["box_head"] = build_box_head(cfg, ShapeSpec(channels=channels, height=size, width=size))
                arguments["box_pooler"] = ShapePooler(size, input_shape[level].stride, context)
                arguments["box_in_features"] = [level, *LEVELS]
        return arguments

    def _forward_box(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        if self.training or "maps" not in features:
            return super()._forward_box(features, proposals)
        by_photo = list(zip(*(features[name].unbind(0) for name in ("maps", "presence", "binding")), strict=True))
        for (maps, presence, _), photo in zip(by_photo, proposals, strict=True):
            inside = box_averages(maps, photo.proposal_boxes.tensor / CELL).clamp(0, 1)
            photo.class_evidence = inside**self.map_power * presence.flatten() ** self.presence_power
        found = super()._forward_box(features, proposals)
        if not self.map_boxes.share:
            return found
        settings = self.map_boxes, self.box_predictor
        return [
            with_map_boxes(own, maps, presence, binding, *settings, partial(self._review, features, index))
            for index, (own, (maps, presence, binding)) in enumerate(zip(found, by_photo, strict=True))
        ]

    def _review(self, features: dict[str, Tensor], photo: int, boxes: Tensor) -> tuple[Tensor, Tensor]:
        pooled = self.box_pooler([features[name][photo : photo + 1] for name in self.box_in_features], [Boxes(boxes)])
        logits, deltas = self.box_predictor(self.box_head(pooled))
        return self.box_predictor.box2box_transform.apply_deltas(deltas, boxes), logits[:, -1].sigmoid()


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
