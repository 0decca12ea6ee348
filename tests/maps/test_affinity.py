import torch

from capdet_d2.maps.affinity import binding
from capdet_d2.modeling.neck import shape_cues


def test_binding_is_the_mean_log_attention_in_both_directions():
    torch.manual_seed(0)
    queries, keys, padding = torch.randn(2, 7, 3, 5), torch.randn(2, 7, 3, 5), -30 * (torch.arange(7) > 4).float()
    attention = (torch.einsum("bihd,bjhd->bhij", queries, keys) + padding).log_softmax(-1).mean(1)
    torch.testing.assert_close(binding(queries, keys, padding.expand(2, 1, 7)), (attention + attention.mT) / 2)


def test_cues_in_bfloat16_are_those_in_float32():
    torch.manual_seed(0)
    weights = (6 * torch.randn(2, 21 * 28, 21 * 28)).softmax(-1)
    torch.testing.assert_close(shape_cues(weights.bfloat16(), 28), shape_cues(weights, 28), atol=0.05, rtol=0)
