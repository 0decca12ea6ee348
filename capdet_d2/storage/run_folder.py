"""A run folder: all that prediction needs beside the hub's encoder. It can be moved, and loading it runs no code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import filelock
from detectron2.config import CfgNode

from capdet_d2.config_files import load_config, setting_pairs
from capdet_d2.errors import CapdetError
from capdet_d2.readers import read_json
from capdet_d2.storage.corrections import CORRECTIONS
from capdet_d2.storage.files import write_json
from capdet_d2.storage.migrations import FORMAT as FORMAT
from capdet_d2.storage.migrations import upgrade
from capdet_d2.storage.ownership import DRAFT, Manifest

EARLIER, NEXT = "earlier", ".capdet-next"  # Within a run: the runs before its last update, and after the present one.
_CHECKPOINTS = ("last_checkpoint", "model_final.pth", f"model_{'[0-9]' * 7}.pth")
_TRAINED = (
    *("config.yaml", "model.safetensors", "maps.safetensors", "pseudo_boxes.json", "paths.json"),
    *("report.html", "report_pictures.json", "metrics.json", "run.json"),
)
_ADDED = ("evaluation.json", "changes.json", "events.out.tfevents.*", "inference/**/*")


@dataclass(frozen=True)
class ClassInfo:
    """Precision and recall are for whole photos, against the held-out captions; None if there is nothing to count."""

    name: str
    synonyms: list[str]
    words: dict[str, int]  # The captions' words for the class, and their photos.
    mentions: int
    pseudo_boxes: int
    threshold: float = 0.0
    held_out: int = 0
    precision: float | None = None
    recall: float | None = None
    # On mirrored training photos: the F1 of its detections against its pseudo boxes, and a photo's median best score.
    agreement: float | None = None
    confidence: float | None = None
    confused: bool = False  # Captions cannot tell it from another class, or from the background.
    real_boxes: int = 0  # Those of `pseudo_boxes` that the user gave or confirmed.
    # On held-out photos with complete real boxes: their boxes of the class, and how the boxes shown match them.
    checked_boxes: int = 0
    box_precision: float | None = None
    box_recall: float | None = None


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
    format: int = FORMAT  # Of the folder as it lies on disk.


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.info_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.model_file = self.path / "model.safetensors"
        self.maps_file = self.path / "maps.safetensors"
        self.pseudo_boxes_file = self.path / "pseudo_boxes.json"
        self.corrections_file = self.path / CORRECTIONS
        self.paths_file = self.path / "paths.json"
        self.changes_file = self.path / "changes.json"
        self.classes_file = self.path / "classes.txt"
        self.log_file = self.path / "log.txt"
        self.metrics_file = self.path / "metrics.json"

    def info(self) -> RunInfo:
        if not self.info_file.is_file():
            raise CapdetError(f"{self.path} is not a run folder: it has no run.json. Give the --output of a training.")
        try:
            content = json.loads(self.info_file.read_bytes())
            if (version := content["format"]) > FORMAT:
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
            if (self.path / NEXT).is_dir():
                raise CapdetError(
                    f"An update of {self.path} has not finished. Wait for it, or run capdet update again."
                )
            raise CapdetError(f"The training in {self.path} has not finished. Run its command again to resume it.")
        return info

    def write_info(self, info: RunInfo) -> None:
        write_json(self.info_file, {"format": info.format} | asdict(info), self.manifest())

    def config(self, overrides: tuple[object, ...] | list[object] = ()) -> CfgNode:
        """The run's settings, pointing at its own weights."""
        version = self.finished_info().format
        if not self.config_file.is_file():
            raise CapdetError(f"{self.config_file} is missing. Restore it from a copy, or train again.")
        cfg = load_config(self.config_file, overrides, upgrade=partial(upgrade, version=version))
        cfg.OUTPUT_DIR = str(self.path)
        cfg.MODEL.WEIGHTS, cfg.CAPDET.MAPS.WEIGHTS = str(self.model_file), str(self.maps_file)
        return cfg

    def training_config(self) -> CfgNode:
        """As `config`, with the paths of the files that only training reads."""
        return self.config(setting_pairs(read_json(self.paths_file)) if self.paths_file.is_file() else ())

    def manifest(self) -> Manifest:
        return Manifest(self.path)

    def checkpoints(self) -> list[Path]:
        return self._present(_CHECKPOINTS)

    def in_the_way(self) -> list[Path]:
        """What lies under the names that every training writes, whether it is ours or not."""
        return self._present((*_CHECKPOINTS, self.log_file.name, *_TRAINED))

    def results(self) -> list[Path]:
        """Our files that belong to the present model. Deleting them in this order never leaves a misleading run."""
        manifest = self.manifest()
        return [path for path in self._present((*_CHECKPOINTS, *_ADDED, *_TRAINED)) if path in manifest]

    def _present(self, patterns: tuple[str, ...]) -> list[Path]:
        return [path for pattern in patterns for path in sorted(self.path.glob(pattern))]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Held while training. The system frees it however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".capdet-lock").acquire(blocking=False)
        except filelock.Timeout:
            raise CapdetError(f"Another training is writing to {self.path}. Wait for it to end.") from None
        with held:
            for leftover in self.path.glob(f"{DRAFT}{'[0-9a-f]' * 32}*"):
                leftover.unlink()
            yield
