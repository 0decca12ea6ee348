"""What only a GPU can show. Other tests use one too, where there is one."""

from itertools import islice

import pytest
import torch
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from capdet_d2 import Detector, Trainer, prepare
from capdet_d2.engine.optimizers import build_optimizer
from capdet_d2.engine.training import train
from capdet_d2.storage.records import read_stored

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_replayed_step_gives_the_gradients_of_a_usual_one(tiny_config):
    cfg = tiny_config("default", "CAPDET.PRECISION", "float32", "CAPDET.NECK.DROPOUT", 0.0, "SOLVER.BASE_LR", 0.0)
    stepper = Trainer(cfg)._trainer
    batches = list(islice(stepper.views, 5))
    stepper.views = iter(batches)
    with EventStorage():
        for _ in batches:
            stepper.run_step()
    assert stepper._recordings
    weight = stepper.model.proposal_generator.outputs.weight  # Its losses draw no random numbers.
    replayed = weight.grad.clone()
    stepper._gradients(batches[-1])
    torch.testing.assert_close(replayed, weight.grad, atol=1e-4, rtol=1e-2)
    assert replayed.any()


def test_a_run_from_a_gpu_predicts_alike_on_a_cpu(tiny_config, val_scenes):
    run = train(tiny_config("default", "CAPDET.PRECISION", "float32", "MODEL.DEVICE", "cuda:0"))
    assert read_stored(run.model_file)["backbone.trained.changes"].any()
    photo = next((val_scenes / "images").iterdir())
    found = [Detector.load(run.path, {"MODEL.DEVICE": own}).predict(photo, threshold=0)[0] for own in ("cuda", "cpu")]
    torch.testing.assert_close(found[0].scores[:3], found[1].scores[:3], atol=0.01, rtol=0)


@pytest.mark.parametrize("store_gb", [20.0, 0.0])
def test_loader_workers_leave_the_gpu_alone(tiny_config, store_gb):
    cfg = tiny_config("default", "CAPDET.GPU.FRESH_VIEWS", False, "DATALOADER.NUM_WORKERS", 2)
    cfg.CAPDET.ENCODER.STORE_GB, cfg.CAPDET.TRAIN.ROUNDS = store_gb, 1
    assert train(cfg).info().finished


def test_amp_clips_gradients_after_unscaling_them(tiny_config):
    cfg = prepare(tiny_config("pure", "SOLVER.AMP.ENABLED", True, "SOLVER.CLIP_GRADIENTS.ENABLED", True)).cfg
    model, scaler = build_model(cfg), torch.amp.GradScaler()
    optimizer, weight = build_optimizer(cfg, model), next(model.parameters())
    scaler.scale(5 * weight.sum()).backward()
    for other in model.parameters():
        other.grad = torch.zeros_like(other) if other.grad is None else other.grad
    scaler.step(optimizer)
    assert weight.grad.unique().tolist() == [cfg.SOLVER.CLIP_GRADIENTS.CLIP_VALUE]
