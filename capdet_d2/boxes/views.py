"""A photo with its maps, ready for boxes to be picked."""

from collections.abc import Callable
from functools import cache

import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.boxes.selection import View
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.maps import MapModel, affinity


class Viewer:
    def __init__(self, cfg: CfgNode, model: MapModel) -> None:
        self.model, self.encoder = model, build_encoder(cfg)
        self.encoders = [build_encoder(cfg, scale) for scale in cfg.CAPDET.MAPS.SCALES]

    def patches(self, grid: Tensor) -> Tensor:
        """What the map model reads, [N, D], from a feature grid [rows, columns, channels]."""
        return self.model.standardise(self.encoder.split(grid).patches.flatten(0, 1)).to(self.encoder.dtype)

    def autocast(self) -> torch.autocast:
        enabled = self.encoder.dtype == torch.bfloat16
        return torch.autocast(self.encoder.device.type, dtype=torch.bfloat16, enabled=enabled)

    @torch.no_grad()
    def view(
        self,
        file_name: str,
        decode: Callable[[], Image.Image],
        size: tuple[int, int],
        grid: Tensor,
        draw: Callable[[Tensor, Tensor], Tensor],
    ) -> View:
        """`draw(patches, alike)` gives maps [N, K]. Those of all scales are averaged at the finest."""
        levels, decode = [], cache(decode)
        for encoder in self.encoders:
            is_stored = encoder.patches == self.encoder.patches
            scaled = grid if is_stored else encoder(encoder.pixels(decode(), size)[None])[0][0]
            patches = self.patches(scaled)
            with self.autocast():
                levels.append(draw(patches, affinity.alike(patches)).T.reshape(-1, *scaled.shape[:2]))
        finest = max(level.shape[1:] for level in levels)
        if len(levels) > 1 and len(levels[0]):
            levels = [F.interpolate(level[None], finest, mode="bilinear")[0] for level in levels]
        maps = torch.stack(levels).mean(0) if len(levels[0]) else levels[0]
        parts = self.encoder.split(grid)
        parts = parts._replace(patches=self.model.standardise(parts.patches))
        return View(file_name, decode, size, parts, maps, self.encoder.dtype)
