import json

import pytest

from capdet_d2 import CapdetError, Detector, cli
from capdet_d2.outputs.training_boxes import read_training_boxes
from capdet_d2.storage.run_folder import RunFolder

from harness.datasets import Dataset
from harness.study import Study
from harness.summary import over_datasets
from harness.variants import VARIANTS, left_out


@pytest.fixture(scope="module")
def data(lay_out, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    lay_out(folder / "first")
    lay_out(folder / "second", val=6)
    return folder


@pytest.fixture(scope="module")
def study(data, tiny_settings):
    settings = [*tiny_settings, "CAPDET.WORDS.MIN_PHOTOS", "1"]
    return Study(Dataset.at(data / "first"), data / "runs", overrides=settings)


@pytest.fixture
def measure(tool, study, capsys):
    def run(*arguments):
        tool("measure_accuracy.py", *arguments, "--json", "--output", study.output, "--set", *study.overrides)
        return {key: own for line in capsys.readouterr().out.splitlines() for key, own in json.loads(line).items()}

    return run


def test_plain_gives_the_figures_of_capdet_evaluate_and_their_mean(measure, data, study, capsys):
    figures = measure("--dataset", data / "first", data / "second")
    first, second, mean = (figures[f"{name} plain"] for name in ("first", "second", "mean"))
    truth = ["--images", data / "first/val", "--instances", data / "first/instances_val.json"]
    cli.main(["evaluate", *map(str, [study.output / first["run"], *truth]), "--include-trained", "--json"])
    expected = json.loads(capsys.readouterr().out)
    assert [first["ap50"], first["f1"]] == pytest.approx([expected["ap50"], expected["shown"]["f1"]], rel=1e-3)
    assert first["by_class"].keys() == expected["ap50_by_class"].keys()
    assert mean["ap50"] == pytest.approx((first["ap50"] + second["ap50"]) / 2, rel=2e-3)
    assert sum(own["classes"] for own in mean["by_verdict"].values()) == len([*first["by_class"], *second["by_class"]])
    assert first["pseudo_boxes"]["label_recall"] > 90


def test_foreign_photos_come_from_the_other_datasets(measure, data, study):
    figures = measure("--dataset", data / "first", "--foreign", *data.glob("[fs]*"), "--variants", "foreign-photos")
    found = Detector.load(study.train().path).predict(sorted((data / "second/val").iterdir()))
    expected = {"photos": 6, "percent_with_a_box": 100 * sum(len(own) > 0 for own in found) / 6}
    assert figures == {"first foreign-photos": pytest.approx(expected, rel=1e-3)}
    with pytest.raises(SystemExit, match="--foreign"):
        measure("--dataset", data / "first", "--variants", "foreign-photos")


@pytest.mark.parametrize(
    ("variant", "photos", "boxed"),
    [("human-boxes", 12, 12), ("few-boxes", 5, 5), ("few-boxes-and-captions", 12, 5), ("wild-captions", 12, 0)],
)
def test_a_variant_trains_on_the_real_boxes_that_it_names(study, variant, photos, boxed):
    trained = read_training_boxes(RunFolder(study.output / VARIANTS[variant](study)["run"]))
    with_real = [photo.file_name for photo in trained if any(box.score is None for box in photo.boxes)]
    with_objects = {box["image_id"] for box in study.dataset.truth("train").first(boxed).instances["annotations"]}
    assert len(trained) == photos
    assert {int(name.split(".")[0]) for name in with_real} == with_objects


def test_made_up_names_share_no_word_with_the_dataset(study, knowing_peers):
    figures = VARIANTS["made-up-names"](study)
    names = Detector.load(study.output / figures["run"]).classes
    assert len(names) == len(study.dataset.class_names) and not set(names) & set(study.dataset.class_names)
    assert figures["owl_vit_ap50"] == VARIANTS["owl-vit"](study)["ap50"] == pytest.approx(100)


def test_left_out_words_are_scored_without_being_classes(study):
    truth = study.dataset.truth()
    word = next(name for name in truth.class_ids if truth.showing(name).paths)
    assert list(left_out(study, [word])["ap50_by_word"]) == [word]
    (run,) = study.output.glob("*-left-out-*")
    assert word not in Detector.load(run).classes
    with pytest.raises(CapdetError, match="first lacks: bus"):
        VARIANTS["left-out"](study)


def test_the_drawn_captions_name_every_object(study):
    assert VARIANTS["mentions"](study)["named"] == {"others": {"precision": 100, "recall": 100}}


def test_the_mean_leaves_out_what_a_dataset_lacks_and_pools_the_verdicts():
    good, weak = ({"verdict": name} for name in ("Good", "Weak"))
    first = {"run": "a", "f1": 10, "precision": None, "boxes": {"right": 2, "person": 9}}
    second = {"run": "b", "f1": 30, "precision": 5, "boxes": {"right": 4}}
    first["by_class"] = {"cup": good | {"ap50": 80}, "fox": good | {"ap50": 70}}
    second["by_class"] = {"cup": good | {"ap50": 30}, "owl": weak | {"ap50": 5}}
    assert over_datasets([first, second]) == {
        "f1": 20,
        "boxes": {"right": 3},
        "by_verdict": {
            "Good": {"classes": 3, "ap50": 60, "lowest": 30, "highest": 80},
            "Weak": {"classes": 1, "ap50": 5, "lowest": 5, "highest": 5},
        },
    }
