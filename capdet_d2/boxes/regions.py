"""Candidate boxes that need no class: the regions of three hierarchies over the encoder's patches."""

import numpy as np
import torch
from detectron2.layers import nms
from torch import Tensor
from torch.nn import functional as F

LOOK_WEIGHT, PLACE_WEIGHT = 5.0, 2.0  # Beside the attention's log-affinities.
STRAY_SHARES = (0.005, 0.09)  # A region gets a box with its stray cells, and one without.
SAME_ABOVE = 0.8


def region_boxes(patches: Tensor, binding: Tensor, count: int) -> Tensor:
    """Up to `count` xyxy shares of the photo, the most lasting first.

    `patches` [rows, columns, D] tell kinds of thing apart, and `binding` [N, N] things of one kind.
    """
    rows, columns = patches.shape[:2]
    cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
    features, binding = patches.flatten(0, 1).float().cpu(), binding.float().cpu()
    unit = F.normalize(features - features.mean(0))
    unlike, apart = (1 - unit @ unit.T).clamp(min=0), torch.cdist(cells.float(), cells.float()) / max(rows, columns)
    unbound = binding.max() - binding + LOOK_WEIGHT * unlike + PLACE_WEIGHT * apart
    trees = (((2 * unlike + apart**2).sqrt(), "ward"), (unbound, "ward"), (unbound, "average"))
    places = torch.cat([F.one_hot(cells[:, 1]), F.one_hot(cells[:, 0])], dim=1).float()
    regions = [_regions(distances, method, places, 2 * count).split([columns, rows], 1) for distances, method in trees]
    by_source = []
    for stray in STRAY_SHARES:
        for across, down in regions:
            (left, right), (top, bottom) = _extent(across, stray), _extent(down, stray)
            by_source.append(torch.stack([left, top, right, bottom], dim=1))
    boxes = torch.stack(by_source, dim=1).flatten(0, 1)
    kept = nms(boxes, -torch.arange(len(boxes)).float(), SAME_ABOVE)[:count]
    return (boxes[kept] / torch.tensor([columns, rows] * 2)).clamp(0, 1)


def _regions(distances: Tensor, method: str, places: Tensor, count: int) -> Tensor:
    """The sums of `places` [N, ...] over the `count` regions that are merged into larger ones last."""
    from scipy.cluster import hierarchy  # Here, since it would add 0.3 s to the start of every prediction.

    cells = len(distances)
    merges = hierarchy.linkage(distances.numpy()[np.triu_indices(cells, 1)], method)
    children = merges[:, :2].astype(int)
    sums = np.concatenate([places.numpy(), places.numpy()[1:]])
    for parent, (first, second) in enumerate(children.tolist(), cells):
        sums[parent] = sums[first] + sums[second]
    return torch.from_numpy(sums[np.append(len(sums) - 1, children[::-1])[:count]])


def _extent(profiles: Tensor, stray: float) -> tuple[Tensor, Tensor]:
    """Where the share `stray` of each of `profiles` [R, cells] lies before, and after, to a fraction of a cell."""
    shares = profiles / profiles.sum(1, keepdim=True)
    before = shares.cumsum(1) - shares
    start, end = (((share - before) / shares.clamp(min=1e-9)).clamp(0, 1).sum(1) for share in (stray, 1 - stray))
    return start, end
