"""Trainings of one config on one dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from capdet_d2 import train
from capdet_d2.config_files import dump_config, load_config
from capdet_d2.storage.files import digest, write_json, write_text
from capdet_d2.storage.run_folder import RunFolder

from harness.datasets import Dataset

Entry = dict[str, str]  # Of CAPDET.DATASETS.


@dataclass(frozen=True)
class Study:
    """Runs and their inputs go into `output`. `foreign` datasets show other things than `dataset` does."""

    dataset: Dataset
    output: Path
    config: str = "default"
    overrides: Sequence[Any] = ()
    foreign: Sequence[Dataset] = ()

    def captioned(self, captions: Any = None, names: Sequence[str] | None = None) -> Entry:
        """The training photos, by default with their own captions and classes. `captions` is a JSON file's content."""
        captions_file, classes_file = self.dataset.captions_file(), self.dataset.classes_file
        if captions is not None:
            write_json(captions_file := self.input_file(captions, ".json"), captions)
        if names is not None:
            write_text(classes_file := self.input_file(names, ".txt"), "\n".join(names))
        files = {"images": self.dataset.images(), "captions": captions_file, "classes": classes_file}
        return {"name": "captioned"} | {key: str(path) for key, path in files.items()}

    def boxed(self, split: str) -> Entry:
        return {"name": "boxed", "images": str(self.dataset.images()), "boxes": str(self.dataset.boxes_file(split))}

    def input_file(self, key: object, suffix: str) -> Path:
        return self.output.absolute() / "inputs" / f"{self.dataset.name}-{digest(key)[:8]}{suffix}"

    def settings(self, name: str, *entries: Entry, changes: Sequence[Any] = ()) -> CfgNode:
        cfg = load_config(self.config, [*self.overrides, *changes])
        cfg.CAPDET.DATASETS = list(entries or [self.captioned()])
        cfg.DATASETS.TRAIN = tuple(entry["name"] for entry in cfg.CAPDET.DATASETS)
        # Other settings get a folder of their own, so that nothing is replaced.
        cfg.OUTPUT_DIR = str(self.output.absolute() / f"{self.dataset.name}-{name}-{digest(dump_config(cfg))[:8]}")
        return cfg

    def train(self, name: str = "plain", *entries: Entry, changes: Sequence[Any] = ()) -> RunFolder:
        """Trains, resumes or finds the run. By default it learns from the dataset's captions alone."""
        return train(self.settings(name, *entries, changes=changes))


def caption_rows(captions: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    """For `Study.captioned`, from each file name's captions."""
    return [{"file_name": name, "captions": list(own)} for name, own in captions.items()]
