"""The parts that Detectron2's registries build. Importing this package registers them."""

from capdet_d2.modeling.backbone import CAMBackbone, build_cam_backbone
from capdet_d2.modeling.dense.head import FactorizedDenseHeads
from capdet_d2.modeling.dense.proposals import DenseProposals
from capdet_d2.modeling.meta_arch import StoredFeatureRCNN
from capdet_d2.modeling.predictor import FactorizedOutputLayers
from capdet_d2.modeling.roi_heads import FactorizedCascadeROIHeads, FactorizedRes5ROIHeads, FactorizedROIHeads

__all__ = [
    "CAMBackbone",
    "DenseProposals",
    "FactorizedCascadeROIHeads",
    "FactorizedDenseHeads",
    "FactorizedOutputLayers",
    "FactorizedROIHeads",
    "FactorizedRes5ROIHeads",
    "StoredFeatureRCNN",
    "build_cam_backbone",
]
