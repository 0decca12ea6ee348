#!/usr/bin/env python3
"""Measure how time and memory grow with photos, classes and captions. Run it on an idle Linux machine."""

import argparse
import csv
import random
import tempfile
from itertools import islice, product
from pathlib import Path
from typing import Any

from PIL import Image

from capdet_d2 import Detector
from capdet_d2.cli import faults_explained
from capdet_d2.readers import Photo, load_photo
from capdet_d2.storage.files import write_json, write_text

from bench.timing import capdet, seconds_of
from harness.datasets import Dataset
from harness.layout import show

TINY = [
    *("CAPDET.ENCODER.PATCHES", 48, "CAPDET.ENCODER.MIDDLE_LAYERS", [1], "CAPDET.ENCODER.INSTANCE_HEADS", [[2, 0]]),
    *("CAPDET.NECK.CHANNELS", 16, "MODEL.ROI_BOX_HEAD.FC_DIM", 32, "CAPDET.TRAIN.EPOCHS", 0.2),
    *("CAPDET.TRAIN.MIN_STEPS", 1, "CAPDET.BOXES.PROPOSALS", "instances", "MODEL.MASK_ON", False),
]


def write_copies(folder: Path, photos: list[Photo], count: int) -> None:
    """Small random crops of the photos, with their captions."""
    (folder / "images").mkdir(parents=True)
    rng, rows = random.Random(0), []
    for number, photo in enumerate(photos):
        small = load_photo(photo.path, at_least=128).resize((128, 96), Image.Resampling.BILINEAR)
        for copy in range(number, count, len(photos)):
            left, top, right, bottom = (rng.randrange(12) for _ in range(4))
            small.crop((left, top, 128 - right, 96 - bottom)).save(folder / f"images/{copy}.jpg")
            rows.append({"file_name": f"{copy}.jpg", "captions": photo.captions})
    write_json(folder / "captions.json", rows)


def by_photos(dataset: Dataset, photos: list[Photo], work: Path) -> dict[int, Any]:
    """With a tiny random encoder and no segmenter, so that our own code is what grows."""
    from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=56)
    Dinov2Model(config).save_pretrained(work / "encoder")
    BitImageProcessorPil().save_pretrained(work / "encoder")
    figures = {}
    for count in (2_000, 20_000):
        folder = work / str(count)
        write_copies(folder, photos, count)
        inputs = ["--images", folder / "images", "--captions", folder / "captions.json"]
        options = ["--classes", dataset.classes_file, "--output", folder / "run"]
        cost = capdet(
            "train", *inputs, *options, "CAPDET.ENCODER.NAME", work / "encoder", *TINY, cache=folder / "cache"
        )
        figures[count] = {"seconds_a_photo": cost.seconds / count, "peak_gb": cost.peak_gb}
    return figures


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


PARTS = {"photos": by_photos, "classes": by_classes, "captions": by_captions}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", type=Path, required=True, help="a folder laid out as docs/results.md says")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    with faults_explained(), tempfile.TemporaryDirectory() as scratch:
        dataset = Dataset(args.dataset)
        for part in args.parts:
            show({part: PARTS[part](dataset, dataset.photos(), Path(scratch))})
