"""The dense detector on a batch of feature grids, with no step that waits for the device."""

from typing import Any

import torch
from torch import Tensor, nn

from capdet_d2.modeling import FactorizedDenseHeads, StoredFeatureRCNN
from capdet_d2.modeling.dense.head import Detections


def is_dense(model: nn.Module) -> bool:
    return isinstance(model, StoredFeatureRCNN) and isinstance(model.roi_heads, FactorizedDenseHeads)


def detect(model: Any, grids: Tensor, allowed: Tensor | None = None) -> tuple[Detections, Tensor]:
    """From grids [B, D, rows, columns]. It also gives the neck's features, which the head's masks start from."""
    generator, heads = model.proposal_generator, model.roi_heads
    features = model.backbone(grids)
    boxes, scores, classes = heads.detect(features, *generator.peaks(*generator.predict(features)), allowed)
    return Detections(boxes, scores * (scores > heads.least_score), classes), features["features"]


def autocast(model: Any) -> torch.autocast:
    is_rough = model.backbone.encoder.dtype == torch.bfloat16
    return torch.autocast(model.device.type, dtype=torch.bfloat16, enabled=is_rough)
