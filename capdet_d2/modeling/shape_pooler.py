"""A pooler that also shows the head each box's own object: a learned form of Ye et al.'s Eq. 9."""

import torch
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.boxes.geometry import bin_weights
from capdet_d2.modeling.pooler import MatrixPooler

LEVELS = ("maps", "likeness", "binding")
TEMPERATURES = (4.0, 1.5)  # Of the two affinities.
DETAIL = 2  # The planes are this many times finer than the features' bins.
CONTEXT = 2.0
GAIN = 3.0  # A few planes must hold their own beside many feature channels.


class ShapePooler(MatrixPooler):
    """Adds planes around each box: its class's map, and the cells that go with its centre by look and by attention.

    They are the same for all classes, and a side's error is almost linear in them, so the head learns to fit boxes
    from few examples. It takes the features and the CAM backbone's `LEVELS`.
    """

    EXTRA_CHANNELS = len(LEVELS) * DETAIL**2

    def forward(self, levels: list[Tensor], boxes: list[Boxes]) -> Tensor:
        pooled = super().forward(levels, boxes)
        with torch.no_grad():
            photos = zip(boxes, *(level.unbind(0) for level in levels[1:]), strict=True)
            planes = torch.cat([self._planes(own.tensor / self.stride, *shown) for own, *shown in photos])
        return torch.cat([pooled, F.pixel_unshuffle(planes, DETAIL).to(pooled.dtype)], dim=1)

    def _planes(self, corners: Tensor, maps: Tensor, *affinities: Tensor) -> Tensor:
        """[R, 3, bins, bins] from boxes [R, 4] in cells, maps [C, h, w] and log-affinities [h * w, h, w]."""
        height, width = maps.shape[1:]
        centre, size = (corners[:, 2:] + corners[:, :2]) / 2, corners[:, 2:] - corners[:, :2]
        across, down = (
            (-0.5 * ((torch.arange(cells).to(corners) + 0.5 - centre[:, axis, None]) / spread[:, None]) ** 2).softmax(1)
            for axis, (cells, spread) in enumerate(zip((width, height), (size / 4 + 0.2).unbind(1), strict=True))
        )
        core = (down[:, :, None] * across[:, None]).flatten(1)
        shares = (core @ maps.flatten(1).T).float() ** 3 + 1e-9
        class_map = ((shares / shares.sum(1, keepdim=True)) @ maps.flatten(1)).float()
        core = core * (class_map.clamp(min=0) + 0.02)
        core = core / core.sum(1, keepdim=True)
        planes = [class_map]
        for logits, temperature in zip(affinities, TEMPERATURES, strict=True):
            reached = (core @ logits.flatten(1)).float()
            below_core = reached - (reached * core).sum(1, keepdim=True)
            planes.append((2 * below_core / temperature + 1.5).sigmoid())
        start, end, bins = centre - size * CONTEXT / 2, centre + size * CONTEXT / 2, self.size * DETAIL
        across = bin_weights(start[:, 0], end[:, 0], bins, width)[:, None].transpose(2, 3)
        down = bin_weights(start[:, 1], end[:, 1], bins, height)[:, None]
        with torch.autocast(corners.device.type, enabled=False):
            stacked = torch.stack(planes, dim=1).reshape(-1, len(planes), height, width)
            return GAIN * (2 * (down @ stacked @ across) - 0.7)
