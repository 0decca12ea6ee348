"""A detector as one module that can be traced: from a photo of any size to its boxes."""

from typing import Any

import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import ImageList
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from capdet_d2.detector import Detector
from capdet_d2.encoders.vision import CELL, VisionEncoder, build_encoder
from capdet_d2.modeling import StoredFeatureRCNN


class PhotoToBoxes(nn.Module):
    """uint8 RGB [H, W, 3] -> xyxy boxes [N, 4] in its pixels, scores [N] and classes [N], best first.

    Sizes are computed as tensors here, because a trace would fix plain numbers at those of its example.
    """

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.model: GeneralizedRCNN = detector.model
        self.input, self.learned = detector.cfg.INPUT, detector.learned
        self.encoder = build_encoder(detector.cfg) if isinstance(self.model, StoredFeatureRCNN) else None

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        size = torch._shape_as_tensor(image)[:2].float()
        pixels = image.permute(2, 0, 1)[None].float()
        inputs = self._features(self.encoder, pixels, size) if self.encoder else self._pixels(pixels, size)
        with _RoundableSizes():
            features = self.model.backbone(inputs.tensor)
        proposals, _ = self.model.proposal_generator(inputs, features)
        (found,), _ = self.model.roi_heads(inputs, features, proposals)
        scale = (size / inputs.image_sizes[0]).flip(0).repeat(2)
        keep = self.learned[found.pred_classes] & found.pred_boxes.nonempty()
        return found.pred_boxes.tensor[keep] * scale, found.scores[keep], found.pred_classes[keep]

    def _features(self, encoder: VisionEncoder, pixels: Tensor, size: Tensor) -> ImageList:
        """As `grid_size` and `StoredFeatureRCNN` do."""
        cells = (encoder.patches * size / size.flip(0)).sqrt().round().clamp(2, max(encoder.patches // 2, 2)).long()
        grid, _ = encoder(_resized(pixels, cells * encoder.patch_size, "bicubic"))
        sizes: Any = [cells * CELL]
        return ImageList(grid.permute(0, 3, 1, 2), sizes)

    def _pixels(self, pixels: Tensor, size: Tensor) -> ImageList:
        """As Detectron2's `ResizeShortestEdge` and `GeneralizedRCNN` do."""
        if self.input.MIN_SIZE_TEST:
            scale = torch.minimum(self.input.MIN_SIZE_TEST / size.min(), self.input.MAX_SIZE_TEST / size.max())
            pixels = _resized(pixels, (size * scale + 0.5).long(), "bilinear")
        image = pixels[0].flip(0) if self.input.FORMAT == "BGR" else pixels[0]
        return self.model.preprocess_image([{"image": image}])


def _resized(pixels: Tensor, size: Tensor, mode: str) -> Tensor:
    """As Pillow resizes."""
    return F.interpolate(pixels, (size[0], size[1]), mode=mode, antialias=True).round().clamp(0, 255)


class _Roundable(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __round__(self) -> Tensor:
        return self.round().long()


class _RoundableSizes(TorchFunctionMode):
    """Lets a map model say `round(share * size)`. In a trace a size is a tensor, which `round` refuses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        is_share = func is Tensor.mul and result.ndim == 0 and result.is_floating_point()
        return result.as_subclass(_Roundable) if is_share else result
