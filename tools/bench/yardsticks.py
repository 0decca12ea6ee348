"""What our times are measured against, since machines differ threefold."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import torch
from detectron2 import model_zoo
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from bench.timing import seconds_of
from harness.peers import OwlVit

BATCH, STEPS = 2, 4
CPU_PHOTOS, GPU_BATCH = 12, 32
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def stock_training_seconds() -> float:
    """Seconds a photo in training Faster R-CNN R50-FPN, at 480x640, batch 2 and float32."""
    cfg = model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml")
    # Unit-scale pixels and no learning keep the random weights finite.
    cfg.MODEL.DEVICE, cfg.MODEL.PIXEL_STD, cfg.SOLVER.BASE_LR = DEVICE, [57.0] * 3, 0.0
    model = build_model(cfg).train()
    optimizer = build_optimizer(cfg, model)
    boxes = Boxes(torch.tensor([[40.0, 60, 300, 400], [320, 100, 600, 300]]))
    truth = Instances((480, 640), gt_boxes=boxes, gt_classes=torch.tensor([0, 1]))
    batch = [{"image": 255 * torch.rand(3, 480, 640), "instances": truth} for _ in range(BATCH)]

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.stack(list(model(batch).values())).sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    with EventStorage():
        step()
        return median(seconds_of(step) for _ in range(STEPS)) / BATCH


def owl_vit_seconds(paths: Sequence[Path], names: Sequence[str], ours: torch.dtype = torch.bfloat16) -> float:
    """Seconds a photo, decoding included, in float32 or, if `ours` is that, in bfloat16 where it is faster.

    A GPU takes all the photos, in batches.
    """
    size, paths = (1, paths[:CPU_PHOTOS]) if DEVICE == "cpu" else (GPU_BATCH, paths)

    def timed(dtype: str) -> float:
        peer = OwlVit(dtype, DEVICE)
        detect = partial(peer.detect, cached=False) if size == 1 else partial(peer.detect_in_batches, size=size)
        detect(paths[:1] if size == 1 else paths, names)
        return seconds_of(lambda: detect(paths, names)) / len(paths)

    return min(map(timed, ["float32"] if ours == torch.float32 else ["float32", "bfloat16"]))
