"""Labels, held-out photos and thresholds."""

import numpy as np
import pytest

from capdet_d2 import text
from capdet_d2.labels import ABSENT, DOUBTFUL, PRESENT
from capdet_d2.maps.examples import cover
from capdet_d2.pipeline.held_out import hold_out
from capdet_d2.pipeline.labels import caption_labels, confirm, with_lists_complete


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


def test_captions_that_only_list_classes_are_complete():
    classes, strength = {"Dog": ("hound",), "cat": ()}, np.array([[text.NAMED, text.UNMENTIONED]] * 2, np.int8)
    assert with_lists_complete(strength, [["dog"], ["Hound; dog"]], classes)[:, 1].tolist() == [text.DENIED] * 2
    assert with_lists_complete(strength, [["dog"], ["a dog asleep"]], classes).tolist() == strength.tolist()
