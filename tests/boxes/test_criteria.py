from functools import partial

import numpy as np
import pytest
import torch

from capdet_d2.boxes.criteria import box_means, edge_gradient, inside_minus_outside, mean_activation
from capdet_d2.errors import CapdetError

EDGES = partial(edge_gradient, margin=0.2, beta=0.005)
CRITERIA = [mean_activation, partial(inside_minus_outside, margin=0.2), EDGES]


def slow_sum(maps, left, top, right, bottom):
    total = np.zeros(len(maps))
    for y, x in np.ndindex(maps.shape[1:]):
        overlap = max(0, min(right, x + 1) - max(left, x)) * max(0, min(bottom, y + 1) - max(top, y))
        total += overlap * maps[:, y, x].double().numpy()
    return total


def slow_mean(maps, left, top, right, bottom):
    return slow_sum(maps, left, top, right, bottom) / ((right - left) * (bottom - top))


@pytest.mark.parametrize("margin", [0.02, 0.2, 1.0])
def test_criteria_against_a_sum_over_cells(margin):
    torch.manual_seed(0)
    maps, starts = torch.randn(3, 5, 7), 6 * torch.rand(12, 2) - 1
    boxes = torch.cat([starts, starts + 0.05 + 4 * torch.rand(12, 2)], dim=1)
    boxes[0] = torch.tensor([0, 0, 7, 5])
    means, rings, edges = [], [], []
    mean = partial(slow_mean, maps)
    for x0, y0, x1, y1 in boxes.tolist():
        dx, dy = margin * (x1 - x0), margin * (y1 - y0)
        means.append(mean(x0, y0, x1, y1))
        ring = slow_sum(maps, x0 - dx, y0 - dy, x1 + dx, y1 + dy) - slow_sum(maps, x0, y0, x1, y1)
        rings.append(means[-1] - ring / ((x1 - x0 + 2 * dx) * (y1 - y0 + 2 * dy) - (x1 - x0) * (y1 - y0)))
        sides = [
            mean(x0, y0, x0 + dx, y1) - mean(x0 - dx, y0, x0, y1),
            mean(x1 - dx, y0, x1, y1) - mean(x1, y0, x1 + dx, y1),
            mean(x0, y0, x1, y0 + dy) - mean(x0, y0 - dy, x1, y0),
            mean(x0, y1 - dy, x1, y1) - mean(x0, y1, x1, y1 + dy),
        ]
        edges.append(0.3 * means[-1] + np.min(sides, axis=0))
    close = partial(np.testing.assert_allclose, atol=1e-5)
    close(box_means(maps, boxes), means)
    close(mean_activation(maps, boxes), means)
    close(inside_minus_outside(maps, boxes, margin=margin), rings)
    close(edge_gradient(maps, boxes, margin=margin, beta=0.3), edges)


@pytest.mark.parametrize("tight", [[3, 2, 7, 6], [0, 0, 4, 5], [0, 0, 10, 8]])
def test_the_tight_box_wins_even_at_the_border(tight):
    maps = torch.zeros(1, 8, 10)
    maps[0, tight[1] : tight[3], tight[0] : tight[2]] = 1
    boxes = torch.cartesian_prod(*(torch.arange(length + 1) for length in (10, 8, 10, 8)))
    assert boxes[EDGES(maps, boxes).argmax()].tolist() == tight


def test_thin_strips_stay_exact_on_a_large_map():
    scores = EDGES(torch.full((1, 900, 1200), 0.7), torch.tensor([[1100.3, 800.1, 1101.2, 801.4]]))
    assert scores.item() == pytest.approx(0.005 * 0.7, abs=1e-6)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_empty_and_degenerate_input(criterion):
    maps = torch.ones(2, 4, 4, dtype=torch.bfloat16)
    assert criterion(maps, torch.zeros(0, 4)).shape == (0, 2)
    assert criterion(maps[:0], torch.ones(3, 4)).shape == (3, 0)
    assert not criterion(maps, torch.tensor([[1.0, 1, 1, 3], [3, 3, 1, 1], [8, 8, 9, 9]])).any()


@pytest.mark.parametrize("criterion", CRITERIA[1:])
@pytest.mark.parametrize("margin", [0, 20])
def test_a_margin_is_a_share(criterion, margin):
    with pytest.raises(CapdetError, match="margin"):
        criterion(torch.ones(1, 2, 2), torch.ones(1, 4), margin=margin)
