"""Ye et al., Eq. 10-11."""

import math

import pytest
import torch

from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT
from capdet_d2.modeling.mil import mil_loss

# The best logits of the three classes are ln 4, ln 2 and ln 2, so Eq. 10 gives 1/2, 1/4 and 1/4.
LOGITS = torch.tensor([[4.0, 1.0, 2.0], [3.0, 2.0, 0.5]]).log()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([PRESENT, ABSENT, ABSENT], math.log(2)),
        ([ABSENT, PRESENT, ABSENT], math.log(4)),
        ([PRESENT, PRESENT, ABSENT], (math.log(2) + math.log(4)) / 2),
        ([PRESENT, DOUBTFUL, ABSENT], math.log(6 / 4)),
        ([ABSENT, ABSENT, ABSENT], 0),
    ],
)
def test_values_worked_by_hand(labels, expected):
    assert mil_loss(LOGITS, torch.tensor(labels)).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_the_equations_written_as_loops(seed):
    torch.manual_seed(seed)
    logits, labels = torch.randn(1 + seed, 6), (torch.rand(6) < 0.4).long()
    labels[seed % 6] = PRESENT
    best = [max(row[c] for row in logits.tolist()) for c in range(6)]
    probabilities = [math.exp(value) / sum(map(math.exp, best)) for value in best]
    expected = -sum(y / int(labels.sum()) * math.log(p) for y, p in zip(labels.tolist(), probabilities, strict=True))
    assert mil_loss(logits, labels).item() == pytest.approx(expected, abs=1e-5)


def test_only_each_class_s_best_box_learns_and_doubtful_classes_do_not():
    logits = LOGITS.clone().requires_grad_()
    mil_loss(logits, torch.tensor([PRESENT, ABSENT, DOUBTFUL])).backward()
    torch.testing.assert_close(logits.grad, torch.tensor([[-1 / 3, 0, 0], [0, 1 / 3, 0]]))
