#!/usr/bin/env python3
"""Rank an encoder's attention heads by how well they tell objects of one kind apart. It needs no box or caption.

Two look-alike patches in one connected region are probably of one object, and in separate regions of two.
A good head attends more within a region than across, between pairs that are equally far apart.
Put the best two in CAPDET.ENCODER.INSTANCE_HEADS.
"""

import argparse
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.cli import faults_explained
from capdet_d2.encoders.vision import VisionEncoder
from capdet_d2.errors import CapdetError
from capdet_d2.maps import affinity
from capdet_d2.readers import find_photos, load_photo

SEEDS, ALIKE_ABOVE, FEWEST_CELLS, PAIRS_A_DISTANCE = 8, 0.45, 8, 10


def matched_pairs(patches: Tensor, rng: np.random.Generator) -> np.ndarray:
    """[pairs, 3]: two cells of `patches` [rows, columns, D], and whether they share a region."""
    rows, columns = patches.shape[:2]
    unit = F.normalize(patches.flatten(0, 1).float() - patches.float().mean((0, 1)))
    places = np.indices((rows, columns)).reshape(2, -1).T
    on_border = ((places == 0) | (places == (rows - 1, columns - 1))).any(1)
    pairs = [np.zeros((0, 3), int)]
    for seed in rng.choice(rows * columns, SEEDS):
        alike = (unit @ unit[seed] > ALIKE_ABOVE).numpy()
        if alike[on_border].mean() > 0.1:  # Sky and ground are not objects.
            continue
        regions = cv2.connectedComponents(alike.reshape(rows, columns).astype(np.uint8))[1].ravel()
        cells = np.flatnonzero(alike & (np.bincount(regions)[regions] >= FEWEST_CELLS))
        first, second = (cells[side] for side in np.triu_indices(len(cells), 1))
        distances = np.linalg.norm(places[first] - places[second], axis=1).round()
        together = regions[first] == regions[second]
        for distance in np.unique(distances[~together]):
            kinds = [np.flatnonzero((distances == distance) & (together == kind)) for kind in (False, True)]
            count = min(*map(len, kinds), PAIRS_A_DISTANCE)
            chosen = np.concatenate([rng.choice(kind, count, replace=False) for kind in kinds])
            pairs.append(np.column_stack([first, second, together])[chosen])
    return np.concatenate(pairs)


def rank_heads(name: str, paths: list[Path]) -> list[tuple[float, int, int]]:
    config = VisionEncoder(name).model.config
    heads = list(product(range(1, config.num_hidden_layers + 1), range(config.num_attention_heads)))
    encoder, rng = VisionEncoder(name, instance_heads=heads), np.random.default_rng(0)
    scores, together = [], []
    for path in paths:
        parts = encoder.split(encoder(encoder.pixels(load_photo(path))[None])[0][0])
        first, second, same = matched_pairs(parts.patches, rng).T
        if len(same):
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
    parser.add_argument("images", type=Path, help="a folder of photos")
    parser.add_argument("--photos", type=int, default=100, help="how many to use (default: %(default)s)")
    args = parser.parse_args()
    with faults_explained():
        for area, layer, head in rank_heads(args.encoder, find_photos(args.images)[: args.photos])[:8]:
            print(f"[{layer}, {head}]  area under the ROC curve {area:.3f}")
