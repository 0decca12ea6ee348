import json

import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from capdet_d2 import Detector


def test_vocabulary_ranks_the_words_and_lists_new_ones(capdet, val_scenes, truth, tiny_settings, tmp_path, capsys):
    listed, *unlisted = (category["name"] for category in truth["categories"])
    (tmp_path / "classes.txt").write_text(listed)
    inputs = ["--images", val_scenes / "images", "--captions", val_scenes / "captions.json"]
    capdet("vocabulary", *inputs, "--classes", tmp_path / "classes.txt", "--json", *tiny_settings)
    ranking = json.loads(capsys.readouterr().out)
    importance = [word["importance"] for word in ranking["words"]]
    assert importance == sorted(importance, reverse=True)
    assert len(set(unlisted) & set(ranking["new"])) >= 3
    assert listed not in ranking["new"]
    assert all(word["photos"] >= ranking["floor"] for word in ranking["words"])
    capdet("vocabulary", *inputs, "--top", 2, *tiny_settings)
    first_thing = next(word["name"] for word in ranking["words"] if word["boxable"])
    assert capsys.readouterr().out.splitlines()[1].endswith(first_thing)


@pytest.fixture(scope="module")
def run_without(capdet, small_run, train_scenes, lone_object, tmp_path_factory):
    """A run whose classes lack the lone object. It shares the small run's stored features."""
    folder = tmp_path_factory.mktemp("without")
    names = (train_scenes / "classes.txt").read_text().splitlines()
    (folder / "classes.txt").write_text("\n".join(name for name in names if name != lone_object[1]))
    inputs = ["--images", train_scenes / "images", "--captions", train_scenes / "captions.json"]
    settings = ["CAPDET.ENCODER.PATCHES", Detector.load(small_run).cfg.CAPDET.ENCODER.PATCHES]
    settings += ["CAPDET.MAPS.STEPS", 60, "SOLVER.MAX_ITER", 2]
    settings += ["CAPDET.BOXES.PROPOSALS", "instances", "CAPDET.VIEWS.PER_PHOTO", 0]  # Only its maps matter.
    capdet("train", *inputs, "--classes", folder / "classes.txt", "--output", folder / "run", *settings)
    return folder / "run"


def test_a_caption_word_that_is_no_class_is_found_and_mapped(capdet, run_without, lone_object, tmp_path):
    path, name, box = lone_object
    detector = Detector.load(run_without)
    assert name not in detector.classes
    words = [detector.classes[0], f"{name.title()}s"]
    (found,) = detector.predict(path, words)
    assert box_iou(found.pred_boxes.tensor[found.pred_classes == 1][:1], torch.tensor([box])) > 0.5

    (finding,) = detector.examine(path, maps=words)
    assert finding.presence[1] > finding.presence[0]
    heat = detector.view(path, [name]).maps[0]
    row, column = (index.item() + 0.5 for index in torch.unravel_index(heat.argmax(), heat.shape))
    assert box[0] < 400 * column / heat.shape[1] < box[2]
    assert box[1] < 300 * row / heat.shape[0] < box[3]

    (tmp_path / "words.txt").write_text("\n".join(words))
    flags = ["--classes", tmp_path / "words.txt", "--maps", ",".join(words), "--tiles", 2]
    capdet("predict", run_without, path, "--output", tmp_path / "out", *flags)
    assert words[1] in {entry["label"] for entry in json.loads((tmp_path / "out/predictions.json").read_text())}
    assert Image.open(tmp_path / "out/maps" / path.name).size == (966, 726)  # Two rows of a map and its boxes.


def test_an_unknown_word_gets_the_nearest(refusal, small_run, lone_object, tmp_path):
    (tmp_path / "words.txt").write_text("sailbaot")
    flags = ["--output", tmp_path / "out", "--classes", tmp_path / "words.txt"]
    message = refusal("predict", small_run, lone_object[0], *flags)
    assert "cannot find 'sailbaot'" in message
    assert "knows: sailboat" in message
    assert not (tmp_path / "out").exists()


def test_the_papers_maps_rank_words_by_equation_7(capdet, val_scenes, tiny_settings, capsys):
    inputs = ["--images", val_scenes / "images", "--captions", val_scenes / "captions.json"]
    rankings = []
    for maps in ("PrototypeMaps", "TripletMaps"):
        capdet("vocabulary", *inputs, "--json", *tiny_settings, "CAPDET.MAPS.NAME", maps)
        rankings.append([word["name"] for word in json.loads(capsys.readouterr().out)["words"]])
    assert rankings[0] != rankings[1]
    assert sorted(rankings[0]) == sorted(rankings[1])


def test_german_captions_give_their_nouns(capdet, val_scenes, tiny_settings, tmp_path, capsys):
    texts = ["Eine Katze im Garten", "Da ist eine Katze", "Die schwarze Katze schläft", "Ein Hund läuft im Schnee"]
    captions = json.loads((val_scenes / "captions.json").read_text())
    captions["annotations"] = [
        {"id": number, "image_id": image["id"], "caption": texts[number % len(texts)]}
        for number, image in enumerate(captions["images"])
    ]
    (tmp_path / "captions.json").write_text(json.dumps(captions))
    inputs = ["--images", val_scenes / "images", "--captions", tmp_path / "captions.json"]
    capdet("vocabulary", *inputs, "--json", *tiny_settings)
    assert json.loads(capsys.readouterr().out)["chosen"] == ["katze", "hund"]
