import json
import shutil

import numpy as np
import pytest

from capdet_d2 import cli
from capdet_d2.evaluation.metrics import score_detections
from capdet_d2.priors.prior import FORMAT, UNMATCHED, Prior, match_classes
from capdet_d2.priors.settings import METHODS
from capdet_d2.storage.records import read_record, to_tensor, write_record

DETECTION = {"file_name": "00001.jpg", "label": "sailboat", "score": 0.5, "bbox": [1, 2, 3, 4]}


@pytest.fixture
def results(instances):
    """COCO results of a detector that finds every box, and gives it every class."""
    return [
        {"image_id": box["image_id"], "category_id": category["id"], "bbox": box["bbox"], "score": 0.5}
        for box in instances["annotations"]
        for category in instances["categories"]
    ]


@pytest.fixture
def predictions(instances, results):
    files = {image["id"]: image["file_name"] for image in instances["images"]}
    names = {category["id"]: category["name"] for category in instances["categories"]}
    return [
        {"file_name": files[own["image_id"]], "label": names[own["category_id"]], "bbox": own["bbox"], "score": 0.5}
        for own in results
    ]


@pytest.fixture
def apply(prior_file, val_scenes, tmp_path):
    def run(entries, *flags, prior=prior_file, captions=True):
        (tmp_path / "in.json").write_text(entries if isinstance(entries, str) else json.dumps(entries))
        inputs = [prior, "--images", val_scenes / "images", "--predictions", tmp_path / "in.json"]
        inputs += ["--captions", val_scenes / "captions.json"] if captions else []
        cli.main(["prior", "apply", *map(str, [*inputs, "--output", tmp_path / "out.json", *flags])])
        return json.loads((tmp_path / "out.json").read_text())

    return run


def scores(entries):
    return [entry["score"] for entry in entries]


def test_both_formats_are_rescored_alike_and_only_scores_change(apply, results, predictions, val_scenes):
    ours, coco = apply(predictions), apply(results, "--instances", val_scenes / "instances.json")
    assert scores(ours) == scores(coco)
    assert [entry | {"score": 0.5} for entry in ours] == predictions
    assert [entry | {"score": 0.5} for entry in coco] == results
    assert 0 < min(scores(ours)) < max(scores(ours)) <= 0.5


@pytest.mark.parametrize("rule", ["soft", "mentioned"])
def test_captions_weed_out_false_detections(apply, results, instances, val_scenes, rule):
    after = apply(results, "--instances", val_scenes / "instances.json", "--rule", rule)
    assert score_detections(instances, after).ap50 > score_detections(instances, results).ap50 + 15


def test_the_filter_says_how_many_it_removed_and_leaves_the_rest_alone(apply, predictions, capsys):
    kept = apply(predictions, "--rule", "filter", "--neighbours", 3)
    assert 0 < len(kept) < len(predictions)
    assert all(entry in predictions for entry in kept)
    assert f"removed {len(predictions) - len(kept)}." in capsys.readouterr().out


def test_captions_are_optional_and_found_beside_the_photos(apply, predictions, val_scenes, tmp_path, capsys):
    without = apply(predictions, captions=False)
    assert "similar photos' captions alone" in capsys.readouterr().err
    images = shutil.copytree(val_scenes / "images", tmp_path / "images")
    (images / "00001.txt").write_text("A sailboat.")
    found = apply(predictions, "--images", images, captions=False)
    assert "No caption for" in capsys.readouterr().err
    assert {new["file_name"] for new, old in zip(found, without, strict=True) if new != old} == {"00001.jpg"}
    assert apply(predictions, "--images", images, "--no-captions", captions=False) == without


def test_other_spellings_match_and_unknown_classes_are_named_and_kept(apply, capsys):
    same, respelled, unknown = apply([DETECTION | {"label": name} for name in ("sailboat", "Sail_Boats", "zeppelin")])
    assert respelled["score"] == same["score"] < unknown["score"] == 0.5
    assert "stay as they are: zeppelin" in capsys.readouterr().err
    classes = {"couch": (), "airplane": (), "dog": ("c17",)}
    assert match_classes(["aeroplane", "sofa", "Sofas", "c17", "cat"], classes).tolist() == [1, 0, 0, 2, UNMATCHED]


def test_no_detections_are_no_fault(apply):
    assert apply([]) == []


@pytest.mark.parametrize("method", METHODS[1:])
def test_each_cca_gives_its_own_prior_and_boxes_give_statistics(
    fit, apply, predictions, val_scenes, tmp_path, capsys, method
):
    prior = fit(tmp_path / "prior", "--method", method, "--boxes", val_scenes / "instances.json")
    head, *rows, _ = capsys.readouterr().out.splitlines()
    assert head.endswith("boxed if mentioned")
    assert [row.split()[-1] for row in rows] == ["1.00"] * 6
    assert scores(apply(predictions, prior=prior)) != scores(apply(predictions, prior=fit(tmp_path / "plain")))


def test_without_boxes_the_third_view_comes_from_pseudo_boxes(fit, val_scenes, tmp_path):
    pseudo = Prior.load(fit(tmp_path / "pseudo", "--method", "cca3-regions"))
    real = Prior.load(fit(tmp_path / "real", "--method", "cca3-regions", "--boxes", val_scenes / "instances.json"))
    assert np.isfinite(pseudo.estimator.space.projection).all()
    assert not np.allclose(pseudo.estimator.space.projection, real.estimator.space.projection)


@pytest.mark.parametrize(
    ("entries", "flags", "message"),
    [
        ("[{", [], "in.json"),
        ({"annotations": []}, [], "not a list of detections"),
        ([DETECTION, {"file_name": "00001.jpg", "score": 1}], [], "detection 2 has no label"),
        ([DETECTION | {"label": None}], [], "detection 1: the label must be"),
        ([DETECTION | {"score": "high"}], [], "finite number, not 'high'"),
        ([DETECTION | {"score": float("nan")}], [], "finite number"),
        ([DETECTION | {"score": 93}], [], "between 0 and 1, and one is 93"),
        ([DETECTION, DETECTION | {"file_name": "lost.jpg"}], [], "lacks 1 photo .*lost.jpg"),
        ([DETECTION | {"label": "zeppelin"}], [], "None of the detector's classes .zeppelin"),
        ([{"image_id": 1, "category_id": 1, "score": 1}], [], "Add --instances"),
        ([DETECTION], ["--neighbours", 0], "at least 1"),
        ([DETECTION], ["--strength", -1], "0 or more"),
        ([DETECTION], ["--no-captions"], "cannot go with"),
        ([DETECTION], ["--captions", "missing.json"], "missing.json"),
    ],
)
def test_bad_predictions_and_flags_get_one_message_and_no_output(apply, tmp_path, entries, flags, message):
    with pytest.raises(SystemExit, match=message):
        apply(entries, *flags)
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize("key", ["image_id", "category_id"])
def test_unknown_ids_are_named(apply, results, val_scenes, key):
    with pytest.raises(SystemExit, match=f"1 {key} of the predictions: 777"):
        apply([*results, results[0] | {key: 777}], "--instances", val_scenes / "instances.json")


def test_photos_that_cannot_be_judged_are_named(apply, val_scenes, tmp_path):
    with pytest.raises(SystemExit, match=r"needs each photo's caption.*00001\.jpg"):
        apply([DETECTION], "--rule", "mentioned", captions=False)
    (tmp_path / "00001.jpg").write_bytes((val_scenes / "images/00001.jpg").read_bytes()[:2000])
    with pytest.raises(SystemExit, match=r"damaged.*00001\.jpg"):
        apply([DETECTION], "--images", tmp_path, "--no-captions", captions=False)


def test_an_input_is_never_replaced(apply, tmp_path):
    with pytest.raises(SystemExit, match="is an input"):
        apply([DETECTION], "--output", tmp_path / "in.json")
    with pytest.raises(SystemExit, match="is a folder"):
        apply([DETECTION], "--output", tmp_path)


def test_a_missing_damaged_or_newer_prior_is_refused(apply, prior_file, tmp_path):
    (tmp_path / "cut").write_bytes(prior_file.read_bytes()[:-9])
    write_record(tmp_path / "newer", read_record(prior_file) | {"prior": to_tensor({"format": FORMAT + 1})})
    for name, message in {"missing": "no prior at", "cut": "damaged", "newer": "Upgrade"}.items():
        with pytest.raises(SystemExit, match=message):
            apply([DETECTION], prior=tmp_path / name)


def test_fitting_names_classes_that_no_caption_or_box_has(fit, val_scenes, tmp_path, capsys):
    classes = tmp_path / "classes.txt"
    classes.write_text("zeppelin\n")
    with pytest.raises(SystemExit, match=r"No caption mentions any.*zeppelin"):
        fit(tmp_path / "prior", "--classes", classes)
    classes = tmp_path / "more.txt"
    classes.write_text("zeppelin\nsailboat\n")
    fit(tmp_path / "prior", "--classes", classes, "--boxes", val_scenes / "instances.json")
    err = capsys.readouterr().err
    assert "leaves them alone: zeppelin" in err
    assert "Leaving out the boxes of" in err
