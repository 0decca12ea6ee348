import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from capdet_d2 import cli
from capdet_d2.review.edits import applied
from capdet_d2.review.photos import Photo, Proposal
from capdet_d2.review.session import Session
from capdet_d2.storage.corrections import NamedBox
from capdet_d2.storage.run_folder import RunFolder

from harness.datasets import Truth
from harness.reviewer import Reviewer, next_action


def box(x, name="cat"):
    return NamedBox(name, (float(x), 0.0, 20.0, 20.0))


def test_each_fault_costs_one_action_and_right_boxes_cost_none():
    proposals = [Proposal(own, 0.9) for own in (box(1), box(50), box(100, "dog"), box(200), box(250))]
    photo = Photo("", "", Path(), (400, 20), proposals=proposals)
    told, spent = photo.uncorrected(), Counter()
    while not told.complete:
        name, action = next_action(photo, told, [box(0), box(60), box(100), box(150), box(250)], fits=0.6)
        told = applied(action, photo, told)
        spent[name] += 1
    assert spent == {"move": 1, "rename": 1, "draw": 1, "reject": 1, "complete": 1}
    assert sorted(told.boxes) == [box(1), box(60), box(100), box(150), box(250)]


@pytest.mark.parametrize("seed", [None, 0])
def test_completed_photos_have_their_true_objects(small_run, train_scenes, tmp_path, seed):
    for name in ("run.json", "pseudo_boxes.json"):
        shutil.copy(small_run / name, tmp_path)
    instances = json.loads((train_scenes / "instances.json").read_text())
    session = Session(RunFolder(tmp_path), train_scenes / "images")
    reviewer = Reviewer(session, Truth(train_scenes / "images", instances), 0.6, seed)
    reviewer.work_until(20)
    complete = [own for own in session.corrections().values() if own.complete]
    assert reviewer.actions.total() == 20
    assert reviewer.actions["complete"] == len(complete) > 3
    for own in complete:
        true = [box for box in instances["annotations"] if box["image_id"] == int(Path(own.file_name).stem)]
        names = [instances["categories"][box["category_id"] - 1]["name"] for box in true]
        assert Counter(box.name for box in own.boxes) == Counter(names)


def test_the_tool_updates_a_copy_plots_and_resumes(tool, lay_out, tiny_settings, tmp_path, capsys):
    data, run, output = lay_out(tmp_path / "scenes"), tmp_path / "run", tmp_path / "out"
    inputs = "--images", data / "train", "--captions", data / "captions_train.json", "--classes", data / "classes.txt"
    cli.main(["train", *map(str, inputs), "--output", str(run), *tiny_settings])
    model, printed = (run / "model.safetensors").read_bytes(), []
    for _ in range(2):
        capsys.readouterr()
        flags = "--actions", 0, 8, "--orders", "page", "--output", output, "--json"
        tool("simulate_review.py", "--dataset", data, "--run", run, *flags)
        printed.append(json.loads(capsys.readouterr().out))
    assert printed[0] == printed[1]
    before, after = printed[0]["scenes"]["page"]
    assert (before["actions"], before["boxes"], after["actions"], sum(after["by_kind"].values())) == (0, 0, 8, 8)
    (copy,) = output.glob("*/run")
    assert sum(entry.real_boxes for entry in RunFolder(copy).info().classes) == after["boxes"] > 0
    assert ((run / "model.safetensors").read_bytes(), (run / "corrections.json").exists()) == (model, False)
    assert Image.open(output / "review.png").width > 300
