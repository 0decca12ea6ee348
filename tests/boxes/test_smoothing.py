from functools import partial

import cv2
import pytest
import torch

from capdet_d2.boxes import criteria


@pytest.mark.parametrize(
    "criterion",
    [
        criteria.mean_activation,
        partial(criteria.inside_minus_outside, margin=0.2),
        partial(criteria.edge_gradient, margin=0.02, beta=0.005),
    ],
)
def test_smoothing_equals_scoring_the_resized_maps(criterion):
    torch.manual_seed(0)
    maps, shares = torch.randn(3, 9, 14), torch.rand(20, 2, 2).sort(1).values.flatten(1)
    resized = (cv2.resize(level, (448, 448)) for level in maps.numpy())
    smooth = [cv2.GaussianBlur(level, (33, 33), 0, borderType=cv2.BORDER_REPLICATE) for level in resized]
    expected = criterion(torch.stack([torch.from_numpy(level) for level in smooth]), shares * 448)
    found = criterion(maps, shares * torch.tensor([14, 9, 14, 9]), smoothing=32)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
