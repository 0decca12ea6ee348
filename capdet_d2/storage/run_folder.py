"""A run folder: all that prediction needs beside the hub's encoder. It can be moved, and loading it runs no code."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import filelock
from detectron2.config import CfgNode

from capdet_d2.config_files import load_config
from capdet_d2.errors import CapdetError
from capdet_d2.storage.files import write_json

FORMAT = 1
# Everything that training writes, beside run.json. Other files in the folder are the user's.
_RESULTS = (
    *("config.yaml", "model.safetensors", "maps.safetensors", "pseudo_boxes.json", "report.html", "evaluation.json"),
    *("last_checkpoint", "model_final.pth", "model_[0-9]*.pth", "metrics.json", "events.out.tfevents.*", "inference"),
)


@dataclass(frozen=True)
class ClassInfo:
    """Precision and recall are for whole photos, against the held-out captions; None if there is nothing to count."""

    name: str
    synonyms: list[str]
    words: dict[str, int]  # The captions' words for the class, and their photos.
    mentions: int
    pseudo_boxes: int
    threshold: float
    held_out: int
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class RunInfo:
    key: str  # Of the photos, captions and settings.
    finished: bool = False
    classes: list[ClassInfo] = field(default_factory=list)
    word_threshold: float = 0.5  # For words that are not classes.
    photos: int = 0
    held_out: int = 0
    skipped: list[list[str]] = field(default_factory=list)  # File name and reason.
    seconds: dict[str, float] = field(default_factory=dict)  # By stage, for those that were not in the cache.


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.info_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.model_file = self.path / "model.safetensors"
        self.maps_file = self.path / "maps.safetensors"
        self.pseudo_boxes_file = self.path / "pseudo_boxes.json"

    def info(self) -> RunInfo:
        if not self.info_file.is_file():
            raise CapdetError(f"{self.path} is not a run folder: it has no run.json. Give the --output of a training.")
        try:
            content = json.loads(self.info_file.read_bytes())
            if (version := content.pop("format")) > FORMAT:
                raise CapdetError(
                    f"{self.path} has format version {version}, and this release reads up to {FORMAT}. "
                    "Upgrade capdet-d2."
                )
            return RunInfo(**content | {"classes": [ClassInfo(**entry) for entry in content["classes"]]})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CapdetError(f"{self.info_file} is damaged. Restore it from a copy, or train again.") from None

    def finished_info(self) -> RunInfo:
        info = self.info()
        if not info.finished:
            raise CapdetError(f"The training in {self.path} has not finished. Run its command again to resume it.")
        return info

    def write_info(self, info: RunInfo) -> None:
        write_json(self.info_file, {"format": FORMAT, **asdict(info)})

    def config(self, overrides: tuple[object, ...] | list[object] = ()) -> CfgNode:
        """The run's settings, pointing at its own weights."""
        self.finished_info()
        if not self.config_file.is_file():
            raise CapdetError(f"{self.config_file} is missing. Restore it from a copy, or train again.")
        cfg = load_config(self.config_file, overrides)
        cfg.OUTPUT_DIR = str(self.path)
        cfg.MODEL.WEIGHTS, cfg.CAPDET.MAPS.WEIGHTS = str(self.model_file), str(self.maps_file)
        return cfg

    def results(self) -> list[Path]:
        return sorted(path for pattern in _RESULTS for path in self.path.glob(pattern))

    def clear(self) -> None:
        for path in self.results():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Held while training. The system frees it however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise CapdetError(f"Another training is writing to {self.path}. Wait, or give another --output.") from None
        with held:
            for leftover in self.path.glob(".partial-*"):
                leftover.unlink()
            yield
