"""The data and the schedule that all figures and tables share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capdet_d2.config_files import load_config
from capdet_d2.readers import Photo
from capdet_d2.storage.run_folder import RunFolder

from harness.datasets import Dataset
from harness.study import Study, caption_rows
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
    """Models train on the first `photos` of "coco" or "voc", or on all."""

    datasets: Mapping[str, Dataset]
    output: Path
    photos: int | None
    figure_photos: int
    edge_side: int
    overrides: Sequence[Any]

    def training_photos(self, dataset: str) -> list[Photo]:
        return self.datasets[dataset].photos()[: self.photos]

    def run(self, dataset: str, name: str = EQUATION_9, changes: Sequence[Any] = ()) -> RunFolder:
        """Train paper.yaml with `changes`, or find it trained."""
        study = Study(self.datasets[dataset], self.output / "runs", "paper", self.overrides)
        photos, count = self.training_photos(dataset), load_config("paper", self.overrides).CAPDET.BOXES.PROPOSAL_COUNT
        proposals = study.input_file(([photo.path for photo in photos], self.edge_side, count), ".json")
        if not proposals.exists():
            write_proposals(proposals, photos, self.edge_side, count)
        source = ["CAPDET.BOXES.PROPOSALS", "proposal_file", "CAPDET.BOXES.PROPOSAL_FILE", str(proposals)]
        captioned = study.captioned(caption_rows({photo.file_name: photo.captions for photo in photos}))
        return study.train("-".join(re.findall(r"\w+", name.lower())), captioned, changes=[*source, *changes])
