"""What a GPU does by default, here on a CPU. tests/engine/test_cuda.py has what needs a real one."""

import os
import sys
from itertools import islice
from random import Random

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import PolygonMasks
from detectron2.utils.events import EventStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import generalized_box_iou_loss

from capdet_d2 import CapdetError, Detector, cli, prepare
from capdet_d2.boxes.geometry import giou_loss
from capdet_d2.encoders.trained import TrainedLayers
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.engine import fresh_views as module
from capdet_d2.engine.fresh_views import HeldPhotos, fresh_views
from capdet_d2.engine.launch import launch
from capdet_d2.engine.mapper import is_outlined, weight_of
from capdet_d2.engine.optimizers import build_optimizer
from capdet_d2.engine.replay import READ_EVERY, ReplayingTrainer
from capdet_d2.engine.training import train
from capdet_d2.inference.onnx_detector import OnnxDetector
from capdet_d2.labels import ABSENT
from capdet_d2.pipeline.annotations import annotation, corners
from capdet_d2.pipeline.collages import Collage, draw_pieces
from capdet_d2.readers import photo_size
from capdet_d2.storage.corrections import read_corrections
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.records import read_stored
from capdet_d2.workers import in_workers

ON_CPU = ("MODEL.DEVICE", "cpu", "CAPDET.PRECISION", "float32")


@pytest.fixture(scope="module")
def photos(val_scenes):
    """Each has random boxes with a wedge in them, and the last has none."""

    rng, dicts = Random(0), []
    for number, path in enumerate(sorted((val_scenes / "images").iterdir())[:6]):
        width, height = photo_size(path)
        boxes = []
        for label in range(5 - number):
            x, y, w, h = (rng.uniform(0.1, 0.5) * side for side in (width, height) * 2)
            wedge = {"segmentation": [[x, y, x + w, y, x, y + h]], "weight": rng.uniform(0.1, 1)}
            boxes.append(annotation(label, [x, y, w, h]) | wedge)
        own = {"file_name": str(path), "digest": file_digest(path), "width": width, "height": height}
        dicts.append(own | {"annotations": boxes, "present": list(range(5 - number)), "doubtful": []})
    return dicts


def views_of(photos, encoder):
    return fresh_views(photos, encoder, batch_size=2, zoom=1.0, classes=6, mask_size=24, seed=0)


def test_the_device_draws_the_pictures_and_boxes_that_a_collage_gives(photos):
    rng, size = Random(0), (168, 126)
    groups = [rng.sample(photos, count) for count in (1, 4) * 6]
    collages = [Collage(draw_pieces(group, size, 1.0, rng), size) for group in groups]
    views, agreement = HeldPhotos(photos, 256, 5, 6, 24, torch.device("cpu")).draw(collages), []
    for collage, pixels, boxes, classes, weights, outlined, masks, labels in zip(collages, *views, strict=True):
        assert np.median(np.abs(pixels.permute(1, 2, 0).numpy() - np.asarray(collage()))) < 2
        fields = collage.fields()
        assert (labels != ABSENT).nonzero()[:, 0].tolist() == sorted(fields["present"] + fields["doubtful"])
        assert weights.count_nonzero() == len(fields["annotations"])
        for box in fields["annotations"]:
            distance, row = (boxes * torch.tensor(size * 2) - corners([box])).abs().amax(1).min(0)
            assert distance < 0.01
            assert (classes[row], float(weights[row])) == (box["category_id"], pytest.approx(weight_of(box)))
            assert outlined[row] == (is_outlined(box) and weight_of(box) > 0)
        for piece in collage.pieces:
            for box in piece.photo["annotations"]:
                wedge = piece.place(np.reshape(box["segmentation"], (-1, 2)), size).ravel()
                for row in (weights == box["weight"]).nonzero()[:1, 0]:
                    drawn = PolygonMasks([[wedge]]).crop_and_resize(boxes[row, None] * torch.tensor(size * 2), 24)
                    agreement.append((drawn == masks[row]).float().mean())
    assert len(agreement) > 20 and min(agreement) > 0.88


def test_photos_that_do_not_fit_take_turns(photos, tiny_config, monkeypatch):
    held = []
    monkeypatch.setattr(module, "FEWEST_HELD", 2)
    monkeypatch.setattr(module, "HeldPhotos", lambda some, *rest: held.append(some) or HeldPhotos(some, *rest))
    batches = list(islice(views_of(photos, build_encoder(tiny_config("default", *ON_CPU))), 6))
    assert [len(some) for some in held] == [2, 2, 2]
    assert {own["digest"] for some in held for own in some} == {own["digest"] for own in photos}
    assert len({batch.boxes.shape for batch in batches}) == 1


class Waits(TorchDispatchMode):
    """Counts what would make a host wait for its GPU: reading values, and sending tensors that it made itself."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.partition(".")[0]
        by_mask = name.startswith("index") and isinstance(args[1], list | tuple)
        by_mask = by_mask and any(index is not None and index.dtype == torch.bool for index in args[1])
        if by_mask or name in ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal"):
            self.names.append(name)
        return function(*args, **kwargs or {})


@pytest.fixture
def stepper(photos, tiny_config):
    torch.manual_seed(0)
    cfg = prepare(tiny_config("default", *ON_CPU, "CAPDET.ENCODER.TRAINED_LAYERS", 1)).cfg
    model = build_model(cfg)
    encoder = model.backbone.encoder
    return ReplayingTrainer(model, views_of(photos, encoder), build_optimizer(cfg, model), encoder.patch_size, 100)


def test_a_step_never_waits_for_the_device(stepper, monkeypatch):
    # Only on a CPU does one_hot check its values.
    monkeypatch.setattr("torch.nn.functional.one_hot", lambda x, n: x[..., None] == torch.arange(n, device=x.device))
    views = next(stepper.views)
    stepper._gradients(views)
    with Waits() as waits, torch.device("meta"):  # A tensor that is made without naming its device now has no values.
        losses = stepper._gradients(views)
    assert waits.names == []
    assert set(losses) >= {"loss_drift", "loss_mask"} and all(loss.isfinite() for loss in losses.values())
    assert all(weight.grad.any() for weight in stepper.model.parameters())


def test_losses_are_read_once_in_several_steps_and_no_checkpoint_holds_a_diverged_model(stepper):
    with EventStorage() as storage:
        for stepper.iter in range(READ_EVERY + 1):
            stepper.run_step()
        assert len(storage.history("total_loss").values()) == 1
        assert stepper.state_dict()
        stepper.model.roi_heads.outputs.bias.data[1:].fill_(torch.nan)
        stepper.run_step()
    with pytest.raises(FloatingPointError):
        stepper.state_dict()


def test_the_encoder_that_predicts_is_the_one_that_was_trained(tiny_config):
    torch.manual_seed(0)
    frozen = build_encoder(tiny_config("default", *ON_CPU))
    trained, pixels = TrainedLayers(frozen, 6), 255 * torch.rand(2, 3, 56, 70)
    before = frozen(pixels)[0]
    assert trained(pixels)[1] == 0 and trained.encoder() is frozen
    trained.changes.data.normal_(0, 5)
    grids, drift = trained(pixels)
    assert drift > 0.01
    torch.testing.assert_close(trained.encoder()(pixels)[0], grids, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(frozen.split(grids).middle, frozen.split(before).middle, atol=1e-3, rtol=1e-3)
    assert frozen(pixels)[0].equal(before)
    assert trained.encoder().identity == trained.encoder().identity != frozen.identity


def test_a_run_with_trained_layers_predicts_exports_and_is_updated_without_a_gpu(tiny_config, val_scenes, monkeypatch):
    with monkeypatch.context() as patch:
        for user in ("engine.trainer", "pipeline.lessons"):
            patch.setattr(f"capdet_d2.{user}.has_fresh_views", lambda cfg: True)
        run = train(tiny_config("default", *ON_CPU, "CAPDET.GPU.IMS_PER_BATCH", 2, "SOLVER.BASE_LR", 0.05))
    assert "views" not in run.info().seconds
    changes = read_stored(run.model_file)["backbone.trained.changes"]
    detector, photo = Detector.load(run.path, ON_CPU), next((val_scenes / "images").iterdir())
    assert changes.any() and detector.encoder.identity != build_encoder(detector.cfg).identity
    cli.main(["export", str(run.path), "--format", "onnx", "--output", str(run.path.parent / "model.onnx")])

    (own,), (exported,) = (
        model.predict(photo, threshold=0) for model in (detector, OnnxDetector(run.path.parent / "model.onnx"))
    )
    assert exported.scores[:3] == pytest.approx(own.scores[:3].numpy(), abs=1e-3)

    encoders, store = set(), sys.modules["capdet_d2.engine.mapper"].FeatureStore
    monkeypatch.setattr(
        "capdet_d2.engine.mapper.FeatureStore", lambda *a, **k: encoders.add(a[1].source) or store(*a, **k)
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cli.main(["update", str(run.path), "--boxes", str(val_scenes / "instances.json")])
    assert read_corrections(run.corrections_file) and encoders == {detector.encoder.source}
    assert read_stored(run.model_file)["backbone.trained.changes"].equal(changes)


def test_the_giou_loss_is_torchvision_s():
    torch.manual_seed(0)
    first, second = torch.rand(2, 200, 2, 2).sort(dim=2).values.flatten(2)
    torch.testing.assert_close(giou_loss(first, second), generalized_box_iou_loss(first, second))


def test_several_processes_refuse_one_numbered_gpu():
    with pytest.raises(CapdetError, match="CUDA_VISIBLE_DEVICES"):
        launch(pytest.fail, (), device="cuda:0", processes=2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_workers_keep_the_order_and_leave_what_fails_to_this_process(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3))
    parent = os.getpid()

    def work(number):
        if number == 50 or (number == 40 and os.getpid() != parent):
            raise CapdetError("Fifty is wrong.")
        return torch.tensor(number), os.getpid() == parent

    results = in_workers(work, range(60))
    assert list(islice(results, 50)) == [(number, number >= 40) for number in range(50)]
    with pytest.raises(CapdetError, match=r"^Fifty is wrong\.$"):
        next(results)
