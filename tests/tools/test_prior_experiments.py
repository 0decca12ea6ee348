import numpy as np
import pytest

from capdet_d2.errors import CapdetError
from capdet_d2.evaluation.metrics import score_detections
from capdet_d2.priors.calibration import HINTED, MENTIONED
from capdet_d2.priors.estimator import rescore
from capdet_d2.priors.regions import Regions
from capdet_d2.priors.statistics import Visibility

from harness.captions import one_caption_each
from priors.resampling import Matching

PHOTOS, CLASSES = range(15), range(4)


def random_case(seed):
    rng = np.random.default_rng(seed)

    def box(classes):
        ids = {"image_id": int(rng.choice(PHOTOS)), "category_id": int(rng.choice(classes))}
        return ids | {"bbox": [20 * int(rng.integers(2)) + 5 * rng.random(), 0, 20, 20]}

    truth = [box(CLASSES[:-1]) | {"iscrowd": int(rng.random() < 0.1)} for _ in range(30)]
    images, categories = [{"id": key} for key in PHOTOS], [{"id": key, "name": str(key)} for key in CLASSES]
    instances = {"images": images, "categories": categories, "annotations": truth}
    weights = rng.random((len(PHOTOS), len(CLASSES))) * (rng.random((len(PHOTOS), len(CLASSES))) < 0.8)
    return instances, [box(CLASSES) | {"score": rng.random()} for _ in range(150)], weights


def rescored(detections, weights):
    pairs = ((own, weights[own["image_id"], own["category_id"]]) for own in detections)
    return [own | {"score": rescore(np.array([own["score"]]), weight)[0]} for own, weight in pairs if weight]


@pytest.mark.parametrize("seed", range(5))
def test_ap50_under_a_prior_equals_pycocotools_on_the_rescored_detections(seed):
    instances, detections, weights = random_case(seed)
    matching = Matching(instances, detections, PHOTOS, CLASSES)
    assert matching.ap50() == pytest.approx(score_detections(instances, detections).ap50)
    assert matching.ap50(weights) == pytest.approx(score_detections(instances, rescored(detections, weights)).ap50)


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_equals_pycocotools_on_copied_photos(seed):
    instances, detections, weights = random_case(seed)
    copies = np.random.default_rng(seed).multinomial(len(PHOTOS), [1 / len(PHOTOS)] * len(PHOTOS))
    drawn = np.repeat(PHOTOS, copies)

    def copied(boxes):
        return [own | {"image_id": new} for new, old in enumerate(drawn) for own in boxes if own["image_id"] == old]

    truth = instances | {"annotations": copied(instances["annotations"])}
    before, after = (score_detections(truth, copied(own)).ap50 for own in (detections, rescored(detections, weights)))
    interval = Matching(instances, detections, PHOTOS, CLASSES).gain_interval(weights, resamples=1, seed=seed)
    assert interval == pytest.approx((after - before,) * 2)


@pytest.mark.parametrize("seed", range(5))
def test_wild_captions_are_the_clean_ones_with_an_exact_share_swapped(seed):
    annotations = [{"image_id": photo, "caption": f"{photo} {n}"} for photo in range(50) for n in range(3)]
    clean, wild, again = (
        [own["caption"] for own in one_caption_each({"annotations": annotations}, share, seed)["annotations"]]
        for share in (0, 0.4, 0.4)
    )
    assert [int(caption.split()[0]) for caption in clean] == list(range(50))
    assert sum(one != other for one, other in zip(clean, wild, strict=True)) == 20
    assert sorted(wild) == sorted(clean)
    assert wild == again
    with pytest.raises(CapdetError, match="between 0 and 1"):
        one_caption_each({"annotations": annotations}, 40)


def test_one_command_writes_the_tables(tool, lay_out, quick_settings, knowing_peers, monkeypatch, tmp_path):
    monkeypatch.setattr("priors.tables.DESCRIPTORS", {"tiny": quick_settings})
    tool("reproduce_priors.py", "--data", lay_out(tmp_path / "data", train=24), "--output", tmp_path / "output")
    report = (tmp_path / "output/tables.md").read_text()
    assert [report.count(f"### Table {number}") for number in (1, 2, 3, 4)] == [1, 2, 2, 2]
    assert "| All classes | 100.0 | 100.0 |" in report


def test_visibility_counts_only_plain_mentions_of_photos_with_boxes():
    levels = np.array([[MENTIONED, HINTED], [MENTIONED, 0], [MENTIONED, MENTIONED]])
    regions = {0: Regions(np.zeros((3, 4)), np.array([0, 0, 1])), 1: Regions(np.zeros((0, 4)), np.zeros(0, int))}
    visibility = Visibility.measure(levels, regions)
    assert visibility.instances.tolist() == [2, 1]
    assert visibility.rates() == ["0.50", "-"]
