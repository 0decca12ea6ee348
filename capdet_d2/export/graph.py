"""A detector as one module that can be traced: from a photo of any size to its boxes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from capdet_d2.boxes.geometry import area
from capdet_d2.encoders.vision import VisionEncoder
from capdet_d2.export.resizing import across, as_pillow, down
from capdet_d2.inference import dense
from capdet_d2.inference.detector import Detector
from capdet_d2.modeling import StoredFeatureRCNN


class PhotoToBoxes(nn.Module):
    """uint8 RGB [H, W, 3] -> xyxy boxes [N, 4] in its pixels, scores [N] and classes [N], best first.

    With `masks`, also [N, S, S] in 0-1, each spanning its box. If it `is_fixed`, N is the same for every photo, and
    the rows that hold no object have a score of 0. Both need the dense head.

    Only the resizing, which the detector leaves to Pillow, is written here. The rest is the model's own code.
    """

    def __init__(self, detector: Detector, *, masks: bool = False, is_fixed: bool = False) -> None:
        super().__init__()
        self.model, self.input, self.learned = detector.model, detector.cfg.INPUT, detector.learned
        self.masks, self.is_fixed = masks, is_fixed
        self.encoder = detector.encoder if isinstance(self.model, StoredFeatureRCNN) else None

    @property
    def is_dense(self) -> bool:
        return dense.is_dense(self.model)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        size = torch._shape_as_tensor(image)[:2]
        pixels, sides = image.float().permute(2, 0, 1)[None], size.float()  # TensorRT can only cast a uint8.
        with _FreeSizes():
            inputs = self._features(self.encoder, pixels, sides) if self.encoder else self._image(pixels, sides)
            if self.is_dense:
                return self._dense(inputs["features"][None], sides)
            found = self.model([inputs | {"height": size[0], "width": size[1]}])[0]["instances"]
        order = found.scores.argsort(descending=True)
        keep = order[self.learned[found.pred_classes[order]]]
        return found.pred_boxes.tensor[keep], found.scores[keep], found.pred_classes[keep]

    def _dense(self, grid: Tensor, size: Tensor) -> tuple[Tensor, ...]:
        (boxes, scores, classes), features = dense.detect(self.model, grid)
        shares = (boxes[0] / torch._shape_as_tensor(grid)[2:].flip(0).repeat(2)).clamp(0, 1)
        keep = (scores[0] > 0) & self.learned[classes[0]] & (area(shares) > 0)
        outputs = [shares * size.flip(0).repeat(2), scores[0] * keep, classes[0]]
        if self.masks:
            outputs.append(self.model.roi_heads.masks(features, boxes)[0].sigmoid())
        return tuple(outputs) if self.is_fixed else tuple(output[keep] for output in outputs)

    def _features(self, encoder: VisionEncoder, pixels: Tensor, size: Tensor) -> dict[str, Tensor]:
        """At `grid_size`, in tensors, because a trace would fix plain numbers at those of its example."""
        cells = (encoder.patches * size / size.flip(0)).sqrt().round().clamp(2, max(encoder.patches // 2, 2)).long()
        grids, _ = encoder(as_pillow(pixels, cells * encoder.patch_size, "bicubic"))
        return {"features": grids[0].permute(2, 0, 1)}

    def _image(self, pixels: Tensor, size: Tensor) -> dict[str, Tensor]:
        """At the size of Detectron2's `ResizeShortestEdge`."""
        if self.input.MIN_SIZE_TEST:
            scale = torch.minimum(self.input.MIN_SIZE_TEST / size.min(), self.input.MAX_SIZE_TEST / size.max())
            pixels = as_pillow(pixels, (size * scale + 0.5).long(), "bilinear")
        return {"image": pixels[0].flip(0) if self.input.FORMAT == "BGR" else pixels[0]}


class _Roundable(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __round__(self) -> Tensor:
        return self.round().long()

    def __ceil__(self) -> Tensor:
        return self.ceil().long()

    def __floor__(self) -> Tensor:
        return self.floor().long()


class _FreeSizes(TorchFunctionMode):
    """Keeps a trace's sizes variable in the calls that would fix them, such as `round(share * size)`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.unflatten:  # The exporter would take the example's shape for that of every result.
            tensor, axis, sizes = args[0], args[1] % args[0].ndim, args[2]
            return tensor.reshape(*tensor.shape[:axis], *sizes, *tensor.shape[axis + 1 :])
        if func is Tensor.split and isinstance(args[1], list) and len(args[1]) == 1:
            return args[:1]  # Heads split their rows by photo, with counts that `len` has fixed.
        if func == Tensor.mT.__get__:  # type: ignore[attr-defined]  # The exporter knows it only by this name.
            return args[0].transpose(-1, -2)
        if func is F.interpolate and kwargs["antialias"]:  # An encoder resizes its position embeddings so.
            height, width = kwargs["size"]
            return down(across(args[0], width, kwargs["mode"]), height, kwargs["mode"])
        if func is F.layer_norm:  # The exporter needs this shape fixed, and channels are.
            args = (args[0], [int(channels) for channels in args[1]], *args[2:])
        result = func(*args, **kwargs or {})
        is_share = func in (Tensor.mul, Tensor.div) and result.ndim == 0 and result.is_floating_point()
        return result.as_subclass(_Roundable) if is_share else result
