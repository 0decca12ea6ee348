"""The data and the schedule that all figures and tables share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capdet_d2 import train
from capdet_d2.config_files import dump_config, load_config
from capdet_d2.readers import Photo, read_collection, read_json
from capdet_d2.storage.files import digest, file_digest, write_json
from capdet_d2.storage.records import from_tensor, to_tensor
from capdet_d2.storage.run_folder import RunFolder
from capdet_d2.storage.stages import Stage
from paper.candidates import write_proposals

EQUATION_9, WIDE_MARGIN = "Eq. 9", "Eq. 9, 20% margin"
# Each name's changes to paper.yaml.
CRITERIA: dict[str, list[Any]] = {
    "EdgeBoxes": ["CAPDET.BOXES.CRITERION", "proposal_order"],
    "Diba et al.": ["CAPDET.BOXES.CRITERION", "mean_activation"],
    "Wei et al.": ["CAPDET.BOXES.CRITERION", "inside_minus_outside", "CAPDET.BOXES.MARGIN", 0.2],
    EQUATION_9: [],
    WIDE_MARGIN: ["CAPDET.BOXES.MARGIN", 0.2],
}


@dataclass(frozen=True)
class Experiment:
    """`data` has a folder a dataset, each with train/, val/, captions_train.json, instances_val.json, classes.txt."""

    data: Path
    output: Path
    photos: int
    figure_photos: int
    steps: int
    edge_side: int
    overrides: Sequence[str]

    def training_photos(self, dataset: str) -> list[Photo]:
        folder = self.data / dataset
        return read_collection(folder / "train", folder / "captions_train.json").photos[: self.photos]

    def truth(self, dataset: str, photos: int | None = None) -> dict[str, Any]:
        """The first `photos` validation photos in COCO's format. Each image also has its "path"."""
        instances = read_json(self.data / dataset / "instances_val.json")
        images = sorted(instances["images"], key=lambda image: image["file_name"])[:photos]
        ids = {image["id"] for image in images}
        return {
            "images": [image | {"path": self.data / dataset / "val" / image["file_name"]} for image in images],
            "annotations": [box for box in instances["annotations"] if box["image_id"] in ids],
            "categories": instances["categories"],
        }

    def run(self, dataset: str, name: str, changes: Sequence[Any] = ()) -> RunFolder:
        """Train paper.yaml with `changes`, or find it trained."""
        schedule = ["SOLVER.MAX_ITER", self.steps, "CAPDET.LABELS.HELD_OUT", 0]
        cfg = load_config("paper", [*schedule, *self.overrides, *changes])
        inputs = self.output.absolute() / "inputs" / f"{dataset}-{self.photos}-{self.edge_side}"
        captions, proposals = inputs / "captions.json", inputs / "proposals.json"
        if not proposals.exists():
            photos = self.training_photos(dataset)
            write_json(captions, [{"file_name": photo.file_name, "captions": photo.captions} for photo in photos])
            write_proposals(proposals, photos, self.edge_side, cfg.CAPDET.BOXES.PROPOSAL_COUNT)
        files = {"images": self.data / dataset / "train", "captions": captions}
        files["classes"] = self.data / dataset / "classes.txt"
        cfg.CAPDET.DATASETS = [{"name": dataset} | {key: str(path) for key, path in files.items()}]
        cfg.DATASETS.TRAIN = (dataset,)
        cfg.CAPDET.BOXES.PROPOSALS, cfg.CAPDET.BOXES.PROPOSAL_FILE = "proposal_file", str(proposals)
        # Another schedule or other settings get a folder of their own, so that nothing is replaced.
        folder = [dataset, *re.findall(r"\w+", name.lower()), digest(dump_config(cfg))[:8]]
        cfg.OUTPUT_DIR = str(self.output / "runs" / "-".join(folder))
        return train(cfg)


def remembered(name: str, weights: Path, truth: dict[str, Any], settings: object, compute: Callable[[], Any]) -> Any:
    """The plain data that `compute` returns, from the cache if these weights met these photos before."""
    photos = [file_digest(image["path"]) for image in truth["images"]]
    stage = Stage(name, 1, file_digest(weights), photos, truth["annotations"], settings)
    return from_tensor(stage.once(lambda: {"result": to_tensor(compute())})["result"])
