"""What an accelerator does, on a CPU: batches give what single photos give."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.overrides import TorchFunctionMode

from capdet_d2 import Detector
from capdet_d2.inference import batches
from capdet_d2.modeling.dense.familiarity import LEAST
from capdet_d2.readers import UnreadablePhoto


@pytest.fixture(scope="module")
def exact(small_run):
    return Detector.load(small_run, {"CAPDET.PRECISION": "float32"})


@pytest.fixture(scope="module")
def photos(val_scenes):
    """Of two shapes, and of several sizes in each."""
    sizes = [(320, 240), (200, 300), (400, 300), (324, 243), (240, 360)]
    paths = sorted((val_scenes / "images").iterdir())
    return [Image.open(path).resize(size) for path, size in zip(paths, sizes, strict=False)]


def assert_same(found, expected):
    assert found.size == expected.size
    assert found.labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-3)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.2)
    np.testing.assert_allclose(found.box_masks, expected.box_masks, atol=0.02)


@pytest.mark.parametrize("tiles", [1, 2])
def test_batches_give_what_single_photos_give(exact, photos, tiles, monkeypatch, tmp_path):
    sources = [*photos[:2], tmp_path / "missing.jpg", *photos[2 : 5 if tiles == 1 else 3]]
    results = []
    for size in (1, 2):
        monkeypatch.setattr(exact, "_batch_size", size)
        results.append(list(exact.examine(sources, tiles=tiles, masks=True)))
        assert isinstance(results[-1].pop(2), UnreadablePhoto)
    assert sum(len(single.objects) for single in results[0]) >= 3
    for single, batched in zip(*results, strict=True):
        assert_same(batched.objects, single.objects)


@pytest.mark.parametrize("size", [1, 4])
def test_stored_features_give_what_their_photos_give(exact, photos, size, monkeypatch):
    encoder, expected = exact.encoder, list(exact.examine(photos, masks=True))
    grids = [encoder(encoder.pixels(photo)[None])[0][0] for photo in photos]
    monkeypatch.setattr(exact, "_batch_size", size)
    for found, own in zip(exact.detect_stored(grids, [p.size for p in photos], masks=True), expected, strict=True):
        assert_same(found, own.objects)
    (nothing,) = exact.detect_stored(grids[:1], [(4, 3)], threshold=1, masks=True)
    assert nothing.masks.shape == (0, 3, 4)


def test_a_photo_holds_only_the_classes_that_it_is_allowed(exact, photos, monkeypatch):
    encoder = exact.encoder
    grids, sizes = [encoder(encoder.pixels(photos[0])[None])[0][0]] * 3, [photos[0].size] * 3
    (free,) = exact.detect_stored(grids[:1], sizes[:1], threshold=0)
    best, other = free.labels[0], free.labels[0] - 1
    allowed = np.zeros((3, len(exact.classes)), bool)
    allowed[0, best] = allowed[1, other] = True
    monkeypatch.setattr(exact, "_batch_size", 2)
    right, wrong, none = exact.detect_stored(grids, sizes, threshold=0, allowed=allowed)
    assert set(right.labels) == {best} and right.scores[0] > free.scores[0]
    assert set(wrong.labels) == {other % len(exact.classes)}
    assert len(none) == 0


def test_an_unfamiliar_box_is_doubted_unless_its_class_is_known_to_be_there(small_run, photos):
    exact = Detector.load(small_run)
    stored = [exact.encoder(exact.encoder.pixels(photos[0])[None])[0][0]], [photos[0].size]
    familiarity, scores = exact.model.roi_heads.familiarity, []
    familiarity.directions.zero_()
    for limit in (0.0, 1.0):
        familiarity.limits.fill_(limit)
        options = [None, np.ones((1, len(exact.classes)), bool)]
        scores.append([next(exact.detect_stored(*stored, threshold=0, allowed=own)).scores[0] for own in options])
    assert np.divide(scores[1], scores[0]) == pytest.approx([LEAST**0.5, 1], rel=1e-3)


@pytest.mark.parametrize(("masks", "trips"), [(False, 1), (True, 2)])
def test_a_batch_waits_for_its_device_once_and_again_for_masks(exact, photos, masks, trips, monkeypatch):
    waits = []

    class Waits(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            name = getattr(func, "__name__", "")
            is_masked = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
            if is_masked or name in ("cpu", "item", "tolist", "__bool__", "__int__", "__float__", "unique"):
                waits.append(name)
            return func(*args, **kwargs or {})

    monkeypatch.setattr(exact, "_batch_size", 3)
    findings = exact.examine([photos[0]] * 3, masks=masks)
    with Waits():
        assert len(list(findings)) == 3
    assert waits == ["cpu"] * trips


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6))), st.integers(1, 5))
def test_batches_have_one_shape_and_little_waits(kinds, size):
    items, read, results = list(enumerate(kinds)), [], []

    def source():
        for item in items:
            assert sum(weight for _, (_, weight) in read[len(results) :]) <= 20
            assert len(read) - len(results) <= 8
            read.append(item)
            yield item

    def numbers(batch):
        assert len({shape for _, (shape, _) in batch}) == 1
        assert len(batch) <= size
        return [number for number, _ in batch]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "MOST_WAITING", 8)
        patch.setattr(batches, "MOST_WAITING_BYTES", 20)
        for result in batches.in_batches(numbers, source(), size, lambda item: item[1][0], lambda item: item[1][1]):
            results.append(result)
    assert results == list(range(len(items)))


def test_prediction_needs_no_float64_which_apples_gpus_lack(small_run, photos):
    detector, kinds = Detector.load(small_run, {"CAPDET.RUNTIME": "torch"}), set()

    class Kinds(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            kinds.add(getattr(result, "dtype", None) if isinstance(result, torch.Tensor) else None)
            return result

    detector._batch_size = 2
    with Kinds():
        list(detector.examine(photos[:1], tiles=2, masks=True, maps=detector.classes[:1]))
    assert torch.float32 in kinds and torch.float64 not in kinds


@pytest.mark.parametrize(("settings", "device"), [({}, "mps"), ({"MODEL.DEVICE": "cpu"}, "cpu")])
def test_apples_gpu_is_used_unless_a_device_is_named(small_run, monkeypatch, settings, device):
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.10.0"))
    monkeypatch.setattr(Detector, "__init__", lambda self, cfg, info: setattr(self, "cfg", cfg))
    assert device == Detector.load(small_run, settings).cfg.MODEL.DEVICE
