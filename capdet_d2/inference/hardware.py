"""The quickest way for this machine to run a finished detector."""

import torch
from detectron2.config import CfgNode

from capdet_d2.config import has_dense_head
from capdet_d2.encoders.hub import choose_dtype
from capdet_d2.inference.inputs import reads_features


def choose_quickest(cfg: CfgNode, keep_device: bool) -> None:
    """Changes `cfg`. Only the dense detector is known to need no float64, and to lose nothing in 8 bits."""
    if not reads_features(cfg) or not has_dense_head(cfg):
        return
    # Older torch cannot resize position embeddings on Apple's GPU.
    if not keep_device and torch.mps.is_available() and torch.__version__ >= "2.8":
        cfg.MODEL.DEVICE = "mps"
    device = torch.device(cfg.MODEL.DEVICE)
    if cfg.CAPDET.PRECISION == "auto" and device.type == "cpu" and choose_dtype("auto", device) == torch.float32:
        cfg.CAPDET.PRECISION = "int8"
