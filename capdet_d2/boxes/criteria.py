"""How well boxes fit class maps: Ye et al., Eq. 8-9, and the two criteria that they compare with.

Each function takes maps [C, H, W] and boxes [N, 4], and returns float32 [N, C]. Boxes are xyxy in map cells and
may be fractional: cell (row, column) is constant over [column, column + 1] x [row, row + 1].

Beyond the photo a map counts as 0, "nothing here". So an object that the border cuts off has a sharp edge there,
and a box gains nothing by growing to the border over background. Maps should be near 0 on background.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.errors import CapdetError

# Where to read the running sums along one axis (0 is the box's start, 1 its end), each with a weight.
_Readings = Sequence[tuple[float, float]]
_WHOLE_BOX: _Readings = ((0.0, -1.0), (1.0, 1.0))
_NO_AREA = 1e-9  # In a smaller box, rounding in the integral image would pass for activation.


def box_means(maps: Tensor, boxes: Tensor) -> Tensor:
    """Act(b, c), the mean of each map in each box. It is 0 for a box without area."""
    return _IntegralImage(maps, boxes).mean().float()


def mean_activation(maps: Tensor, boxes: Tensor) -> Tensor:
    """The criterion of Diba et al.: the mean inside the box, which favours small boxes on a peak."""
    return box_means(maps, boxes)


def inside_minus_outside(maps: Tensor, boxes: Tensor, *, margin: float) -> Tensor:
    """The criterion of Wei et al.: the mean inside, less the mean in a ring of `margin` times the box's size."""
    _check_margin(margin)
    integral = _IntegralImage(maps, boxes)
    grown = [(-margin, -1.0), (1 + margin, 1.0)]
    inside = integral.mean()
    ring = (integral.mean(grown, grown) - inside) / ((1 + 2 * margin) ** 2 - 1)
    return (inside - ring).float()


def edge_gradient(maps: Tensor, boxes: Tensor, *, margin: float, beta: float) -> Tensor:
    """Eq. 9 before the max over classes: `beta` times the mean inside, plus the weakest side's gradient.

    A side's gradient (Eq. 8) is the mean of a strip inside it, less that of a strip outside. The strips are
    `margin` times the box's width or height thick.
    """
    _check_margin(margin)
    integral = _IntegralImage(maps, boxes)
    # Inner strip minus outer strip: (I(margin) - I(0)) - (I(0) - I(-margin)), and its mirror image.
    near = [(-margin, 1.0), (0.0, -2.0), (margin, 1.0)]
    far = [(1 - position, -weight) for position, weight in near]
    left_right = torch.minimum(integral.mean(x=near), integral.mean(x=far))
    top_bottom = torch.minimum(integral.mean(y=near), integral.mean(y=far))
    return (beta * integral.mean() + torch.minimum(left_right, top_bottom) / margin).float()


class _IntegralImage:
    """Running sums of the maps, read around boxes. Within a cell they are bilinear, so interpolation is exact."""

    def __init__(self, maps: Tensor, boxes: Tensor) -> None:
        self.height, self.width = maps.shape[1:]
        # Thin strips are small differences of large sums, which float32 would lose.
        sums = F.pad(maps, (1, 0, 1, 0)).double().cumsum_(1).cumsum_(2)
        self.table = sums.flatten(1).T.contiguous()
        boxes = boxes.to(self.table)
        self.starts, self.sizes = boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clamp(min=0)
        area = self.sizes.prod(1, keepdim=True)
        self.per_area = torch.where(area > _NO_AREA, 1 / area, 0)

    def mean(self, x: _Readings = _WHOLE_BOX, y: _Readings = _WHOLE_BOX) -> Tensor:
        """[N, C]: the weighted sum of the running sums at each pair of `x` and `y`, over the box's area."""
        columns, x_weights = self._grid_lines(x, axis=0, length=self.width)
        rows, y_weights = self._grid_lines(y, axis=1, length=self.height)
        entries = ((self.width + 1) * rows)[:, :, None] + columns[:, None]
        weights = (self.per_area * y_weights)[:, :, None] * x_weights[:, None]
        return F.embedding_bag(entries.flatten(1), self.table, per_sample_weights=weights.flatten(1), mode="sum")

    def _grid_lines(self, readings: _Readings, axis: int, length: int) -> tuple[Tensor, Tensor]:
        """The grid lines [N, 2 * readings] on either side of each reading, and the weight that each one gets."""
        shares, weights = self.table.new_tensor(readings).T
        positions = (self.starts[:, axis, None] + shares * self.sizes[:, axis, None]).clamp(0, length)
        before = positions.long().clamp(0, length - 1)
        after_weights = weights * (positions - before)
        return torch.cat([before, before + 1], dim=1), torch.cat([weights - after_weights, after_weights], dim=1)


def _check_margin(margin: float) -> None:
    if not 0 < margin <= 1:
        raise CapdetError(f"The box margin is a share of the box's size: set it above 0 and at most 1, not {margin}.")
