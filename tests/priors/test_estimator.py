import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from capdet_d2.errors import CapdetError
from capdet_d2.priors.calibration import HINTED, MENTIONED, UNMENTIONED
from capdet_d2.priors.estimator import Estimator, Evidence, apply_weights, rescore
from capdet_d2.priors.neighbours import Neighbours, frequent_classes
from capdet_d2.priors.settings import Method, Rule

CLASSES = 10


def world(seed, swapped=0.0, rows=1500, noise=0.3):
    """Photos whose features show their classes, and captions that name 70% of those. Returns them and the truth."""
    rng = np.random.default_rng(seed)
    truth = rng.random((rows, CLASSES)) < 0.08
    features = truth @ np.eye(CLASSES, 24) + rng.normal(0, noise, (rows, 24))
    levels = (MENTIONED * (truth & (rng.random(truth.shape) < 0.7))).astype(np.uint8)
    moved = round(swapped * rows)
    levels[:moved] = np.roll(levels[:moved], 1, axis=0)
    return Evidence(features.astype(np.float32), rng.integers(1, 2**60, rows), levels, np.ones(rows, bool)), truth


def uncaptioned(photos):
    return photos._replace(captioned=~photos.captioned)


@pytest.mark.parametrize("seed", range(3))
def test_neighbours_agree_with_scikit_learn_and_a_photo_is_not_its_own(seed):
    photos, _ = world(seed, rows=200)
    index = Neighbours(normalize(photos.features), photos.keys, photos.levels)
    nearest = NearestNeighbors(metric="cosine").fit(photos.features).kneighbors(n_neighbors=7)[1]
    assert (index.counts(index.vectors, photos.keys, 7) == (photos.levels[nearest] == MENTIONED).sum(1)).all()
    others = (photos.levels == MENTIONED).sum(0) - (photos.levels == MENTIONED)
    assert (index.counts(index.vectors, photos.keys, 10_000) == others).all()


def test_the_filter_follows_the_papers_formula_and_keeps_the_most_frequent_class():
    counts = np.array([[10, 7, 2, 1, 0], [0, 0, 0, 0, 0]])
    assert frequent_classes(counts, 10).tolist() == [[True, True, True, False, False], [False] * 5]
    assert frequent_classes(np.array([[2, 2, 1]]), 2).tolist() == [[True, True, False]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("swapped", [0, 0.4])
def test_visibility_is_estimated_without_boxes(seed, swapped):
    photos, truth = world(seed, swapped, noise=0.15)
    calibration = Estimator.fit(photos).calibration
    for level, tolerance in ((MENTIONED, 0.1), (UNMENTIONED, 0.025)):
        measured = truth[photos.levels == level].mean()
        assert calibration.visibility(level).mean() == pytest.approx(measured, abs=tolerance)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("swapped", [0, 0.4])
def test_a_caption_and_the_neighbours_together_beat_either(seed, swapped):
    estimator = Estimator.fit(world(seed, swapped, noise=0.5)[0])
    photos, truth = world(seed + 10, swapped, noise=0.5)
    guesses = estimator.presence(photos), estimator.presence(uncaptioned(photos)), photos.levels
    both, neighbours, caption = (roc_auc_score(truth, guess) for guess in guesses)
    assert both > neighbours > 0.8
    assert both > caption


@pytest.mark.parametrize("seed", range(3))
def test_cca_finds_the_directions_that_captions_speak_of(seed):
    def cluttered(seed):
        photos, truth = world(seed)
        photos.features[:, CLASSES:] *= 10
        return photos, truth

    (train, boxed), (test, truth) = cluttered(seed), cluttered(seed + 10)
    words, classes = train.levels.astype(np.float32), boxed.astype(np.float32)
    fitted = (Estimator.fit(train, views) for views in ([], [words], [words, classes]))
    single, two, three = (roc_auc_score(truth, own.presence(uncaptioned(test))) for own in fitted)
    assert min(two, three) > single + 0.03


@pytest.mark.parametrize("seed", range(3))
def test_captions_that_fit_no_photo_are_hardly_believed(seed):
    def odds_ratio(swapped):
        calibration = Estimator.fit(world(seed, swapped)[0]).calibration
        return np.median((calibration.if_visible / calibration.if_absent)[MENTIONED])

    assert odds_ratio(1) < 2 < odds_ratio(0.4) < odds_ratio(0)


@pytest.mark.parametrize("seed", range(60))
def test_any_collection_gives_probabilities_and_a_mention_never_counts_against_a_class(seed):
    rng = np.random.default_rng(seed)
    rows, classes = rng.choice([6, 7, 20, 90]), rng.integers(1, 6)
    rates = rng.choice([0, 0.05, 0.5, 1], classes)
    levels = ((rng.random((rows, classes)) < rates) * rng.integers(1 + seed % 2, 3, (rows, classes))).astype(np.uint8)
    features = rng.normal(size=(rng.choice([1, 3, rows]), 5)).astype(np.float32)
    photos = Evidence(np.resize(features, (rows, 5)), np.arange(rows) % len(features), levels, np.ones(rows, bool))
    estimator = Estimator.fit(photos)
    silent, hinted, named = (
        estimator.weights(photos._replace(levels=np.full_like(levels, level)))
        for level in (UNMENTIONED, HINTED, MENTIONED)
    )
    without = estimator.weights(uncaptioned(photos))
    assert ((silent > 0) & (np.maximum(hinted, named) <= 1)).all()
    assert (np.minimum(hinted, named) >= silent - 1e-9).all()
    assert (named >= without - 1e-9).all()
    assert (silent[:, ~levels.any(0)] == 1).all()


def test_a_photos_weights_depend_on_no_other_photo_and_survive_a_record():
    photos, _ = world(0, rows=100)
    estimator = Estimator.fit(photos)
    alone = Estimator.from_record(estimator.to_record()).weights(Evidence(*(part[5:6] for part in photos)))
    assert alone[0] == pytest.approx(estimator.weights(photos)[5], rel=1e-4)
    assert (estimator.weights(photos, Rule(strength=0)) == 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_rescoring_keeps_the_order_within_a_class_and_never_raises_a_score(seed):
    rng = np.random.default_rng(seed)
    scores, weight = np.sort([0, 1, *rng.random(50)]), rng.random()
    new = rescore(scores, np.full(52, weight))
    assert (np.diff(new) > 0).all()
    assert ((new >= 0) & (new <= scores)).all()


def test_only_soft_weights_need_scores_between_0_and_1():
    kept, scores = apply_weights(np.array([-2.0, 7.0, 80.0]), np.array([1.0, 0.0, 1.0]))
    assert (kept.tolist(), scores.tolist()) == ([0, 2], [-2, 80])
    with pytest.raises(CapdetError, match="one is 80"):
        apply_weights(np.array([80.0]), np.array([0.5]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Estimator.fit(world(0, rows=5)[0]), "at least 6 photos"),
        (lambda: Method("cca4"), "cca2"),
        (lambda: Rule("hard"), "filter"),
        (lambda: Rule(strength=float("nan")), "0 or more"),
    ],
)
def test_bad_choices_are_explained(make, message):
    with pytest.raises(CapdetError, match=message):
        make()
