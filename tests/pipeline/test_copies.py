"""No photo is on both sides of a split."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from capdet_d2 import cli
from capdet_d2.evaluation.seen_photos import trained_on
from capdet_d2.pipeline.copies import Copies
from capdet_d2.pipeline.held_out import hold_out
from capdet_d2.pipeline.photos import gather_photos
from capdet_d2.pipeline.prepare import open_store
from capdet_d2.readers import Photo
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.stages import Timings


def test_resaved_copies_are_found_through_the_store(tiny_config, val_scenes, tmp_path):
    folder = shutil.copytree(val_scenes / "images", tmp_path / "photos")
    original = Image.open(min(folder.iterdir()))
    original.save(folder / "x-again.jpg", quality=40)
    original.resize((original.width // 2, original.height // 2)).save(folder / "y-small.png")
    for path in list(folder.iterdir()):
        path.with_suffix(".txt").write_text("a thing")
    cfg = tiny_config()
    cfg.CAPDET.DATASETS = [{"name": "scenes", "images": str(folder)}]
    copies = Copies.in_store(open_store(cfg, gather_photos(cfg), Timings())[0])
    assert sorted(copies.of(0)) == [24, 25]
    assert not any(map(copies.of, range(1, 24)))


def test_a_photo_past_the_stores_capacity_has_no_copies(val_scenes):
    paths = [min((val_scenes / "images").iterdir())] * 3
    assert list(map(Copies(paths, np.ones((2, 4), np.float32)).of, range(3))) == [[1], [0], []]


@pytest.mark.parametrize("seed", range(20))
def test_copies_stay_on_one_side(seed):
    rng = np.random.default_rng(seed)
    digests, originals = [f"{n:03}" for n in rng.permutation(120)], rng.integers(0, 80, 120)
    present, eligible = (rng.random((80, 3)) < [0.1, 0.3, 0.8])[originals], rng.random(120) < 0.9
    held = hold_out(digests, present, eligible, 0.2, 99, lambda n: np.flatnonzero(originals == originals[n]).tolist())
    assert held.sum() >= 10
    assert set(originals[held]).isdisjoint(originals[~held])
    assert eligible[held].all()
    assert (present[~held].sum(0) >= np.minimum(present.sum(0), 10)).all()


@pytest.mark.parametrize("with_digests", [True, False])
def test_evaluation_knows_trained_photos_by_content(tmp_path, with_digests):
    paths = {name: tmp_path / f"{name}.png" for name in ("trained", "held", "new")}
    for shade, path in enumerate(paths.values()):
        Image.new("L", (8, 6), shade).save(path)
    images = [
        {"path": str(paths[name]), "width": 8, "height": 6, "held_out": name == "held"}
        | ({"digest": file_digest(paths[name])} if with_digests else {})
        for name in ("trained", "held")
    ]
    (tmp_path / "boxes.json").write_text(json.dumps({"images": images}))
    renamed = shutil.copy(paths["trained"], tmp_path / "renamed.png")
    photos = [Photo(path.name, path, 8, 6, ()) for path in (*paths.values(), renamed)]
    assert trained_on(tmp_path / "boxes.json", photos) == {paths["trained"], renamed}


def test_boxes_alone_train_and_evaluate_leaves_their_photos_out(tiny_settings, val_scenes, tmp_path, capsys):
    truth = json.loads((val_scenes / "instances.json").read_text())
    truth["images"] = [image | {"split": "train" if n < 20 else "val"} for n, image in enumerate(truth["images"])]
    (tmp_path / "boxes.json").write_text(json.dumps(truth))
    images, boxes, run = ["--images", str(val_scenes / "images")], str(tmp_path / "boxes.json"), str(tmp_path / "run")
    cli.main(["train", *images, "--boxes", boxes, "--output", run, *tiny_settings, "CAPDET.LABELS.HELD_OUT", "0.0"])
    assert "leaving out val (4 photos)" in capsys.readouterr().err

    def scores(*flags):
        cli.main(["evaluate", run, *images, "--instances", boxes, "--json", *flags])
        return json.loads(capsys.readouterr().out)

    assert scores()["photos"] == 4
    everything = scores("--split", "all")
    assert (everything["photos"], len(everything["skipped"])) == (4, 20)
    assert scores("--split", "train", "--include-trained")["photos"] == 20
    with pytest.raises(SystemExit, match="trained on all of these photos"):
        scores("--split", "train")
