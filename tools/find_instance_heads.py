#!/usr/bin/env python3
"""Rank an encoder's attention heads by how well they tell objects of one class apart. It needs no real box.

Two cells in one connected region of a class's map are probably of one object, and in separate regions of two.
A good head attends more within a region than across, between pairs that are equally far apart.
Put two of the best, from different layers, in CAPDET.ENCODER.INSTANCE_HEADS. If objects still merge, raise
CAPDET.ENCODER.INSTANCE_SHARPNESS or CAPDET.BOXES.CUT_BELOW.
"""

import argparse
from collections import Counter
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from capdet_d2 import CapdetError, Detector
from capdet_d2.cli import faults_explained
from capdet_d2.encoders.vision import VisionEncoder
from capdet_d2.maps import affinity
from capdet_d2.readers import read_json
from capdet_d2.storage.run_folder import RunFolder

FEWEST_CELLS, PAIRS_A_DISTANCE, LARGE_BOX = 8, 20, 0.04


def crowded_photos(run: RunFolder) -> list[tuple[Path, str]]:
    """Each training photo and class with several large pseudo boxes."""
    found = read_json(run.pseudo_boxes_file)
    images, names = {i["id"]: i for i in found["images"]}, {c["id"]: c["name"] for c in found["categories"]}
    counts = Counter(
        (Path(image["path"]), names[box["category_id"]])
        for box in found["annotations"]
        if box["area"] > LARGE_BOX * (image := images[box["image_id"]])["width"] * image["height"]
    )
    return [pair for pair, count in counts.items() if count > 1]


def matched_pairs(inside: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[pairs, 3]: two cells of the mask `inside` [rows, columns], and whether they share a region."""
    places = np.indices(inside.shape).reshape(2, -1).T
    pairs = [np.zeros((0, 3), int)]
    regions = cv2.connectedComponents(inside.astype(np.uint8), connectivity=4)[1].ravel()
    cells = np.flatnonzero(inside.ravel() & (np.bincount(regions)[regions] >= FEWEST_CELLS))
    first, second = (cells[side] for side in np.triu_indices(len(cells), 1))
    distances = np.linalg.norm(places[first] - places[second], axis=1).round()
    together = regions[first] == regions[second]
    for distance in np.unique(distances[~together]):
        kinds = [np.flatnonzero((distances == distance) & (together == kind)) for kind in (False, True)]
        count = min(*map(len, kinds), PAIRS_A_DISTANCE)
        chosen = np.concatenate([rng.choice(kind, count, replace=False) for kind in kinds])
        pairs.append(np.column_stack([first, second, together])[chosen])
    return np.concatenate(pairs)


def rank_heads(name: str, run: RunFolder, photos: int) -> list[tuple[float, int, int]]:
    config = VisionEncoder(name).model.config
    heads = list(product(range(1, config.num_hidden_layers + 1), range(config.num_attention_heads)))
    encoder, rng = VisionEncoder(name, instance_heads=heads), np.random.default_rng(0)
    scores = []
    together: list[np.ndarray] = []
    detector = Detector.load(run.path)
    encoder.patches = detector.cfg.CAPDET.ENCODER.PATCHES
    for path, word in crowded_photos(run):
        view = detector.view(path, [word])
        first, second, same = matched_pairs((view.maps[0] > 0.5).cpu().numpy(), rng).T
        if len(together) == photos:
            break
        if len(same):
            parts = encoder.split(encoder(encoder.pixels(view.photo, view.size)[None])[0][0])
            by_head = zip(parts.queries.flatten(0, 1).split(1, 1), parts.keys.flatten(0, 1).split(1, 1), strict=True)
            scores.append(torch.stack([affinity.binding(*head)[first, second] for head in by_head]).float())
            together.append(same)
    if not scores:
        raise CapdetError("No photo shows two separate objects of one kind. Give more photos.")
    areas = [float(roc_auc_score(np.concatenate(together), own)) for own in torch.cat(scores, dim=1).numpy()]
    return sorted(((area, *head) for area, head in zip(areas, heads, strict=True)), reverse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", help="a vision transformer on the hub")
    parser.add_argument("run", type=RunFolder, help="a training, with any encoder, whose photos and maps to use")
    parser.add_argument("--photos", type=int, default=50, help="how many to use (default: %(default)s)")
    args = parser.parse_args()
    with faults_explained():
        for area, layer, head in rank_heads(args.encoder, args.run, args.photos)[:8]:
            print(f"[{layer}, {head}]  area under the ROC curve {area:.3f}")
