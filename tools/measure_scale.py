#!/usr/bin/env python3
"""Measure how time and memory grow with photos, classes and captions. Run it on an idle Linux machine."""

import argparse
import csv
import os
import random
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

from PIL import Image

from capdet_d2 import Detector
from capdet_d2.cli import faults_explained
from capdet_d2.readers import Photo, load_photo
from capdet_d2.storage.files import write_json, write_text
from capdet_d2.storage.run_folder import RunFolder

from bench.timing import capdet, seconds_of
from harness.datasets import Dataset
from harness.layout import show

SIDES = 128, 96
# With tiny random models and a short schedule, our own work on each photo is what grows.
OVERRIDES = {
    "CAPDET.ENCODER.PATCHES": 48,
    "CAPDET.ENCODER.MIDDLE_LAYERS": [1],
    "CAPDET.ENCODER.INSTANCE_HEADS": [[2, 0]],
    "CAPDET.BOXES.SEGMENTER.SIDE": 64,
    "CAPDET.BOXES.SEGMENTER.PROMPTS": 8,
    "CAPDET.NECK.CHANNELS": 8,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "CAPDET.MAPS.STEPS": 50,
    "CAPDET.TRAIN.FIRST_PER_CLASS": 5,
    "SOLVER.MAX_ITER": 50,
}


def write_copies(folder: Path, photos: list[Photo], count: int) -> None:
    """Small random crops of the photos, each another, with their captions."""
    (folder / "images").mkdir(parents=True)
    rng, rows = random.Random(0), []
    for number, photo in enumerate(photos[:count]):
        whole = load_photo(photo.path, at_least=SIDES[0]).resize((200, 150), Image.Resampling.BILINEAR)
        copies = range(number, count, len(photos))
        corners = rng.sample(list(product(range(whole.width - SIDES[0]), range(whole.height - SIDES[1]))), len(copies))
        for copy, (left, top) in zip(copies, corners, strict=True):
            whole.crop((left, top, left + SIDES[0], top + SIDES[1])).save(folder / f"images/{copy}.jpg")
            rows.append({"file_name": f"{copy}.jpg", "captions": photo.captions})
    write_json(folder / "captions.json", rows)


def write_tiny_models(folder: Path) -> dict[str, Path]:
    """A random encoder and segmenter, by their settings."""
    import torch
    from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model, Sam2Config, Sam2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=56)
    Dinov2Model(config).save_pretrained(folder / "encoder")
    BitImageProcessorPil().save_pretrained(folder / "encoder")
    stages = {"model_type": "sam2_hiera_det_model", "hidden_size": 8, "embed_dim_per_stage": [8, 16, 32, 64]}
    stages |= {"blocks_per_stage": [1] * 4, "num_attention_heads_per_stage": [1] * 4, "global_attention_blocks": []}
    parts: dict[str, Any] = {
        "vision_config": {"backbone_config": stages, "backbone_channel_list": [64, 32, 16, 8], "fpn_hidden_size": 32},
        "prompt_encoder_config": {"hidden_size": 32},
        "mask_decoder_config": {"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 8},
    }
    Sam2Model(Sam2Config(**parts)).save_pretrained(folder / "segmenter")
    return {"CAPDET.ENCODER.NAME": folder / "encoder", "CAPDET.BOXES.SEGMENTER.NAME": folder / "segmenter"}


def by_photos(dataset: Dataset, photos: list[Photo], work: Path, counts: Sequence[int]) -> dict[str, Any]:
    """`capdet train` as a whole process, from an empty cache to its report."""
    show({"default config, with a tiny random encoder and segmenter, and": OVERRIDES})
    settings, rows = list(chain(*(write_tiny_models(work) | OVERRIDES).items())), []
    for count in counts:
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            write_copies(folder := Path(scratch), photos, count)
            inputs = ["--images", folder / "images", "--captions", folder / "captions.json"]
            options = ["--classes", dataset.classes_file, "--output", folder / "run"]
            before = _childrens_cpu_seconds()
            cost = capdet("train", *inputs, *options, *settings, cache=folder / "cache")
            cpu_seconds = _childrens_cpu_seconds() - before
            rows.append(cost._asdict() | {"cpu_seconds": cpu_seconds, "cpu_ms_a_photo": 1000 * cpu_seconds / count})
            show({f"{count:,} photos": rows[-1] | {"stage_seconds": RunFolder(folder / "run").info().seconds}})
    return {f"{key}, last over first": rows[-1][key] / rows[0][key] for key in ("peak_gb", "cpu_ms_a_photo")}


def _childrens_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def by_classes(dataset: Dataset, photos: list[Photo], work: Path) -> dict[int, Any]:
    """With the default config, on 250 photos that each have four invented tags."""
    figures = {}
    for count in (80, 1_000):
        folder = work / f"{count}-classes"
        names = ["z" + "".join(letters) for letters in islice(product("aeiou", "bdfgkl", "aeiou", "mnprtvx"), count)]
        rows = [
            {"file_name": photo.file_name, "tags": [names[(4 * number + place) % count] for place in range(4)]}
            for number, photo in enumerate(photos[:250])
        ]
        write_json(folder / "tags.json", rows)
        write_text(folder / "classes.txt", "\n".join(names))
        inputs = ["--images", dataset.images(), "--captions", folder / "tags.json", "--tags"]
        options = ["--classes", folder / "classes.txt", "--output", folder / "run"]
        cost = capdet("train", *inputs, *options, cache=folder / "cache")
        figures[count] = cost._asdict() | {"prediction_seconds_a_photo": _prediction_seconds(folder / "run", photos)}
    return figures


def _prediction_seconds(run: Path, photos: list[Photo]) -> float:
    detector, paths = Detector.load(run), [photo.path for photo in photos[-30:]]
    detector.predict(paths[0])
    return seconds_of(lambda: detector.predict(paths)) / len(paths)


def by_captions(dataset: Dataset, photos: list[Photo], work: Path) -> dict[str, float]:
    with (work / "million.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption"])
        for number in range(1_000_000):
            photo = photos[number % len(photos)]
            table.writerow([photo.file_name, f"{photo.captions[0]} {number}"])
    return capdet("check", "--images", dataset.images(), "--captions", work / "million.csv")._asdict()


if __name__ == "__main__":
    parser, parts = argparse.ArgumentParser(description=__doc__), ["photos", "classes", "captions"]
    parser.add_argument("--dataset", type=Path, required=True, help="a folder laid out as docs/results.md says")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--photos", nargs="+", type=int, default=[20_000, 200_000], help="the sizes to train on")
    args = parser.parse_args()
    measures: dict[str, Callable[..., Any]] = {"classes": by_classes, "captions": by_captions}
    measures["photos"] = partial(by_photos, counts=args.photos)
    with faults_explained(), tempfile.TemporaryDirectory() as scratch:
        dataset = Dataset(args.dataset)
        for part in args.parts:
            show({part: measures[part](dataset, dataset.photos(), Path(scratch))})
