"""What a model starts from: an encoder's features, or pixels."""

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from torch import Tensor


def reads_features(cfg: CfgNode) -> bool:
    return cfg.MODEL.META_ARCHITECTURE == "StoredFeatureRCNN"


def image_input(rgb: np.ndarray, augmentations: T.AugmentationList, channels: str) -> tuple[Tensor, T.TransformList]:
    """A photo [H, W, 3], augmented, as the "image" of a model whose `channels` are RGB or BGR."""
    augmented = T.AugInput(rgb[:, :, ::-1] if channels == "BGR" else rgb)
    transforms = augmentations(augmented)
    return torch.from_numpy(augmented.image.transpose(2, 0, 1).copy()), transforms
