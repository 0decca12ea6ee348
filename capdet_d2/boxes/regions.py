"""Candidate boxes that need no class: the regions of a hierarchy over the encoder's patches."""

import numpy as np
import torch
from scipy.cluster.hierarchy import ward
from torch import Tensor
from torch.nn import functional as F

PLACE_WEIGHT = 1.0  # Of the distance across the photo, beside that between unit features.


def region_boxes(patches: Tensor, count: int) -> Tensor:
    """Up to `count` distinct xyxy shares of the photo from `patches` [rows, columns, D], the most lasting first."""
    rows, columns = patches.shape[:2]
    corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1).float()
    features = patches.flatten(0, 1).float().cpu()
    points = torch.cat([F.normalize(features - features.mean(0)), PLACE_WEIGHT * corners / max(rows, columns)], dim=1)
    cells = len(points)
    merges = ward(torch.cdist(points, points).numpy()[np.triu_indices(cells, 1)])
    boxes = torch.cat([corners, corners + 1], dim=1).tolist()
    absorbed_at = np.full(2 * cells - 1, 2 * merges[-1, 2])
    for first, second in merges[:, :2].astype(int).tolist():
        boxes.append([*map(min, boxes[first][:2], boxes[second][:2]), *map(max, boxes[first][2:], boxes[second][2:])])
    absorbed_at[merges[:, :2].astype(int)] = merges[:, 2:3]
    order = np.argsort(-absorbed_at[cells:], kind="stable") + cells
    distinct = list(dict.fromkeys(tuple(boxes[index]) for index in order))[:count]
    return torch.tensor(distinct) / torch.tensor([columns, rows] * 2)
