"""A photo with its maps, ready for boxes to be picked."""

import copy
from collections.abc import Callable
from functools import cache

import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.boxes.selection import View
from capdet_d2.encoders.vision import Parts, build_encoder
from capdet_d2.maps import MapModel, affinity
from capdet_d2.storage.stages import HOST


class Viewer:
    def __init__(self, cfg: CfgNode, model: MapModel) -> None:
        self.model, self.encoder = model, build_encoder(cfg)
        self.encoders = [build_encoder(cfg, scale) for scale in cfg.CAPDET.MAPS.SCALES]
        self.device, self.dtype = self.encoder.device, self.encoder.dtype

    def on_host(self) -> "Viewer":
        """One that needs no GPU for a stored grid, so that worker processes can use it."""
        if self.device == HOST:
            return self
        own = copy.copy(self)
        own.model, own.device, own.dtype = copy.deepcopy(self.model).cpu(), HOST, torch.float32
        return own

    def patches(self, grid: Tensor) -> Tensor:
        """What the map model reads, [N, D], from a feature grid [rows, columns, channels]."""
        return self.model.standardise(self.encoder.split(grid).patches.flatten(0, 1)).to(self.dtype)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def parts(self, grid: Tensor) -> Parts:
        """With the patches standardised."""
        parts = self.encoder.split(grid)
        return parts._replace(patches=self.model.standardise(parts.patches))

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
            scaled = grid if is_stored else encoder(encoder.pixels(decode(), size)[None])[0][0].to(self.device)
            patches = self.patches(scaled)
            with self.autocast():
                levels.append(draw(patches, affinity.alike(patches)).T.reshape(-1, *scaled.shape[:2]))
        finest = max(level.shape[1:] for level in levels)
        if len(levels) > 1 and len(levels[0]):
            levels = [F.interpolate(level[None], finest, mode="bilinear")[0] for level in levels]
        maps = torch.stack(levels).mean(0) if len(levels[0]) else levels[0]
        return View(file_name, decode, size, self.parts(grid), maps, self.dtype)
