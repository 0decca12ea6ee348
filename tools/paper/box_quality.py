"""Fig. 6 and 10: how good each photo's top boxes are, whatever their class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from torchvision.ops import box_convert

from capdet_d2.boxes.selection import Candidates, Selected, View, edge_boxes, select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import settings_key
from capdet_d2.encoders.store import DECODE_AT_LEAST, FeatureStore
from capdet_d2.evaluation.metrics import proposal_quality
from capdet_d2.maps import MapModel
from capdet_d2.progress import progress_bar
from capdet_d2.readers import load_photo, photo_size
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.records import read_stored
from capdet_d2.storage.run_folder import RunFolder
from paper.candidates import edge_box_stage, shrunk
from paper.experiment import Experiment, remembered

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
    truth = experiment.truth(dataset, experiment.figure_photos)
    changes = [*changes, "CAPDET.BOXES.PROPOSAL_FILE", "", "CAPDET.BOXES.TOP_K", max(TOP_K)]
    cfg = run.config(changes)
    rankings = {name: run.config([*changes, *own]).CAPDET.BOXES for name, own in criteria.items()}

    def compute() -> dict[str, Curve]:
        model = MapModel.from_record(read_stored(run.maps_file)).to(cfg.MODEL.DEVICE)
        results: dict[str, list[dict[str, Any]]] = {name: [] for name in rankings}
        views = _views(cfg, model, truth["images"], experiment.edge_side)
        for image, (view, candidates) in zip(truth["images"], views, strict=True):
            for name, settings in rankings.items():
                results[name] += _as_results(select_boxes(view, settings, candidates), image["id"], view.size)
        return {name: [asdict(proposal_quality(truth, own, k)) for k in TOP_K] for name, own in results.items()}

    key = {name: settings_key(own) for name, own in rankings.items()}, cfg.CAPDET.MAPS.SCALES, experiment.edge_side
    return remembered("box quality", run.maps_file, truth, key, compute)


def _views(cfg: CfgNode, model: MapModel, images: list[dict[str, Any]], side: int) -> Iterator[tuple[View, Candidates]]:
    viewer, settings, paths = Viewer(cfg, model), cfg.CAPDET.BOXES, [image["path"] for image in images]
    store = FeatureStore("features", viewer.encoder, paths, [file_digest(path) for path in paths])
    cached = edge_box_stage(paths, side, settings.PROPOSAL_COUNT)
    with progress_bar("box quality", len(images)) as bar:
        for index, image in enumerate(images):
            photo, size = partial(load_photo, image["path"], DECODE_AT_LEAST), photo_size(image["path"])
            view = viewer.view(image["file_name"], photo, size, store.grid(index), model.class_maps)
            # Edges that come from the maps differ from run to run, so only the photo's own are cached.
            if settings.MAP_EDGE_WEIGHT:
                yield view, edge_boxes(replace(view, decode=shrunk(view.photo, side).copy), settings)
            else:
                yield view, Candidates.in_order(cached[index]["boxes"])
            bar.update()


def _as_results(found: Selected, image_id: int, size: tuple[int, int]) -> list[dict[str, Any]]:
    """COCO results without classes."""
    boxes = box_convert(found.boxes * torch.tensor(size * 2), "xyxy", "xywh")
    pairs = zip(boxes.tolist(), found.scores.tolist(), strict=True)
    return [{"image_id": image_id, "bbox": box, "score": score} for box, score in pairs]
