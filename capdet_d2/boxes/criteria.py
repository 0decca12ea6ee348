"""How well boxes fit class maps: Ye et al., Eq. 8-9, and the two criteria that they compare with.

Each function takes maps [C, H, W] and boxes [N, 4], and returns float32 [N, C]. Boxes are xyxy in map cells and
may be fractional: cell (row, column) is constant over [column, column + 1] x [row, row + 1]. With `smoothing`
above 0, the maps are first resized to 448 pixels and smoothed with a Gaussian that wide (Eq. 6's "Resize").

Beyond the photo a map counts as 0, "nothing here". So an object that the border cuts off has a sharp edge there,
and a box gains nothing by growing to the border over background. Maps should be near 0 on background.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.errors import CapdetError
from capdet_d2.maps.triplet import resampling_matrix

SMOOTHED_SIDE = 448
# Where to read the running sums along one axis (0 is the box's start, 1 its end), each with a weight.
_Readings = Sequence[tuple[float, float]]
_WHOLE_BOX: _Readings = ((0.0, -1.0), (1.0, 1.0))
_NO_AREA = 1e-9  # In a smaller box, rounding in the integral image would pass for activation.


def box_means(maps: Tensor, boxes: Tensor, *, smoothing: int = 0) -> Tensor:
    """Act(b, c), the mean of each map in each box. It is 0 for a box without area."""
    return _IntegralImage(maps, boxes, smoothing).mean().float().to(maps.device)


def mean_activation(maps: Tensor, boxes: Tensor, *, smoothing: int = 0) -> Tensor:
    """The criterion of Diba et al.: the mean inside the box, which favours small boxes on a peak."""
    return box_means(maps, boxes, smoothing=smoothing)


def inside_minus_outside(maps: Tensor, boxes: Tensor, *, margin: float, smoothing: int = 0) -> Tensor:
    """The criterion of Wei et al.: the mean inside, less the mean in a ring of `margin` times the box's size."""
    _check_margin(margin)
    integral = _IntegralImage(maps, boxes, smoothing)
    grown = [(-margin, -1.0), (1 + margin, 1.0)]
    inside = integral.mean()
    ring = (integral.mean(grown, grown) - inside) / ((1 + 2 * margin) ** 2 - 1)
    return (inside - ring).float().to(maps.device)


def edge_gradient(maps: Tensor, boxes: Tensor, *, margin: float, beta: float, smoothing: int = 0) -> Tensor:
    """Eq. 9 before the max over classes: `beta` times the mean inside, plus the weakest side's gradient.

    A side's gradient (Eq. 8) is the mean of a strip inside it, less that of a strip outside. The strips are
    `margin` times the box's width or height thick.
    """
    _check_margin(margin)
    integral = _IntegralImage(maps, boxes, smoothing)
    # Inner strip minus outer strip: (I(margin) - I(0)) - (I(0) - I(-margin)), and its mirror image.
    near = [(-margin, 1.0), (0.0, -2.0), (margin, 1.0)]
    far = [(1 - position, -weight) for position, weight in near]
    left_right = torch.minimum(integral.mean(x=near), integral.mean(x=far))
    top_bottom = torch.minimum(integral.mean(y=near), integral.mean(y=far))
    return (beta * integral.mean() + torch.minimum(left_right, top_bottom) / margin).float().to(maps.device)


class _IntegralImage:
    """The maps' integral image, read around boxes. Within a pixel it is bilinear, so interpolation is exact.

    Resizing, smoothing and summing each act on one axis at a time, so the image is `down @ maps @ across.T`.
    Only the entries that are read are multiplied out: in full, 80 classes would take 129 MB a photo.
    """

    def __init__(self, maps: Tensor, boxes: Tensor, smoothing: int) -> None:
        # Thin strips are small differences of large sums, which float32 would lose.
        device = "cpu" if maps.is_mps else maps.device  # Apple's GPUs lack float64.
        self.maps, boxes = maps.to(device).double(), boxes.to(device).double()
        self.down, self.across = (_running_sums(cells, smoothing).to(device) for cells in maps.shape[1:])
        self.starts, self.sizes = boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clamp(min=0)
        area = self.sizes.prod(1, keepdim=True)
        self.per_area = torch.where(area > _NO_AREA, 1 / area, 0)

    def mean(self, x: _Readings = _WHOLE_BOX, y: _Readings = _WHOLE_BOX) -> Tensor:
        """[N, C]: the weighted sum of the integral image at each pair of `x` and `y`, over the box's area."""
        rows, columns = self._read(self.down, y, axis=1), self._read(self.across, x, axis=0)
        return (rows[:, :, None] * columns[:, None]).flatten(1) @ self.maps.flatten(1).T * self.per_area

    def _read(self, sums: Tensor, readings: _Readings, axis: int) -> Tensor:
        """[N, cells]: the weighted sum of the rows of `sums` at each box's readings."""
        pixels, cells = len(sums) - 1, sums.shape[1]
        shares, weights = sums.new_tensor(readings).T
        positions = (self.starts[:, axis, None] + shares * self.sizes[:, axis, None]) * (pixels / cells)
        positions = positions.clamp(0, pixels)
        before = positions.long().clamp(0, pixels - 1)
        return weights @ sums[before].lerp(sums[before + 1], (positions - before)[..., None])


@lru_cache(maxsize=256)
def _running_sums(cells: int, smoothing: int) -> Tensor:
    """[pixels + 1, cells]: how much of each cell lies before each grid line of the resized axis."""
    resized = resampling_matrix(cells, SMOOTHED_SIDE, smoothing) if smoothing else torch.eye(cells)
    return F.pad(resized.double().cumsum(0), (0, 0, 1, 0)) * (cells / len(resized))


def _check_margin(margin: float) -> None:
    if not 0 < margin <= 1:
        raise CapdetError(f"The box margin is a share of the box's size: set it above 0 and at most 1, not {margin}.")
