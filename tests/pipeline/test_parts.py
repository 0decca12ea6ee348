"""Labels, held-out photos and thresholds."""

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from capdet_d2 import text
from capdet_d2.engine.thresholds import choose_thresholds
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT
from capdet_d2.maps.examples import cover
from capdet_d2.pipeline.held_out import hold_out
from capdet_d2.pipeline.labels import caption_labels, confirm


@pytest.mark.parametrize(
    ("strength", "evidence", "expected"),
    [
        (text.NAMED, 0.0, PRESENT),
        (text.IMPLIED, 0.0, DOUBTFUL),
        (text.IMPLIED, 0.2, PRESENT),
        (text.HINTED, 0.1, DOUBTFUL),
        (text.HINTED, 0.4, PRESENT),
        (text.UNMENTIONED, 0.05, ABSENT),
        (text.UNMENTIONED, 0.4, DOUBTFUL),
        (text.UNMENTIONED, 0.9, PRESENT),
        (text.DENIED, 0.9, ABSENT),
    ],
)
def test_the_photo_confirms_or_refutes_a_mention(strength, evidence, expected):
    strengths = np.array([[strength]] + [[text.NAMED]] * 5, np.int8)
    assert confirm(caption_labels(strengths)[0], strengths[0], np.array([evidence])) == expected


def test_held_out_photos_spare_rare_classes_and_keep_copies_together():
    digests = [f"{index // 2:03d}" for index in range(200)]
    present = np.stack([np.arange(200) < 8, np.arange(200) >= 8], axis=1)
    held = hold_out(digests, present, np.ones(200, bool), share=0.1, most=1000)
    assert held.sum() >= 20
    assert not held[:8].any()
    assert (held[::2] == held[1::2]).all()


def test_a_sample_keeps_every_photo_of_a_rare_word():
    rare = np.array([17, 430, 999])
    chosen = cover([np.arange(900), rare], np.arange(1000), 50)
    assert len(set(chosen)) == 50
    assert set(rare) <= set(chosen)


def test_thresholds_separate_the_photos_and_report_what_scikit_learn_does():
    rng = np.random.default_rng(0)
    labels = rng.choice([PRESENT, ABSENT, DOUBTFUL], (600, 3)).astype(np.int8)
    labels[:, 2] = ABSENT
    scores = (np.array([0.2, 0.55, 0.1]) + 0.3 * (labels == PRESENT) + 0.07 * rng.normal(size=labels.shape)).clip(0, 1)
    low, high, unseen = choose_thresholds(scores, labels)
    assert (low.threshold, high.threshold) == pytest.approx((0.35, 0.7), abs=0.05)
    assert (unseen.photos, unseen.recall) == (0, None)
    known = labels[:, 0] != DOUBTFUL
    pair = labels[known, 0], scores[known, 0] >= low.threshold
    assert (low.precision, low.recall) == pytest.approx((precision_score(*pair), recall_score(*pair)))
