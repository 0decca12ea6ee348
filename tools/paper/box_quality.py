"""Fig. 6 and 10: how good each photo's top boxes are, whatever their class."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torchvision.ops import box_convert

from capdet_d2 import Detector
from capdet_d2.boxes.selection import Candidates, Selected, edge_boxes, select_boxes
from capdet_d2.progress import progress_bar
from capdet_d2.storage.run_folder import RunFolder

from harness.box_metrics import proposal_quality
from paper.candidates import edge_box_stage, shrunk
from paper.experiment import Experiment

TOP_K = (1, 5, 10, 50, 100)
Curve = list[dict[str, float]]  # A ProposalQuality for each of TOP_K.


def box_quality(
    experiment: Experiment,
    dataset: str,
    run: RunFolder,
    criteria: Mapping[str, Sequence[Any]],
    changes: Sequence[Any] = (),
) -> dict[str, Curve]:
    """For the run's maps on validation photos, whose captions play no part.

    `changes` set the maps and the candidates, and each of `criteria` then ranks those.
    """
    truth, side = experiment.datasets[dataset].truth().first(experiment.figure_photos), experiment.edge_side
    changes = [*changes, "CAPDET.BOXES.TOP_K", max(TOP_K)]
    detector = Detector.load(run.path, changes)
    settings = detector.cfg.CAPDET.BOXES
    rankings = {name: run.config([*changes, *own]).CAPDET.BOXES for name, own in criteria.items()}
    cached = edge_box_stage(truth.paths, side, settings.PROPOSAL_COUNT)
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in rankings}
    with progress_bar("box quality", len(truth.paths)) as bar:
        for index, (image, path) in enumerate(zip(truth.instances["images"], truth.paths, strict=True)):
            view = detector.view(path, detector.classes)
            # Edges that come from the maps differ from run to run, so only the photo's own are cached.
            if settings.MAP_EDGE_WEIGHT:
                candidates = edge_boxes(replace(view, decode=shrunk(view.photo, side).copy), settings)
            else:
                candidates = Candidates.in_order(cached[index]["boxes"])
            for name, ranking in rankings.items():
                results[name] += _as_results(select_boxes(view, ranking, candidates), image["id"], view.size)
            bar.update()
    return {name: [asdict(proposal_quality(truth.instances, own, k)) for k in TOP_K] for name, own in results.items()}


def _as_results(found: Selected, image_id: int, size: tuple[int, int]) -> list[dict[str, Any]]:
    """COCO results without classes."""
    boxes = box_convert(found.boxes * torch.tensor(size * 2), "xyxy", "xywh")
    pairs = zip(boxes.tolist(), found.scores.tolist(), strict=True)
    return [{"image_id": image_id, "bbox": box, "score": score} for box, score in pairs]
