import json

import numpy as np
import pytest

from capdet_d2 import cli
from capdet_d2.text import tokenize


@pytest.fixture(scope="session")
def word_vectors(val_scenes, tmp_path_factory):
    words = sorted(set(tokenize((val_scenes / "captions.json").read_text())))
    rows = np.random.default_rng(0).normal(size=(len(words), 8)).round(3)
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    path.write_text("".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, rows, strict=True)))
    return path


@pytest.fixture(scope="session")
def fit(val_scenes, tiny_settings, word_vectors):
    """Runs `capdet prior fit` on the validation scenes. Later flags replace earlier ones."""

    def run(output, *flags, settings=tiny_settings):
        inputs = ["--images", val_scenes / "images", "--captions", val_scenes / "captions.json"]
        inputs += ["--classes", val_scenes / "classes.txt", "--output", output, *flags]
        cli.main(["prior", "fit", *map(str, inputs), *settings, "CAPDET.TRIPLET.WORD_VECTORS", str(word_vectors)])
        return output

    return run


@pytest.fixture(scope="session")
def prior_file(fit, tmp_path_factory):
    """With the real encoder: a prior believes captions only as far as similar photos bear them out."""
    return fit(tmp_path_factory.mktemp("prior") / "scenes.prior", settings=["CAPDET.ENCODER.PATCHES", "108"])


@pytest.fixture(scope="session")
def instances(val_scenes):
    return json.loads((val_scenes / "instances.json").read_text())
