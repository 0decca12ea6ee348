"""Fig. 6 and 10: how good each photo's top boxes are, whatever their class."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from detectron2.config import CfgNode
from torchvision.ops import box_convert

from capdet_d2.boxes.selection import Candidates, select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import settings_key
from capdet_d2.encoders.store import FeatureStore, decode
from capdet_d2.files import file_digest
from capdet_d2.maps import MapModel
from capdet_d2.metrics import proposal_quality
from capdet_d2.progress import progress_bar
from capdet_d2.records import read_stored
from capdet_d2.run_folder import RunFolder
from paper.candidates import edge_box_stage, shrunk
from paper.experiment import Experiment, remembered

TOP_K = (1, 5, 10, 50, 100)
Curve = list[dict[str, float]]  # A ProposalQuality for each of TOP_K.


def box_quality(experiment: Experiment, dataset: str, run: RunFolder, changes: Sequence[Any]) -> Curve:
    """For the run's maps on validation photos, whose captions play no part."""
    truth = experiment.truth(dataset, experiment.figure_photos)
    cfg = run.config([*changes, "CAPDET.BOXES.PROPOSALS", "edge_boxes", "CAPDET.BOXES.TOP_K", max(TOP_K)])

    def compute() -> Curve:
        model = MapModel.from_record(read_stored(run.maps_file)).to(cfg.MODEL.DEVICE)
        boxes = ranked_boxes(cfg, model, truth["images"], experiment.edge_side)
        return [asdict(proposal_quality(truth, boxes, top_k)) for top_k in TOP_K]

    settings = settings_key(cfg.CAPDET.BOXES), cfg.CAPDET.MAPS.SCALES, experiment.edge_side
    return remembered("box quality", run.maps_file, truth, settings, compute)


def ranked_boxes(cfg: CfgNode, model: MapModel, images: list[dict[str, Any]], side: int) -> list[dict[str, Any]]:
    """COCO results without classes."""
    viewer, settings, paths = Viewer(cfg, model), cfg.CAPDET.BOXES, [image["path"] for image in images]
    store = FeatureStore("features", viewer.encoder, paths, [file_digest(path) for path in paths])
    cached = edge_box_stage(paths, side, settings.PROPOSAL_COUNT)
    results = []
    with progress_bar("box quality", len(images)) as bar:
        for index, image in enumerate(images):
            photo, size = decode(image["path"])
            view = viewer.view(image["file_name"], photo, size, store.grid(index), model.class_maps)
            # Edges that come from the maps differ from run to run, so only the photo's own are cached.
            candidates = None if settings.MAP_EDGE_WEIGHT else Candidates.in_order(cached[index]["boxes"])
            found = select_boxes(replace(view, photo=shrunk(photo, side)), settings, candidates)
            boxes = box_convert(found.boxes * torch.tensor(size * 2), "xyxy", "xywh")
            results += [
                {"image_id": image["id"], "bbox": box, "score": score}
                for box, score in zip(boxes.tolist(), found.scores.tolist(), strict=True)
            ]
            bar.update()
    return results
