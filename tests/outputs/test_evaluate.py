import copy
import json
import shutil

import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from capdet_d2 import CapdetError
from capdet_d2.evaluation.class_map import pair_classes, read_class_map


def test_scores_are_pycocotools_own_with_other_ids_names_and_orientations(
    capdet, run, val_scenes, truth, save_turned, tmp_path, capsys
):
    dataset = copy.deepcopy(truth) | {"info": {}}
    for image in dataset["images"]:
        upright = Image.open(val_scenes / "images" / image["file_name"])
        save_turned(upright, image["id"] % 8 + 1, tmp_path / "photos" / image["file_name"])
    for entry, key in [
        *((c, "id") for c in dataset["categories"]),
        *((a, "category_id") for a in dataset["annotations"]),
    ]:
        entry[key] = 100 - 7 * entry[key]
    mapped, unmatched = dataset["categories"][:2]
    ours = mapped["name"], unmatched["name"]
    mapped["name"], unmatched["name"] = "item 17", "item 18"
    (tmp_path / "boxes.json").write_text(json.dumps(dataset))
    (tmp_path / "map.txt").write_text(f"{ours[0]}: item 17\n")

    inputs = ["--images", tmp_path / "photos", "--instances", tmp_path / "boxes.json"]
    capdet(
        "evaluate", run, *inputs, "--class-map", tmp_path / "map.txt", "--results", tmp_path / "found.json", "--json"
    )
    scores = json.loads(capsys.readouterr().out)
    assert (scores["only_in_detector"], scores["only_in_dataset"]) == ([ours[1]], ["item 18"])
    assert scores["ap50_by_class"]["item 17"] > 30
    assert scores["ap50_by_class"]["item 18"] == 0
    assert scores["ap50_matched"] > 50

    coco = COCO(tmp_path / "boxes.json")
    judge = COCOeval(coco, coco.loadRes(str(tmp_path / "found.json")), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert [scores["ap"], scores["ap50"]] == pytest.approx(100 * judge.stats[:2], abs=0.01)
    assert f'id="ap50">{scores["ap50"]:.1f}<' in (run / "report.html").read_text()


def test_a_run_without_its_pseudo_boxes_is_still_scored(capdet, odd_run, val_scenes, tmp_path, capsys):
    run = shutil.copytree(odd_run[0] / "run", tmp_path / "run", ignore=shutil.ignore_patterns("pseudo_boxes.json"))
    capdet("evaluate", run, "--images", val_scenes / "images", "--instances", val_scenes / "instances.json")
    out, err = capsys.readouterr()
    assert "Unmatched, only in the detector: zeppelin" in out
    assert "pseudo_boxes.json" in err


def test_a_dataset_of_other_classes_is_refused(refusal, small_run, val_scenes, truth, tmp_path):
    categories = [{"id": entry["id"], "name": f"item {entry['id']}"} for entry in truth["categories"]]
    (tmp_path / "boxes.json").write_text(json.dumps(truth | {"categories": categories}))
    inputs = ["--images", val_scenes / "images", "--instances", tmp_path / "boxes.json"]
    assert "--class-map" in refusal("evaluate", small_run, *inputs)
    assert "exists" in refusal("evaluate", small_run, *inputs, "--results", tmp_path / "boxes.json")


@pytest.mark.parametrize("text", ["# ours first\njet: Airliner\n", "airliner,jet\r\n", '{"jet": "airliner"}'])
def test_a_class_map_pairs_names_and_like_names_pair_themselves(text, tmp_path):
    (tmp_path / "map").write_text(text)
    ours = {"jet": [], "Flower Pot": [], "mug": ["beaker"], "lamp": []}
    pairs = pair_classes(ours, ["beaker", "flowerpot", "airliner", "fish"], read_class_map(tmp_path / "map"))
    assert pairs == {"jet": "airliner", "Flower Pot": "flowerpot", "mug": "beaker"}


def test_a_mistyped_class_map_names_the_nearest():
    with pytest.raises(CapdetError, match=r"no class of the dataset.*airliner"):
        pair_classes({"jet": []}, ["airliner", "fish"], [("jet", "airlinr")])
