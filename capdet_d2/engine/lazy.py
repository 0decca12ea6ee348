"""Pseudo boxes as plain dataset dicts, for LazyConfigs and for other people's training loops."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capdet_d2.config_files import load_config
from capdet_d2.data.datasets import Classes, register_caption_dataset
from capdet_d2.pipeline.prepare import prepare

DATASET = "capdet_pseudo_boxes"


def pseudo_box_dicts(
    images: str | Path,
    captions: str | Path | None,
    classes: Classes,
    config: str | Path = "default",
    overrides: Sequence[Any] = (),
) -> list[dict[str, Any]]:
    """Dicts for `PseudoGTMapper`, whose category ids index `classes`. `config` and `overrides` set the stages."""
    cfg = load_config(config, ["CAPDET.LABELS.HELD_OUT", 0, *overrides])
    register_caption_dataset(DATASET, images, captions, classes)
    cfg.DATASETS.TRAIN = (DATASET,)
    return prepare(cfg).training_dicts()
