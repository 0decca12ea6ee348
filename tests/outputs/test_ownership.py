"""No command replaces or deletes a file of the user's."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from capdet_d2 import CapdetError
from capdet_d2.commands import demo
from capdet_d2.storage.files import write_text
from capdet_d2.storage.ownership import MANIFEST, Manifest, written_by_us

COMMANDS = [
    *("train", "demo", "evaluate", "report", "predict"),
    *("export coco", "export yolo", "export json", "export onnx", "prior fit", "prior apply"),
    *("predict more", "export hub"),
]
WITHOUT_OLD_OUTPUTS = ("prior apply", "predict more", "export hub")
A_RUN = ("run.json", "config.yaml", "model.safetensors", "maps.safetensors", "pseudo_boxes.json")
# Names that are like ours, or that only some settings write.
OTHER_NAMES = ["model_0000001.pth", "model_7.pth", "inference/mine/notes.txt", "events.out.tfevents.1", ".lock"]


def contents(folder):
    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and not path.name.startswith(".capdet")]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def plant(folder, names):
    planted = {Path(name): f"My own {name}".encode() for name in names}
    for name, content in planted.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return planted


@pytest.fixture(scope="module")
def commands(capdet, val_scenes, tiny_settings, tmp_path_factory):
    """A function that runs a command into a folder, and the home of a folder that each command has filled."""
    home = tmp_path_factory.mktemp("outputs")
    run, few, photo = home / "train", home / "demo/scenes/new", val_scenes / "images/00001.jpg"
    images = ["--images", val_scenes / "images"]
    inputs = [*images, "--captions", val_scenes / "captions.json", "--classes", val_scenes / "classes.txt"]
    boxed = ["--images", few / "images", "--instances", few / "instances.json"]
    detections = ["--predictions", home / "predict/predictions.json", "--no-captions"]

    def call(name, out, *flags):
        if name in ("evaluate", "report"):  # They write into a run.
            out.mkdir(exist_ok=True)
            for file in A_RUN:
                shutil.copy(run / file, out)
        arguments = {
            "train": ["train", *inputs, "--output", out, *flags, *tiny_settings],
            "demo": ["demo", "--output", out, *flags, *tiny_settings],
            "evaluate": ["evaluate", out, *boxed, "--include-trained"],
            "report": ["report", out],
            "predict": ["predict", run, photo, "--output", out, "--maps", "house"],
            "predict more": ["predict", run, photo, "--output", out, "--crops", "--format=yolo", "--threshold=0"],
            "export hub": ["export", run, "--format=hub", "--output", out, *flags],
            "export coco": ["export", run, "--format=coco", "--output", out, *flags],
            "export yolo": ["export", run, "--format=yolo", "--output", out, *flags],
            "export json": ["export", run, "--format=coco", "--output", out / "boxes.json", *flags],
            "export onnx": ["export", run, "--format=onnx", "--output", out / "model.onnx", *flags],
            "prior fit": ["prior", "fit", *inputs, "--output", out / "prior", *tiny_settings],
            "prior apply": ["prior", "apply", home / "prior fit/prior", *images, *detections, "--output", out / "a"],
        }[name]
        capdet(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "TRAINING_SCENES", 12)
        patch.setattr(demo, "NEW_SCENES", 3)
        for name in COMMANDS:
            call(name, home / name)
        yield call, home


def flag_sets(name):
    return [[], ["--overwrite"]] if name.startswith(("train", "demo", "export")) else [[]]


def written_names(name, home):
    return [path for path in contents(home / name) if name not in ("evaluate", "report") or path.name not in A_RUN]


@pytest.mark.parametrize("name", COMMANDS)
def test_files_of_every_name_that_we_write_stay_intact(commands, name, tmp_path):
    call, home = commands
    rng, own = Random(name), written_names(name, home)
    assert own
    others = sorted({path for other in COMMANDS for path in written_names(other, home)} - set(contents(home / name)))
    others += OTHER_NAMES
    choices = [own + others, others, rng.sample(others, 5), *([path] for path in rng.sample(own, min(len(own), 3)))]
    for number, names in enumerate(choices):
        planted = plant(tmp_path / str(number), names)
        for flags in flag_sets(name):
            with suppress(SystemExit):
                call(name, tmp_path / str(number), *flags)
            assert planted.items() <= contents(tmp_path / str(number)).items()


@pytest.mark.parametrize("name", COMMANDS)
def test_edits_to_our_files_are_never_lost(commands, name, tmp_path):
    call, home = commands
    rng, own = Random(name), written_names(name, home)
    for number, names in enumerate([own, rng.sample(own, 1)]):
        out = shutil.copytree(home / name, tmp_path / str(number))
        edits = plant(out, names)
        for flags in flag_sets(name):
            with suppress(SystemExit):
                call(name, out, *flags)
            assert set(edits.values()) <= set(contents(out).values())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_records_all_that_it_writes_and_can_run_again(commands, name, tmp_path):
    call, home = commands
    out = shutil.copytree(home / name, tmp_path / "moved")
    mine = plant(out, ["notes.txt", "inference/mine.json", "model_7.pth"])
    call(name, out, *flag_sets(name)[-1])
    recorded = {path for folder in (out, *out.iterdir()) for path in written_by_us(folder)}
    assert {name: content for name, content in contents(out).items() if out / name not in recorded} == mine


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in WITHOUT_OLD_OUTPUTS])
def test_outputs_without_a_manifest_are_recognised(commands, name, tmp_path):
    """Release 0.1 marked its folders instead."""
    call, home = commands
    unwritten = [MANIFEST, "train.txt", "val.txt", "paths.json", "instances_default.json"]
    out = shutil.copytree(home / name, tmp_path / "old", ignore=shutil.ignore_patterns(*unwritten))
    marked = {
        "predict": ["pictures", "maps", "predictions/pictures"],
        "export": ["images", "labels"],
        "demo": ["scenes"],
    }
    for command, folders in marked.items():
        for folder in folders:
            if (out / folder).is_dir():
                (out / folder / f".capdet-{command}").touch()
    mine = plant(out, ["pictures/mine.jpg", "inference/mine.json", "model_0000009.pth.bak"])
    call(name, out, *flag_sets(name)[-1])
    assert list(out.rglob(MANIFEST))
    assert mine.items() <= contents(out).items()


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_crash_during_a_write_leaves_the_file_ours(tmp_path, monkeypatch, is_moved):
    path, replace = tmp_path / "counts.csv", Path.replace
    write_text(path, "old", Manifest(tmp_path))

    def crash(draft, target):
        if is_moved:
            replace(draft, target)
        with (tmp_path / MANIFEST).open("a") as file:
            file.write('\n["half a li')
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", crash)
        write_text(path, "new", Manifest(tmp_path))
    for text in ("newer", "newest"):
        write_text(path, text, Manifest(tmp_path))
    assert path.read_text() == "newest"


def test_a_link_in_place_of_our_file_is_the_user_s(tmp_path):
    write_text(tmp_path / "a", "same", Manifest(tmp_path))
    (tmp_path / "a").rename(tmp_path / "b")
    (tmp_path / "a").symlink_to(tmp_path / "b")
    with pytest.raises(CapdetError, match="has been changed"):
        write_text(tmp_path / "a", "new", Manifest(tmp_path))


def test_a_manifest_reaches_nothing_outside_its_folder(tmp_path):
    mine, out = plant(tmp_path, ["mine.txt"]), tmp_path / "out"
    out.mkdir()
    (out / "link").symlink_to(tmp_path)
    names = ["../mine.txt", str(tmp_path / "mine.txt"), "link/mine.txt"]
    (out / MANIFEST).write_text("\n".join(json.dumps([name, ["any"]]) for name in names))
    Manifest(out).discard(written_by_us(out))
    assert contents(tmp_path) == mine


def test_a_manifest_grows_with_the_files_and_not_with_the_reruns(tmp_path):
    for rerun in range(5):
        manifest = Manifest(tmp_path)
        for number in range(600):
            write_text(tmp_path / str(number % 2), f"{rerun} {number}", manifest)
    assert len((tmp_path / MANIFEST).read_text().splitlines()) < 1700
    assert written_by_us(tmp_path) == {tmp_path / "0", tmp_path / "1"}
