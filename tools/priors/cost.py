"""What fitting and applying a prior costs, beside encoding a photo."""

import resource
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data import MetadataCatalog

from capdet_d2.config_files import load_config
from capdet_d2.data.datasets import class_synonyms
from capdet_d2.encoders.store import encoder_input
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.priors.calibration import MENTIONED
from capdet_d2.priors.estimator import Estimator, Evidence, apply_weights
from capdet_d2.priors.prior import Prior, Query
from capdet_d2.priors.text_features import DIMENSIONS

from harness.layout import table


def cost(photo: Path, rows: int = 100_000) -> str:
    """Fits on random rows as wide as the default encoder's and the text features, with sparse random mentions.

    Applying starts from the photo's file and caption, with its features in the store, and ends with 100 new scores.
    """

    def seconds(work: Callable[[], Any]) -> float:
        work()
        return float(np.median(timeit.repeat(work, timer=time.process_time, repeat=9, number=1)))

    cfg, rng = load_config(), np.random.default_rng(0)
    encoder, classes = build_encoder(cfg), class_synonyms(MetadataCatalog.get("coco_2017_val").thing_classes)
    encoding = seconds(lambda: encoder(encoder_input(encoder, photo)[0][None]))
    features, words = (rng.standard_normal((rows, width), np.float32) for width in (encoder.widths[0], DIMENSIONS))
    levels = MENTIONED * (rng.random((rows, len(classes)), np.float32) < 0.02).astype(np.uint8)
    photos = Evidence(features, np.arange(rows), levels, np.ones(rows, bool))
    lines: list[tuple[str, str, str]] = []
    for title, views in {"Single view": [], "3-view CCA": [words, levels.astype(np.float32)]}.items():
        start = time.process_time()
        prior = Prior(classes, cfg, Estimator.fit(photos, views))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        lines.append((f"Fit, {title}", f"{time.process_time() - start:.0f} s", f"process peak of {peak / 1e9:.2f} GB"))

    def apply_to(count: int) -> None:
        captions = (f"A {one} lies next to a small {other}." for one, other in rng.choice(list(classes), (count, 2)))
        for weights in prior.weights([Query(photo, [caption]) for caption in captions]):
            apply_weights(rng.random(100), np.resize(weights, 100))

    lines.append(("Encode a photo", f"{1000 * encoding:.0f} ms", ""))
    for title, count in {"alone": 1, "among 200": 200}.items():
        own = seconds(partial(apply_to, count)) / count
        lines.append((f"Apply to a photo, {title}", f"{1000 * own:.1f} ms", f"{own / encoding:.1%} of encoding"))
    return f"### Cost on {rows:,} synthetic rows\n\n{table(['Step', 'CPU time', ''], lines)}\n"
