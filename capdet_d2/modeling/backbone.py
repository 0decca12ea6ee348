"""The CAM backbone: a frozen encoder, a small trained neck, and a map for any word."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.config import with_capdet_settings
from capdet_d2.encoders.trained import TrainedLayers
from capdet_d2.encoders.vision import CELL, VisionEncoder, build_encoder
from capdet_d2.errors import CapdetError
from capdet_d2.maps import MapModel, affinity
from capdet_d2.modeling.neck import SHAPE_CUES, Neck, shape_cues
from capdet_d2.storage.records import read_stored

LIKENESS_IN_BINDING = 0.25
CUE_GAIN, MAP_GAIN = 2.0, 4.0  # A few cues must hold their own beside many feature channels.


class CAMBackbone(Backbone):
    """Takes normalised pixels [B, 3, H, W] or the encoder's stored features [B, D, H / 16, W / 16].

    It outputs "features" and the encoder's own "patches" at stride 16, and each cell's "likeness" and "binding" with
    every other. With a `map_model` it also outputs the class "maps", and "presence" [B, C, 1, 1].
    Neither the encoder nor the map model is trained, or part of a checkpoint, but for changes to `trained_layers`.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        encoder: VisionEncoder,
        map_model: MapModel | None = None,
        trained_layers: int = 0,
        channels: int = 128,
        blocks: int = 3,
        dropout: float = 0.0,
        pixel_mean: Sequence[float] = (0, 0, 0),
        pixel_std: Sequence[float] = (1, 1, 1),
        pixel_format: str = "RGB",
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.trained = TrainedLayers(encoder, trained_layers) if trained_layers else None
        self.register_load_state_dict_post_hook(CAMBackbone._renew_encoder)
        self._frozen = [map_model.to(encoder.device)] if map_model else []  # A list hides it from nn.Module.
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), persistent=False)
        self.pixel_format, self.dropout = pixel_format, dropout
        cues = SHAPE_CUES * (2 if encoder.instance_heads else 1) + 1
        self.neck = Neck(sum(encoder.widths[:2]), cues, channels, blocks)
        self._out_feature_channels = {"features": channels, "patches": sum(encoder.widths[:2])}
        if map_model:
            self._out_feature_channels |= {"maps": map_model.classes, "presence": map_model.classes}
        self._out_features = list(self._out_feature_channels)
        self._out_feature_strides = dict.fromkeys(self._out_features, CELL)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        cfg = with_capdet_settings(cfg)
        weights, neck = cfg.CAPDET.MAPS.WEIGHTS, cfg.CAPDET.NECK
        return {
            "encoder": build_encoder(cfg),
            "map_model": MapModel.from_record(read_stored(Path(weights))) if weights else None,
            "trained_layers": cfg.CAPDET.ENCODER.TRAINED_LAYERS,
            "channels": neck.CHANNELS,
            "blocks": neck.BLOCKS,
            "dropout": neck.DROPOUT,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "pixel_format": cfg.INPUT.FORMAT,
        }

    @property
    def map_model(self) -> MapModel | None:
        return next(iter(self._frozen), None)

    @property
    def size_divisibility(self) -> int:
        return CELL

    def train(self, mode: bool = True) -> Self:
        if self.training and not mode:
            self._renew_encoder()
        return super().train(mode)

    def _renew_encoder(self, *_: object) -> None:
        if self.trained is not None:
            self.encoder = self.trained.encoder()

    def encode_views(self, pixels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The encoder's own input [B, 3, H, W] -> features [B, D, rows, columns] to train on, and any loss on them."""
        if self.trained is None:
            return self.encoder(pixels)[0].permute(0, 3, 1, 2), {}
        grids, drift = self.trained(pixels)
        return grids.permute(0, 3, 1, 2), {"loss_drift": drift}

    def encode(self, images: Tensor) -> Tensor:
        """Normalised pixels -> the features that the store would hold."""
        pixels = images * self.pixel_std + self.pixel_mean
        size = [(side + CELL - 1) // CELL * self.encoder.patch_size for side in images.shape[2:]]
        pixels = F.interpolate(pixels.flip(1) if self.pixel_format == "BGR" else pixels, size, mode="bicubic")
        return self.encoder(pixels)[0].permute(0, 3, 1, 2).float()

    def word_maps(self, inputs: Tensor, words: Sequence[str]) -> Tensor:
        """Maps [B, len(words), H / 16, W / 16] for any words of the training captions."""
        if self.map_model is None:
            raise CapdetError("This backbone has no maps. Set CAPDET.MAPS.WEIGHTS to a run's maps.safetensors.")
        grid = self._as_grid(inputs)
        patches = self.map_model.standardise(self.encoder.split(grid.flatten(1, 2)).patches)
        maps = self.map_model.word_maps(patches, affinity.alike(patches), self.map_model.find(words))
        return maps.mT.unflatten(2, grid.shape[1:3])

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        grid = self._as_grid(inputs)
        inside = (grid[..., :4] != 0).any(-1, keepdim=True)  # A batch of stored features is padded with zeros.
        with torch.no_grad():
            cues, outputs = self._read(grid, inside)
        patches = grid[..., : self.neck.features.in_features]
        if self.training and self.dropout:
            patches = patches * F.dropout(patches.new_ones(len(patches), 1, 1, patches.shape[-1]), self.dropout)
        return {"features": self.neck(patches, cues, inside), "patches": patches.permute(0, 3, 1, 2)} | outputs

    def _as_grid(self, inputs: Tensor) -> Tensor:
        return (self.encode(inputs) if inputs.shape[1] == 3 else inputs).permute(0, 2, 3, 1)

    def _read(self, grid: Tensor, inside: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """What needs no training: the neck's cues [B, rows, columns, K], and the maps."""
        batch, rows, columns = grid.shape[:3]
        parts, model = self.encoder.split(grid.flatten(1, 2)), self.map_model
        patches = model.standardise(parts.patches).to(grid.dtype) if model else parts.patches
        likeness = affinity.likeness(patches)
        padding = (-30 * ~inside.reshape(batch, 1, -1)).to(likeness.dtype)
        alike = (likeness + padding).softmax(-1)
        cues = [shape_cues(alike, columns)]
        if self.encoder.instance_heads:
            binding = affinity.binding(parts.queries, parts.keys, padding)
            cues.append(shape_cues(binding.add(likeness, alpha=LIKENESS_IN_BINDING).softmax(-1), columns))
        else:
            binding = affinity.nearness(grid).expand(batch, -1, -1)
        outputs = {"likeness": likeness.reshape(batch, -1, rows, columns)}
        outputs["binding"] = binding.reshape(batch, -1, rows, columns)
        if model:
            maps = model.class_maps(patches, alike) * inside.reshape(batch, -1, 1)
            cues.append(MAP_GAIN * maps.amax(-1, keepdim=True))
            outputs["maps"] = maps.transpose(1, 2).reshape(batch, -1, rows, columns)
            if not self.training:
                outputs["presence"] = model.evidence(patches, maps)[:, :, None, None]
        else:
            cues.append(torch.zeros_like(cues[0][..., :1]))
        return CUE_GAIN * torch.cat(cues, dim=-1).reshape(batch, rows, columns, -1), outputs


@BACKBONE_REGISTRY.register()
def build_cam_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> CAMBackbone:
    return CAMBackbone(cfg)
