"""The frozen encoder that turns a photo into a grid of features."""

import inspect
import math
import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.encoders import attention
from capdet_d2.encoders.compiled import has_int8, uses_openvino
from capdet_d2.encoders.dinov2 import CompiledDinov2, is_plain_dinov2
from capdet_d2.encoders.hub import HubModel, choose_dtype
from capdet_d2.encoders.timm_models import TimmEncoder, is_timm
from capdet_d2.errors import CapdetError

IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
PREPROCESSING = "preprocessor_config.json"
CELL = 16  # The stride that Detectron2 sees. Pooling needs a power of two, whatever the encoder's patch size.
_LOADING = threading.Lock()  # Photos are prepared in threads, and transformers cannot be imported from two at once.


class Parts(NamedTuple):
    """The channel groups of a feature grid [..., channels]."""

    patches: Tensor  # the last layer
    middle: Tensor  # earlier layers, side by side
    queries: Tensor  # [..., heads, D] of the attention heads that tell instances apart
    keys: Tensor


def grid_size(width: int, height: int, patches: int) -> tuple[int, int]:
    """Rows and columns of about `patches` square cells, and at least two of each."""
    rows = min(max(round(math.sqrt(patches * height / width)), 2), max(patches // 2, 2))
    columns = min(max(round(math.sqrt(patches * width / height)), 2), max(patches // 2, 2))
    return rows, columns


def to_pixels(photo: Image.Image, height: int, width: int) -> Tensor:
    """uint8 RGB [3, height, width]."""
    resized = photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3.0)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


def stack_pixels(photos: Sequence[Tensor], device: torch.device) -> Tensor:
    """[B, 3, H, W] on `device`, from what `to_pixels` gives. The host does not wait for a GPU to take them."""
    rows = [np.ascontiguousarray(own.numpy().transpose(1, 2, 0)) for own in photos]  # As they lie in memory.
    batch = torch.empty(len(rows), *rows[0].shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    # Plain copies. torch's would wait for its threads, and NumPy's for Python's lock, behind those that decode.
    for place, own in zip(batch.numpy(), rows, strict=True):
        place.data.cast("B")[:] = own.data.cast("B")
    return batch.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)


class VisionEncoder:
    """Any transformers or timm image model. Not an nn.Module, so that its weights stay out of checkpoints.

    `middle_layers` and the layers in `instance_heads`, a list of (layer, head), count from 1.
    """

    def __init__(
        self,
        name: str,
        *,
        revision: str = "",
        patches: int = 600,
        middle_layers: Sequence[int] = (),
        instance_heads: Sequence[Sequence[int]] = (),
        instance_sharpness: float = 1.0,
        precision: str = "auto",
        device: str = "cpu",
        runtime: str = "auto",
    ) -> None:
        self.source = HubModel.find(name, revision)
        self.patches = patches
        self.middle_layers = list(middle_layers)
        self.instance_heads = [tuple(head) for head in instance_heads]
        self.instance_sharpness = instance_sharpness
        self.device = torch.device(device)
        self.dtype = choose_dtype(precision, self.device)
        self._wants_openvino, self._wants_int8 = uses_openvino(runtime, self.device), precision == "int8"

    @property
    def identity(self) -> tuple[object, ...]:
        """All that the features depend on."""
        rounding = ["int8"] if self._wants_int8 and self.compiled and self.compiled.is_int8 else []
        return self.source, self.patches, self.middle_layers, self.instance_heads, self.dtype, *self._biases, *rounding

    @cached_property
    def compiled(self) -> CompiledDinov2 | None:
        """What computes the features in place of `model`, where that is quicker."""
        if not self._wants_openvino:
            return None
        settings = self.source.settings()
        if not str(settings.get("model_type")).startswith("dinov2") or not self.source.file(PREPROCESSING):
            return None
        if not is_plain_dinov2(settings, weights := self.source.weights()):
            return None
        parts, is_int8 = (self.middle_layers, self.instance_heads), self._wants_int8 and has_int8()
        mean_and_std = _mean_and_std(self.source.settings(PREPROCESSING))
        compiled = CompiledDinov2(settings, weights, mean_and_std, *parts, self.dtype, is_int8, self.source)
        return compiled if compiled.has_all_parts else None

    @cached_property
    def _biases(self) -> list[str]:
        """A cache may hold features that were computed without these, under a key that does not name them."""
        settings = self.source.settings()
        return [key for key in ("use_relative_position_bias", "use_shared_relative_position_bias") if settings.get(key)]

    @cached_property
    def model(self) -> Any:
        from transformers import AutoConfig, AutoModel

        if is_timm(config := self.source.load(AutoConfig.from_pretrained)):
            return TimmEncoder(self.source, config).to(self.device, self.dtype).eval().requires_grad_(False)
        model = self.source.load(AutoModel.from_pretrained, dtype=self.dtype)
        model = getattr(model, "vision_model", model)
        if "pixel_values" not in inspect.signature(model.forward).parameters:
            raise CapdetError(f"{self.source.name!r} is not an image model.")
        attention.use_for(model)
        return model.to(self.device).eval().requires_grad_(False)

    @cached_property
    def patch_size(self) -> int:
        size = getattr(self.compiled or self.model.config, "patch_size", CELL)
        return size if isinstance(size, int) and size >= 8 else CELL

    @cached_property
    def _mean_and_std(self) -> Tensor:
        from transformers.image_processing_base import ImageProcessingMixin

        if timm_settings := getattr(self.model.config, "pretrained_cfg", None):
            settings = {"image_mean": timm_settings["mean"], "image_std": timm_settings["std"]}
        else:
            settings = self.source.load(ImageProcessingMixin.get_image_processor_dict)[0]
        return _mean_and_std(settings).to(self.device)

    @cached_property
    def widths(self) -> list[int]:
        """Channels of each of the `Parts`."""
        if self.compiled:
            return self.compiled.widths
        blank = torch.zeros(1, 3, 4 * self.patch_size, 4 * self.patch_size)
        return [part.shape[-1] for part in self._parts(blank)[0]]

    def pixels(self, photo: Image.Image, size: tuple[int, int] | None = None) -> Tensor:
        """uint8 RGB [3, H, W] for `__call__`. `size` is the photo's own, if it was decoded smaller."""
        with _LOADING:
            patch_size = self.patch_size
        rows, columns = grid_size(*(size or photo.size), self.patches)
        return to_pixels(photo, rows * patch_size, columns * patch_size)

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """RGB in 0-255, [B, 3, H, W] -> grids [B, rows, columns, channels] and one summary [B, D] a photo."""
        if self.compiled:
            grids, summaries = self.compiled(pixels.detach())
            return grids.to(self.dtype), summaries.to(self.dtype, copy=True)
        parts, summary = self._parts(pixels)
        return torch.cat(parts, dim=-1), summary

    def split(self, grid: Tensor) -> Parts:
        patches, middle, queries, keys = grid.split(self.widths, dim=-1)
        heads = len(self.instance_heads)
        shape = (heads, self.widths[2] // max(heads, 1))
        return Parts(patches, middle, self.instance_sharpness * queries.unflatten(-1, shape), keys.unflatten(-1, shape))

    def _parts(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        mean, std = self._mean_and_std
        size = (pixels.shape[2] // self.patch_size, pixels.shape[3] // self.patch_size)
        options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            options["interpolate_pos_encoding"] = True
        if self.model.config.model_type == "swin":  # Or else one small photo would shrink its windows for good.
            options["always_partition"] = True
        with (
            torch.autocast(self.device.type, enabled=False),
            attention.recording(bool(self.instance_heads)) as recorded,
        ):
            normalised = ((pixels.to(self.device) - mean) / std).to(self.dtype)
            output = self.model(pixel_values=normalised, output_hidden_states=bool(self.middle_layers), **options)
        patches = _as_grid(output.last_hidden_state, size)
        try:
            middle = [_as_grid(output.hidden_states[layer], size) for layer in self.middle_layers]
            queries, keys = (
                [_as_grid(recorded[layer - 1][role][:, head], size) for layer, head in self.instance_heads]
                for role in range(2)
            )
        except IndexError:
            raise CapdetError(
                f"{self.source.name!r} lacks a layer or head named in CAPDET.ENCODER.MIDDLE_LAYERS or "
                "CAPDET.ENCODER.INSTANCE_HEADS. Set both to [] for an encoder that has not been measured."
            ) from None
        middle = [F.layer_norm(layer, layer.shape[-1:]) for layer in middle]
        groups = [torch.cat([patches[..., :0], *group], dim=-1) for group in (middle, queries, keys)]
        has_class_token = output.last_hidden_state.ndim == 3 and output.last_hidden_state.shape[1] > size[0] * size[1]
        return [patches, *groups], output.last_hidden_state[:, 0] if has_class_token else patches.mean((1, 2))


def build_encoder(cfg: CfgNode, scale: float = 1.0) -> VisionEncoder:
    """The config's encoder, at `scale` times its resolution. Equal settings share one copy of the weights."""
    settings = cfg.CAPDET.ENCODER
    return _shared_encoder(
        HubModel.find(settings.NAME, settings.REVISION),
        patches=round(settings.PATCHES * scale**2),
        middle_layers=tuple(settings.MIDDLE_LAYERS),
        instance_heads=tuple(map(tuple, settings.INSTANCE_HEADS)),
        instance_sharpness=settings.INSTANCE_SHARPNESS,
        precision=cfg.CAPDET.PRECISION,
        device=cfg.MODEL.DEVICE,
        runtime=cfg.CAPDET.RUNTIME,
    )


@lru_cache(maxsize=4)
def _shared_encoder(source: HubModel, **options: Any) -> VisionEncoder:
    return VisionEncoder(source.name, revision=source.revision, **options)


def _as_grid(states: Tensor, size: tuple[int, int]) -> Tensor:
    """Tokens [B, special + cells, D] or a convolutional map [B, D, h, w] -> [B, rows, columns, D]."""
    if states.ndim == 3:
        # The stages of a hierarchical transformer, such as Swin, are finer or coarser than the grid.
        shapes = [(math.ceil(size[0] / stride), math.ceil(size[1] / stride)) for stride in (0.25, 0.5, 1, 2, 4)]
        own = next(shape for shape in shapes if math.prod(shape) <= states.shape[1])
        grid = states[:, -math.prod(own) :].unflatten(1, own)
        if own == size:
            return grid
        states = grid.permute(0, 3, 1, 2)
    return F.interpolate(states, size, mode="bilinear").permute(0, 2, 3, 1)


def _mean_and_std(preprocessing: dict[str, Any]) -> Tensor:
    """[2, 3, 1, 1] in 0-255."""
    settings = IMAGENET | preprocessing
    return 255 * torch.tensor([settings["image_mean"], settings["image_std"]])[:, :, None, None]
