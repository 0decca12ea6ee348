import json
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image

from capdet_d2 import CapdetError, Detector, Trainer, cli
from capdet_d2.config_files import load_config
from capdet_d2.engine.class_list import write_class_list
from capdet_d2.readers import read_classes
from capdet_d2.storage.records import read_stored
from capdet_d2.storage.run_folder import RunFolder


@pytest.fixture
def data(val_scenes, tmp_path):
    return shutil.copytree(val_scenes, tmp_path / "data")


@pytest.fixture
def train(data, tiny_settings, tmp_path):
    def run(*extra, flags=(), **paths):
        paths = {"images": data / "images", "captions": data / "captions.json", "classes": data / "classes.txt"} | paths
        named = [part for name, path in paths.items() if path for part in (f"--{name}", str(path))]
        cli.main(["train", *named, "--output", str(tmp_path / "run"), *flags, *tiny_settings, *extra])
        return RunFolder(tmp_path / "run")

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_summary_counts_skipped_photos_and_an_unmentioned_class_is_named(train, data, capsys):
    (data / "images/00001.jpg").write_bytes(b"not a photo")
    # Its header and last bytes are whole, so only decoding can tell.
    Image.effect_noise((400, 300), 50).save(data / "images/00002.jpg", "PNG")
    whole = (data / "images/00002.jpg").read_bytes()
    (data / "images/00002.jpg").write_bytes(whole[:2000] + whole[-12:])
    with (data / "classes.txt").open("a") as file:
        file.write("zeppelin\n")
    run = train()
    out, err = capsys.readouterr()
    assert "will not be found: zeppelin" in err
    assert "Used 22 photos" in out
    assert "skipped 2" in out
    assert all(name in out for name in ("00001.jpg", "00002.jpg", "sailboat", str(run.path)))
    found = Detector.load(run.path).predict(data / "images/00003.jpg", threshold=0)[0]
    assert len(found)
    assert 6 not in found.pred_classes


def test_a_rerun_changes_nothing_and_another_run_is_not_overwritten_unasked(train, data, capsys):
    run = train()
    (run.path / "notes.txt").write_text("mine")
    before = contents(run.path)
    train()
    assert "nothing was computed" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="--overwrite"):
        train("SEED", "1")
    assert contents(run.path) == before
    (data / "other.txt").write_text("zeppelin\n")
    with pytest.raises(SystemExit, match="No caption mentions"):
        train(flags=["--overwrite"], classes=data / "other.txt")
    assert run.model_file.read_bytes() == before[run.model_file]
    train("SEED", "1", flags=["--overwrite"])
    assert run.model_file.read_bytes() != before[run.model_file]
    assert (run.path / "notes.txt").read_text() == "mine"


def test_a_folder_with_someone_else_s_checkpoint_is_refused(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/model_final.pth").write_text("theirs")
    with pytest.raises(SystemExit, match=r"model_final\.pth is in the way"):
        train()


@pytest.mark.parametrize("gone", ["model.safetensors", "model*"])
def test_a_run_that_lost_its_weights_gets_them_again(train, gone):
    run = train()
    before = run.model_file.read_bytes()
    for path in run.path.glob(gone):
        path.unlink()
    assert Detector.load(train().path).classes
    if gone == "model.safetensors":  # The last checkpoint has them.
        assert run.model_file.read_bytes() == before


def test_the_class_list_can_be_edited_and_passed_back(train, data):
    (data / "classes.txt").write_text("sailboat: boat, yacht\nhouse\n")
    listed = train().classes_file
    assert listed.read_text() == "sailboat: boat, yacht\nhouse\n"
    listed.write_text("# Only one.\nsailboat\n")
    run = train(flags=["--overwrite"], classes=listed)
    assert [entry.name for entry in run.info().classes] == ["sailboat"]
    assert listed.read_text() == "# Only one.\nsailboat\n"


def test_any_tag_gives_a_class_list_that_can_be_read(tmp_path):
    run = RunFolder(tmp_path)
    write_class_list(run, {"#dog": (), "Smith, John": ("J; S",), "16:9": (), "7": ("seven",)})
    found = {entry.name: entry.synonyms for entry in read_classes(run.classes_file)}
    assert found == {"dog": (), "Smith John": ("J S",), "16 9": (), "7": ()}


def test_a_model_that_cannot_train_does_not_cost_the_earlier_run(train):
    run = train()
    before = run.model_file.read_bytes()
    resnet = ["--overwrite", "--config-file", "plugins/r50_fpn"]
    narrow = ["MODEL.RESNETS.WIDTH_PER_GROUP", "2", "MODEL.RESNETS.RES2_OUT_CHANNELS", "8"]
    with pytest.raises(SystemExit, match="frozen batch norm"):
        train(*narrow, "MODEL.WEIGHTS", "", flags=resnet)
    with pytest.raises(SystemExit, match="part of the run"):
        train("MODEL.WEIGHTS", str(run.model_file), flags=["--overwrite"])
    assert run.finished_info() and run.model_file.read_bytes() == before


def test_two_trainings_cannot_share_a_folder(train, tmp_path):
    with RunFolder(tmp_path / "run").lock(), pytest.raises(SystemExit, match="Another training"):
        train()


def test_classes_come_from_the_captions(train, data, capsys):
    names = {entry.name for entry in train(classes=None).info().classes}
    assert set((data / "classes.txt").read_text().split()) <= names
    assert not names & {"a", "two", "and"}
    assert "Classes taken from the captions" in capsys.readouterr().err


def test_real_boxes_replace_a_photo_s_pseudo_boxes(train, data):
    truth = json.loads((data / "instances.json").read_text())
    truth["images"] = truth["images"][:5]
    truth["annotations"] = [box for box in truth["annotations"] if box["image_id"] <= 5]
    (data / "few.json").write_text(json.dumps(truth))
    used = json.loads(train(boxes=data / "few.json").pseudo_boxes_file.read_text())
    names = {image["id"]: image["file_name"] for image in used["images"]}
    real = [(names[box["image_id"]], box["bbox"]) for box in used["annotations"] if "score" not in box]
    assert len(names) == 24
    assert sorted(real) == sorted((f"{box['image_id']:05d}.jpg", box["bbox"]) for box in truth["annotations"])
    assert all(names[box["image_id"]] > "00005.jpg" for box in used["annotations"] if "score" in box)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["SOLVER.BASE_RL", "1"], "Did you mean SOLVER.BASE_LR"),
        (["SOLVER.MAX_ITER", "many"], "SOLVER.MAX_ITER cannot be 'many'"),
        (["SEED"], "KEY VALUE pairs"),
        (["CAPDET.MAPS.NAME", "Nope"], "PrototypeMaps"),
        (["CAPDET.BOXES.TOP_K", "0"], "No pseudo box"),
        (["CAPDET.ENCODER.NAME", "/no/such/model"], "Cannot load the model"),
    ],
)
def test_bad_settings_get_one_message(train, settings, message):
    with pytest.raises(SystemExit, match=message):
        train(*settings)


def test_bad_inputs_get_one_message(train, data):
    with pytest.raises(SystemExit, match="missing-folder"):
        train(images=data / "missing-folder")
    (data / "broken.json").write_text("{")
    with pytest.raises(SystemExit, match=r"broken\.json"):
        train(captions=data / "broken.json")
    for photo in (data / "images").iterdir():
        photo.write_bytes(b"")
    with pytest.raises(SystemExit, match="photo"):
        train()


def test_a_config_file_changes_the_default_and_runs_no_code(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("SOLVER: {MAX_ITER: 7}\n")
    cfg = load_config(path)
    assert (cfg.SOLVER.MAX_ITER, cfg.MODEL.ROI_HEADS.NAME) == (7, "FactorizedDenseHeads")
    path.write_text("CAPDET: {MAPS: {STEP: 7}}\n")
    with pytest.raises(CapdetError, match=r"Did you mean CAPDET\.MAPS\.STEPS"):
        load_config(path)
    path.write_text(f"SEED: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']\n")
    with pytest.raises(CapdetError, match="Cannot use the config"):
        load_config(path)
    assert not (tmp_path / "made").exists()


def test_a_moved_run_predicts_the_same_with_an_empty_cache(train, data, tmp_path, monkeypatch):
    run, photo = train(), shutil.copy(data / "images/00003.jpg", tmp_path)
    before = Detector.load(run.path).predict(photo, threshold=0)[0]
    shutil.rmtree(data)
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / "empty"))
    after = Detector.load(run.path.rename(tmp_path / "moved")).predict(photo, threshold=0)[0]
    assert len(before)
    assert after.pred_boxes.tensor.equal(before.pred_boxes.tensor)
    assert after.scores.equal(before.scores)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda data: data[:-9], "model.safetensors is damaged"),
        ("maps.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "maps.safetensors is damaged"),
        ("run.json", lambda data: data[:-9], "run.json is damaged"),
        ("run.json", lambda data: data.replace(b'"format": ', b'"format": 9'), "format version 9"),
        ("config.yaml", lambda data: b"MODEL: [", "Cannot use the config"),
    ],
)
def test_a_damaged_or_newer_run_gets_one_message(train, name, change, message):
    path = train().path / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(CapdetError, match=message):
        Detector.load(path.parent)


def test_the_config_of_a_run_names_no_folder_but_the_encoder_s(train, data, workspace):
    config = train().config_file.read_text()
    assert str(data) not in config
    assert config.count(str(workspace)) == config.count(str(workspace / "tiny-encoder")) == 1


@pytest.mark.parametrize("name", ["default", "pure"])
def test_resuming_restores_the_optimizer(tiny_config, name):
    stopped, resumed = Trainer(tiny_config(name)), Trainer(tiny_config(name))
    stopped.train()
    resumed.resume_or_load()
    before, after = (trainer.optimizer.state_dict()["state"] for trainer in (stopped, resumed))
    assert before
    torch.testing.assert_close(after, before)


@pytest.mark.parametrize("name", ["default", "fast", "large", "pure"])
def test_each_shipped_config_trains_and_predicts(train, data, name):
    """The paper's and the plug-ins' have tests of their own."""
    run = train("CAPDET.ENCODER.TEST_PATCHES", "96", flags=("--config-file", name))
    assert len(Detector.load(run.path).predict(data / "images/00003.jpg", threshold=0)[0])


def test_with_every_photo_segmented_one_round_gives_the_same_detector(train):
    def weights(*extra):
        run = train("CAPDET.ENCODER.TEST_PATCHES", "96", *extra, flags=("--config-file", "large", "--overwrite"))
        return read_stored(run.model_file)

    torch.testing.assert_close(weights("CAPDET.TRAIN.ROUNDS", "1"), weights(), rtol=0, atol=0)


def test_prediction_imports_no_training():
    script = "import sys; from capdet_d2 import Detector; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "capdet_d2.inference.detector" in modules
    assert not [name for name in modules if name.startswith(("capdet_d2.engine", "capdet_d2.pipeline"))]
