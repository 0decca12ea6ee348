"""Our candidate boxes beside OpenCV's Selective Search, and the cost of scoring them with Eq. 9."""

from typing import Any

import numpy as np
import torch
from torchvision.ops import box_convert, box_iou

from capdet_d2 import Detector
from capdet_d2.boxes import criteria
from capdet_d2.boxes.selection import PROPOSAL_REGISTRY, View
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.storage.run_folder import RunFolder

from bench.timing import seconds_of
from harness.datasets import Truth

PHOTOS, CLASSES = 60, 80
SOURCES = ("regions", "selective_search")


def measure(run: RunFolder, val: Truth) -> dict[str, Any]:
    detector = Detector.load(run.path)
    settings, encoder = detector.cfg.CAPDET.BOXES, build_encoder(detector.cfg)
    views = [detector.view(path, detector.classes[:1]) for path in val.paths[:PHOTOS]]
    figures: dict[str, Any] = {}
    for name in SOURCES:
        found: list[Any] = []
        source = PROPOSAL_REGISTRY.get(name)
        seconds = seconds_of(lambda: found.extend(source(view, settings).boxes for view in views))  # noqa: B023
        best = torch.cat(list(map(_best_overlaps, [val] * len(views), val.instances["images"], views, found)))
        figures[name] = {"seconds": seconds / len(views), "boxes": float(np.mean(list(map(len, found))))}
        figures[name] |= {f"recall_{level}": float((best >= level).float().mean()) for level in (0.5, 0.7)}
    pixels, (rows, columns) = encoder.pixels(views[0].photo)[None], views[0].maps.shape[1:]
    maps = torch.rand(CLASSES, rows, columns)
    boxes = torch.rand(settings.PROPOSAL_COUNT, 2, 2).sort(1).values.flatten(1) * torch.tensor([columns, rows] * 2)
    strips = {"margin": settings.MARGIN, "beta": settings.BETA}
    encoding = min(seconds_of(lambda: encoder(pixels)) for _ in range(5))
    scoring = min(seconds_of(lambda: criteria.edge_gradient(maps, boxes, **strips)) for _ in range(5))
    return figures | {"eq_9_share_of_encoding": scoring / encoding}


def _best_overlaps(val: Truth, image: dict[str, Any], view: View, shares: torch.Tensor) -> torch.Tensor:
    """For each true box, its IoU with the nearest candidate."""
    true = [
        box["bbox"] for box in val.instances["annotations"] if box["image_id"] == image["id"] and not box["iscrowd"]
    ]
    corners = box_convert(torch.tensor(true, dtype=torch.float32).view(-1, 4), "xywh", "xyxy")
    return box_iou(corners, shares * torch.tensor(view.size * 2)).amax(1)
