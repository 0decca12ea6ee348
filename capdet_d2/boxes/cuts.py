"""Cuts regions of a photo into separate objects, with normalised cuts (Shi and Malik).

How often it cuts depends on the photo, so these functions are written for TorchScript, which keeps loops in an export.
"""

import torch
from torch import Tensor


def best_cut(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The cheapest normalised cut along the Fiedler vector of a graph [n, n]: its cost, and each node's side."""
    nodes = torch.arange(weights.shape[0], device=weights.device)
    identity = (nodes[:, None] == nodes).float()
    weights = weights * (1 - identity) + 1e-12
    degrees = weights.sum(1)
    scale, first = degrees.rsqrt(), (degrees / degrees.sum()).sqrt()
    # Without its first eigenvector, and shifted to be positive, the matrix's powers tend to the Fiedler vector.
    power = scale[:, None] * weights * scale + 0.5 * identity - 1.5 * first[:, None] * first
    for _ in range(7):
        power = power @ power
        power = power / power.max()
    order = (power[power.amax(1).argmax()] * scale).argsort()
    volumes = degrees[order].cumsum(0)
    cuts = volumes - 2 * (weights[order][:, order] * (nodes[:, None] > nodes)).sum(1).cumsum(0)
    costs = cuts[:-1] / volumes[:-1] + cuts[:-1] / (degrees.sum() - volumes[:-1]).clamp(min=1e-20)
    return costs.min(), order.argsort() <= costs.argmin()


@torch.jit.script_if_tracing
def cut_regions(
    regions: Tensor, binding: Tensor, cut_below: float, doubt: float, fewest_cells: int, unlikely: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The likely objects in `regions` [K, N]: their cells [G, N], their region, and the chance that each is one object.

    `binding` [N, N] says how strongly two cells belong together. A region is cut where the cost times the root of its
    size is below `cut_below`, since large regions cut cheaply. Within about `doubt` of that, whole and parts are kept.
    """
    members, origins = regions.float(), torch.arange(regions.shape[0], device=regions.device)
    reached = torch.ones_like(origins).float()  # The chance that all the cuts above a node are right.
    whole = reached[:0]
    while whole.shape[0] < members.shape[0]:
        index = whole.shape[0]
        own, chance = members[index], reached[index]
        cells, split = own.nonzero()[:, 0], torch.zeros_like(chance)
        if cells.shape[0] >= fewest_cells:
            cost, side = best_cut(binding[cells][:, cells])
            split = chance * ((cut_below - cost * own.sum().sqrt()) / doubt).sigmoid()
            if bool(split > unlikely):
                part = own.scatter(0, cells, side.float())
                members = torch.cat([members, part[None], (own - part)[None]])
                origins = torch.cat([origins, origins[index].expand(2)])
                reached = torch.cat([reached, split.expand(2)])
        whole = torch.cat([whole, (chance - split)[None]])
    kept = (whole > unlikely).nonzero()[:, 0]
    return members[kept] > 0, origins[kept], whole[kept]
