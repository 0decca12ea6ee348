"""Faster R-CNN on features that were encoded beforehand."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN, build_backbone
from detectron2.structures import ImageList

from capdet_d2.config import capdet_settings
from capdet_d2.encoders.vision import CELL
from capdet_d2.errors import CapdetError
from capdet_d2.modeling.backbone import CAMBackbone
from capdet_d2.modeling.dense.head import FactorizedDenseHeads
from capdet_d2.modeling.joint_maps import JointMapLoss
from capdet_d2.modeling.predictor import FactorizedOutputLayers


@META_ARCH_REGISTRY.register()
class StoredFeatureRCNN(GeneralizedRCNN):
    """Each input has "features" [D, rows, columns], whose boxes count 16 pixels a cell, or a usual "image".

    In training, all may instead have "pixels" of one shape, as the encoder takes them.
    It needs the CAM backbone, and computes in the encoder's precision. A `map_loss` also reads "captions".
    """

    @configurable
    def __init__(self, *, map_loss: JointMapLoss | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.map_loss = map_loss
        factorized = FactorizedOutputLayers, FactorizedDenseHeads
        self._is_factorized = any(isinstance(part, factorized) for part in self.roi_heads.modules())

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        # Checked first, because the heads would only report a missing feature.
        if cfg.MODEL.BACKBONE.NAME != "build_cam_backbone" and not isinstance(build_backbone(cfg), CAMBackbone):
            raise CapdetError(
                f"{cfg.MODEL.BACKBONE.NAME} cannot read stored features. Set MODEL.META_ARCHITECTURE to "
                "GeneralizedRCNN, or start from a config in plugins/."
            )
        arguments, triplet = super().from_config(cfg), capdet_settings(cfg).TRIPLET
        if triplet.JOINT_WEIGHT:
            backbone = arguments["backbone"]
            channels = backbone.output_shape()["features"].channels
            arguments["map_loss"] = JointMapLoss(backbone.map_model, channels, triplet.MARGIN, triplet.JOINT_WEIGHT)
        return arguments

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        with self._autocast():
            if "pixels" in batched_inputs[0]:
                grids, losses = self.backbone.encode_views(torch.stack([view["pixels"] for view in batched_inputs]))
                return losses | super().forward([view | {"batch": grids} for view in batched_inputs])
            if not self.training or self.map_loss is None:
                return super().forward(batched_inputs)
            # GeneralizedRCNN keeps the backbone's output to itself.
            outputs: dict[str, torch.Tensor] = {}
            with self.backbone.register_forward_hook(lambda module, inputs, output: outputs.update(output)):
                losses = super().forward(batched_inputs)
            return losses | self.map_loss(outputs["features"], [photo.get("captions", ()) for photo in batched_inputs])

    def inference(self, *arguments: Any, **options: Any) -> Any:
        with self._autocast():
            return super().inference(*arguments, **options)

    def _autocast(self) -> torch.autocast:
        # A stock predictor would score in bfloat16 too, which ties too often to be ranked.
        enabled = self.backbone.encoder.dtype == torch.bfloat16 and (self.training or self._is_factorized)
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=enabled)

    def preprocess_image(self, batched_inputs: list[dict[str, Any]]) -> ImageList:
        if "batch" in batched_inputs[0]:
            return ImageList(batched_inputs[0]["batch"], [view["instances"].image_size for view in batched_inputs])
        grids, sizes = [], []
        for photo in batched_inputs:
            if "features" in photo:
                grids.append(photo["features"].to(self.device))
                sizes.append((grids[-1].shape[1] * CELL, grids[-1].shape[2] * CELL))
            else:
                # One at a time, because attention would see a batch's padding.
                image = super().preprocess_image([photo])
                grids.append(self.backbone.encode(image.tensor)[0])
                sizes.append(image.image_sizes[0])
        if len(grids) == 1:
            return ImageList(grids[0][None], sizes)
        rows, columns = (max(grid.shape[axis] for grid in grids) for axis in (1, 2))
        batch = grids[0].new_zeros(len(grids), rows, columns, len(grids[0])).permute(0, 3, 1, 2)
        for padded, grid in zip(batch, grids, strict=True):
            padded[:, : grid.shape[1], : grid.shape[2]] = grid
        return ImageList(batch, sizes)
