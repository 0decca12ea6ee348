"""A prediction goes on after it was stopped, and shares its photos among processes, with the same results."""

import os
import shutil
from functools import partial

import pytest
import torch
from PIL import Image

from capdet_d2 import Detector
from capdet_d2.errors import CapdetError
from capdet_d2.outputs import workers
from capdet_d2.outputs.journal import JOURNAL, Entry, Journal
from capdet_d2.storage.ownership import Manifest
from capdet_d2.storage.records import read_stored, write_record

FLAGS = ["--threshold", "0.3", "--crops", "--masks", "--format", "coco"]


@pytest.fixture
def photos(val_scenes, tmp_path):
    """Five, of which the second is damaged."""
    (folder := tmp_path / "photos").mkdir()
    for number, path in enumerate(sorted((val_scenes / "images").iterdir())[:5]):
        shutil.copy(path, folder / f"{number}{path.suffix}")
    sorted(folder.iterdir())[1].write_bytes(b"no photo")
    return folder


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".capdet-files"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def predict(capdet, run, photos, tmp_path, monkeypatch):
    """Gives the photos that were read. With `stop_after`, Ctrl-C comes when so many are done."""

    def call(output, *flags, stop_after=None):
        read, added, load, add = [], [], Detector._load, Journal.add

        def add_or_stop(journal, entry):
            if len(added) == stop_after:
                raise KeyboardInterrupt
            added.append(add(journal, entry))

        with monkeypatch.context() as patch:
            patch.setattr(
                Detector, "_load", lambda self, path, tiles: read.append(path.stem) or load(self, path, tiles)
            )
            patch.setattr(Journal, "add", add_or_stop)
            with pytest.raises(SystemExit) if stop_after else monkeypatch.context():
                capdet("predict", run, photos, "--output", tmp_path / output, *FLAGS, *flags)
        return "".join(sorted(read))

    return call


def test_a_stopped_prediction_goes_on_and_ends_as_a_whole_one(predict, tmp_path, capsys):
    assert predict("whole") == "01234"
    predict("stopped", stop_after=3)
    assert not (tmp_path / "stopped/predictions.json").exists()
    with (tmp_path / "stopped" / JOURNAL).open("a") as journal:
        journal.write('["a line that a kill cut sh')
    capsys.readouterr()
    assert predict("stopped") == "34"
    assert "not a photo" in capsys.readouterr().out
    assert contents(tmp_path / "stopped") == contents(tmp_path / "whole")
    assert JOURNAL not in contents(tmp_path / "whole")
    assert any(name.startswith("crops/") for name in contents(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("change", "read"), [("photo", "234"), ("picture", "234"), ("flag", "01234"), ("model", "01234")]
)
def test_what_has_changed_since_is_done_again(predict, run, photos, tmp_path, change, read):
    predict("out", stop_after=4)
    if change == "photo":
        Image.new("RGB", (64, 48)).save(sorted(photos.iterdir())[2])
    elif change == "picture":
        (tmp_path / "out/pictures/2.jpg").unlink()
    elif change == "model":
        weights = read_stored(run / "model.safetensors")
        weights["roi_heads.outputs.bias"] += 0.1
        write_record(tmp_path / "changed", weights)
        shutil.copy(tmp_path / "changed", run / "model.safetensors")
    assert predict("out", *["--threshold", "0.9"] * (change == "flag")) == read


def test_two_predictions_into_one_folder_do_not_mix(tmp_path):
    (first := Journal(Manifest(tmp_path), "a")).resume([])
    (second := Journal(Manifest(tmp_path), "b")).resume([])
    for journal in (first, second):
        journal.add(Entry("1.jpg", ""))
    for journal in (first, second):
        with pytest.raises(CapdetError, match="Another prediction"):
            list(journal.entries(["1.jpg", "2.jpg"]))


def test_processes_write_what_one_does(predict, tmp_path, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # As each process will have, so that sums round alike.
    monkeypatch.setattr(workers, "CPU_SHARE", 2)
    predict("one")
    assert predict("two", "--processes", 2) == ""
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


def test_a_process_that_dies_ends_the_command_with_advice():
    with pytest.raises(CapdetError, match="same command goes on"):
        list(workers.Workers(1, partial(os._exit, 9)).map(zip, [1, 2]))
