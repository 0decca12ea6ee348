"""What `capdet train` and `Detector.train` share: from the user's files to a run with its summary and report."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from capdet_d2.data.datasets import Classes, class_synonyms
from capdet_d2.engine.training import train
from capdet_d2.errors import CapdetError
from capdet_d2.inference.detector import Detector
from capdet_d2.outputs.summary import summarise
from capdet_d2.readers import NoCaptions, ReadOptions, read_collection
from capdet_d2.report import REPORT, has_report, write_report
from capdet_d2.storage.run_folder import RunFolder


def add_inputs(
    cfg: CfgNode,
    images: str | Path,
    captions: str | Path | None,
    classes: Classes | None,
    boxes: str | Path | None,
    options: ReadOptions,
) -> None:
    """Make `cfg` train on these. Boxes are enough without captions."""
    shared: dict[str, Any] = {"images": path_argument("images", images)}
    shared |= {} if classes is None else {"classes": _classes_argument(classes)}
    given = {name: value for name, value in asdict(options).items() if value}
    captioned = {"name": "captioned", **shared, **given}
    captioned |= {} if captions is None else {"captions": path_argument("captions", captions)}
    entries = [captioned]
    if boxes is not None:
        boxed = {"name": "boxed", "boxes": path_argument("boxes", boxes), **shared}
        boxed |= {name: given[name] for name in ("split", "encoding") if name in given}
        entries = [captioned, boxed] if captions or _has_captions(Path(images), classes, options) else [boxed]
    cfg.CAPDET.DATASETS = [*cfg.CAPDET.DATASETS, *entries]
    cfg.DATASETS.TRAIN = tuple(entry["name"] for entry in entries)


def train_and_report(cfg: CfgNode, *, overwrite: bool = False, resume: bool = False) -> RunFolder:
    folder = train(cfg, overwrite=overwrite, resume=resume)
    if comm.is_main_process():
        print(summarise(folder), flush=True)
        if not has_report(folder):
            write_report(folder, detector=Detector.load(folder.path, ["MODEL.DEVICE", cfg.MODEL.DEVICE]))
        print(f"See which classes to trust in {folder.path / REPORT}.")
    return folder


def path_argument(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise CapdetError(f"{name} must be a path, not a {type(value).__name__}.")
    return str(Path(value).absolute())


def _classes_argument(classes: Classes) -> str | dict[str, list[str]]:
    if isinstance(classes, str | os.PathLike):
        return path_argument("classes", classes)
    named: dict[str, list[str]] = {name: [] for name in classes} if isinstance(classes, Iterable) else {}
    if isinstance(classes, Mapping):
        named = {name: [own] if isinstance(own, str) else list(own or ()) for name, own in classes.items()}
    words = [word for name, synonyms in named.items() for word in (name, *synonyms)]
    if not words or not all(isinstance(word, str) and word.strip() for word in words):
        raise CapdetError(f"classes must be a file, a list of names, or a dict of their synonyms, not {classes!r}.")
    return named


def _has_captions(images: Path, classes: Classes | None, options: ReadOptions) -> bool:
    synonyms = {} if classes is None else class_synonyms(_classes_argument(classes), options.encoding)
    try:
        read_collection(images, None, options, [word for name, own in synonyms.items() for word in (name, *own)])
    except NoCaptions:
        return False
    return True
