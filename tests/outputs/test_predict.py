import csv
import json
import shutil
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import supervision
import torch
from detectron2.structures import Boxes, Instances
from detectron2.utils.visualizer import Visualizer
from PIL import Image
from torchvision.ops import box_convert, box_iou

from capdet_d2 import CapdetError, Detector, PseudoGTMapper, train
from capdet_d2.inference import objects
from capdet_d2.inference.tiles import Tiling
from capdet_d2.outputs import prediction
from capdet_d2.outputs.places import distinct_stems
from capdet_d2.outputs.sources import find_sources
from capdet_d2.outputs.video import Video, write_video
from capdet_d2.storage.files import write_text
from capdet_d2.storage.ownership import MANIFEST, Manifest


def predictions(folder):
    return json.loads((folder / "predictions.json").read_text())


def counts(folder):
    with (folder / "counts.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def overlap(entry, box):
    return box_iou(box_convert(torch.tensor([entry["bbox"]]), "xywh", "xyxy"), torch.tensor([box])).item()


def test_a_folder_gives_boxes_counts_and_pictures(capdet, small_run, lone_object, tmp_path, capsys):
    path, name, box = lone_object
    photos, out = tmp_path / "photos", tmp_path / "photos" / "out"
    (photos / "inner").mkdir(parents=True)
    shutil.copy(path, photos / "inner" / "scene.jpg")
    Image.new("RGB", (8, 8), "grey").save(photos / "speck.png")
    (photos / "broken.jpg").write_bytes(b"not a photo")
    capdet("predict", small_run, photos, "--output", out)
    assert "broken.jpg" in capsys.readouterr().out
    found = predictions(out)
    assert set(found[0]) == {"file_name", "label", "score", "bbox"}
    assert (found[0]["file_name"], found[0]["label"]) == ("inner/scene.jpg", name)
    assert overlap(found[0], box) > 0.5
    tally = Counter((entry["file_name"], entry["label"]) for entry in found)
    assert {row["file_name"]: int(row[name]) for row in counts(out)} == {
        file: tally[file, name] for file in ("inner/scene.jpg", "speck.png")
    }
    drawn = np.asarray(Image.open(out / "pictures/inner/scene.jpg"), float) - np.asarray(Image.open(path))
    x, y, _, height = found[0]["bbox"]
    assert np.abs(drawn[round(y + height / 2), max(round(x) - 1, 0) : round(x) + 3]).max() > 20

    # The first pictures now lie among the photos, and are not taken for more of them.
    capdet("predict", small_run, photos, "--output", out, "--threshold", 1, "--no-pictures")
    assert len(counts(out)) == 2
    assert predictions(out) == []


def test_a_lower_threshold_adds_weaker_boxes(capdet, small_run, val_scenes, tmp_path):
    found = {}
    for name, options in (("usual", []), ("all", ["--threshold", 0])):
        capdet("predict", small_run, val_scenes / "images", "--output", tmp_path / name, "--no-pictures", *options)
        found[name] = {(own["file_name"], own["label"], *own["bbox"]) for own in predictions(tmp_path / name)}
    assert set() < found["usual"] < found["all"]


def test_every_orientation_gives_the_upright_boxes_pictures_and_maps(
    capdet, small_run, lone_object, save_turned, tmp_path
):
    path, name, box = lone_object
    for orientation in range(1, 9):
        save_turned(Image.open(path), orientation, tmp_path / "photos" / f"{orientation}.png")
    capdet("predict", small_run, tmp_path / "photos", "--output", tmp_path / "out", "--maps", name)
    found = predictions(tmp_path / "out")
    assert overlap(found[0], box) > 0.5
    boxes = [[entry["bbox"] for entry in found if entry["file_name"] == f"{number}.png"] for number in range(1, 9)]
    assert boxes == [boxes[0]] * 8
    for kind in ("pictures", "maps"):
        files = list((tmp_path / "out" / kind).glob("*.jpg"))
        assert len(files) == 8
        assert len({file.read_bytes() for file in files}) == 1


def test_a_large_turned_jpeg_has_boxes_in_its_own_pixels(detector, lone_object, save_turned, tmp_path):
    path, _, box = lone_object
    save_turned(Image.open(path).resize((3200, 2400)), 6, tmp_path / "large.jpg")
    for found in detector.predict([tmp_path / "large.jpg", Image.open(tmp_path / "large.jpg")]):
        assert found.image_size == (2400, 3200)
        assert box_iou(found.pred_boxes.tensor[:1], 8 * torch.tensor([box])) > 0.5


def test_supervision_and_the_visualizer_take_the_results(detector, lone_object):
    rgb = np.asarray(Image.open(lone_object[0]))
    (found,) = detector.predict(rgb)
    assert len(found)
    assert (supervision.Detections.from_detectron2({"instances": found}).xyxy == found.pred_boxes.tensor.numpy()).all()
    assert (Visualizer(rgb, detector.metadata).draw_instance_predictions(found).get_image() != rgb).any()


def test_names_stay_text_in_the_counts(capdet, odd_run, tmp_path):
    capdet("predict", odd_run[0] / "run", odd_run[0] / "photos/0", "--output", tmp_path, "--threshold", 0)
    rows = counts(tmp_path)
    assert "'=SUM(1)" in rows[0]
    assert all(row["file_name"].startswith("'=<b") for row in rows)
    assert predictions(tmp_path)[0]["file_name"].startswith("=<b")
    assert {path.name for path in tmp_path.iterdir()} == {"predictions.json", "counts.csv", "pictures", MANIFEST}


def test_picture_names_stay_inside_and_apart(tmp_path):
    names = ["../../a.jpg", "/a.png", "A.jpg", "a_2.jpg", "x/../../b.jpg", "..", "...jpg", "é" * 200 + ".jpg"]
    stems = distinct_stems(names)
    assert len({stem.casefold() for stem in stems}) == len(names)
    for stem in stems:
        assert (tmp_path / f"{stem}.jpg").resolve().is_relative_to(tmp_path)
        assert len(Path(stem).name.encode()) < 250


def test_an_output_s_pictures_are_no_sources_and_an_export_s_photos_are(tmp_path):
    for name in ("found/pictures/a.jpg", "found/pictures/clip.mp4", "dataset/images/a.jpg"):
        write_text(tmp_path / name, "", Manifest(tmp_path / name.partition("/")[0]))
    (tmp_path / "found/clip.mp4").touch()
    assert [source.name for source in find_sources([tmp_path / "found"])] == ["clip.mp4"]
    assert [source.name for source in find_sources([tmp_path / "dataset"])] == ["images/a.jpg"]
    assert [source.name for source in find_sources([tmp_path])] == ["found/clip.mp4"]


def test_equal_names_from_two_folders_stay_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.jpg").touch()
    assert [source.name for source in find_sources([tmp_path / "a", tmp_path / "b"])] == ["a/1.jpg", "b/1.jpg"]


def test_bad_requests_are_refused_and_nothing_is_touched(refusal, small_run, lone_object, tmp_path):
    photo, out = lone_object[0], tmp_path / "out"
    assert "no photo or folder" in refusal("predict", small_run, tmp_path / "none", "--output", out)
    assert "not a run folder" in refusal("predict", tmp_path, photo, "--output", out)
    assert "from 0 to 1" in refusal("predict", small_run, photo, "--output", out, "--threshold", 50)
    assert "from 1 to 16" in refusal("predict", small_run, photo, "--output", out, "--tiles", 99)
    assert not out.exists()
    (out / "pictures").mkdir(parents=True)
    own = Path(shutil.copy(photo, out / "pictures"))
    assert "did not write it" in refusal("predict", small_run, photo, "--output", out)
    assert own.read_bytes() == photo.read_bytes()
    (out / "predictions.json").write_text('{"my": "own"}')
    assert "did not write it" in refusal("predict", small_run, photo, "--output", out, "--no-pictures")
    assert predictions(out) == {"my": "own"}
    (tmp_path / "empty.mp4").touch()
    assert "None of the files" in refusal("predict", small_run, tmp_path / "empty.mp4", "--output", tmp_path / "new")


def test_a_video_gives_boxes_by_frame_and_a_drawn_video(capdet, small_run, lone_object, tmp_path):
    path, name, box = lone_object
    scene = Image.open(path)
    write_video(tmp_path / "clip.mp4", [scene] * 2 + [scene.transpose(Image.Transpose.FLIP_LEFT_RIGHT)] * 3, 10)
    capdet("predict", small_run, tmp_path / "clip.mp4", "--output", tmp_path / "out", "--frame-step", 2)
    best = {entry["frame"]: entry for entry in reversed(predictions(tmp_path / "out"))}
    mirrored = [scene.width - box[2], box[1], scene.width - box[0], box[3]]
    for frame, expected in {0: box, 2: mirrored, 4: mirrored}.items():
        assert best[frame]["label"] == name
        assert overlap(best[frame], expected) > 0.5
    assert [row["frame"] for row in counts(tmp_path / "out")] == ["0", "2", "4"]
    drawn = Video(tmp_path / "out/pictures/clip.mp4")
    assert drawn.rate == 5
    assert [frame.shape for _, frame in drawn] == [(300, 400, 3)] * 3


@pytest.mark.parametrize("name", ["clip.avi", "clip.mkv"])
def test_a_cut_video_fails_and_its_frames_are_kept(capdet, refusal, odd_run, tmp_path, name):
    clip, frames = tmp_path / name, np.random.default_rng(0).integers(256, size=(40, 48, 64, 3), dtype=np.uint8)
    writer = cv2.VideoWriter(str(clip), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for frame in frames:
        writer.write(frame)
    writer.release()
    predict = ["predict", odd_run[0] / "run", clip, "--output", tmp_path / "out", "--frame-step", 8]
    capdet(*predict)
    assert len(counts(tmp_path / "out")) == 5
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    assert f"{name} is cut short" in refusal(*predict)
    assert len(counts(tmp_path / "out")) == 3


def test_a_whole_video_whose_edit_hides_frames_is_not_cut(tmp_path):
    write_video(tmp_path / "clip.mp4", [Image.new("RGB", (32, 32))] * 40, 10)
    data = bytearray((tmp_path / "clip.mp4").read_bytes())
    duration = data.index(b"elst") + 12  # Of the part that is shown, in milliseconds.
    data[duration : duration + 4] = (1000).to_bytes(4)
    (tmp_path / "clip.mp4").write_bytes(data)
    video = Video(tmp_path / "clip.mp4")
    assert (video.frames, len(list(video)), video.fault) == (40, 10, "")


def test_tiles_find_an_object_that_is_too_small_in_the_whole_photo(detector, lone_object):
    path, name, box = lone_object
    wide = cv2.copyMakeBorder(np.asarray(Image.open(path)), 0, 0, 4000, 0, cv2.BORDER_REPLICATE)
    wide = cv2.copyMakeBorder(wide, 300, 0, 0, 0, cv2.BORDER_REPLICATE)
    expected = torch.tensor([box]) + torch.tensor([4000, 300] * 2)

    def score(tiles):
        (found,) = detector.predict(wide, [name], threshold=0, tiles=tiles)
        return max(found.scores[box_iou(found.pred_boxes.tensor, expected)[:, 0] > 0.5].tolist(), default=0)

    assert score(6) > max(score(1), 0.3)


@pytest.mark.parametrize("size", [(4000, 3000), (5000, 300), (8, 8), (101, 333)])
def test_tiles_cover_the_photo(size):
    covered = np.zeros(size, bool)
    for left, top, right, bottom in Tiling().boxes(*size, 3):
        assert right <= size[0] and bottom <= size[1]
        covered[left:right, top:bottom] = True
    assert covered.all()


def test_merging_drops_cut_boxes_and_duplicates():
    def found(*boxes):
        corners = Boxes(torch.tensor(boxes, dtype=torch.float).view(-1, 4))
        return Instances(
            (100, 175), pred_boxes=corners, scores=torch.ones(len(boxes)), pred_classes=torch.zeros(len(boxes))
        )

    left, right = found([80, 10, 90, 20], [85, 50, 100, 70]), found([5, 10, 15, 20], [10, 50, 100, 70])
    merged = Tiling().merge(found(), {(0, 0, 100, 100): left, (75, 0, 175, 100): right}, 0.5)
    assert sorted(merged.pred_boxes.tensor.tolist()) == [[80, 10, 90, 20], [85, 50, 175, 70]]


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_decoding_and_drawing_go_on_while_the_model_works(odd_run, monkeypatch, tmp_path, request, threads):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    detector, sources = Detector.load(odd_run[0] / "run"), find_sources([odd_run[0] / "photos"])[:8]
    load, draw, examine = detector._load, objects.draw_marks, detector._examine
    in_second_photo, decoded, drawn, loaded = threading.Event(), threading.Event(), threading.Event(), {}

    def waiting(function, done):
        def call(*arguments):
            assert in_second_photo.wait(30)
            done.set()
            return function(*arguments)

        return call

    def decode(path, tiles):
        loaded[path] = (waiting(load, decoded) if path == sources[5].path else load)(path, tiles)
        return loaded[path]

    def model(crops, *arguments):
        # Photos run side by side, so the second call need not be for the second photo.
        if crops[0] is loaded.get(sources[1].path):
            in_second_photo.set()
            assert decoded.wait(30) and drawn.wait(30)
        return examine(crops, *arguments)

    monkeypatch.setattr(detector, "_batch_size", 1)  # As with a real encoder's patches.
    monkeypatch.setattr(detector, "_load", decode)
    monkeypatch.setattr(objects, "draw_marks", waiting(draw, drawn))
    monkeypatch.setattr(detector, "_examine", model)
    assert prediction.write_predictions(detector, sources, tmp_path, prediction.Request()).photos == 8


def test_help_imports_no_model_library():
    script = Path(sys.executable).with_name("capdet")
    done = subprocess.run([sys.executable, "-X", "importtime", script, "--help"], capture_output=True, text=True)
    assert all(name in done.stdout for name in ("predict", "evaluate", "demo", "vocabulary", "report", "export"))
    assert not {"torch", "numpy", "cv2"} & set(done.stderr.split())


def test_an_array_of_another_kind_is_refused(detector):
    with pytest.raises(CapdetError, match="uint8 RGB"):
        detector.predict(np.zeros((3, 40, 40), np.float32))


def test_prediction_and_evaluation_use_their_own_resolution_and_training_does_not(tiny_config, val_scenes):
    run, photo = train(tiny_config("default", "CAPDET.ENCODER.TEST_PATCHES", 192)), min(val_scenes.glob("images/*"))
    detector = Detector.load(run.path)
    entry = {"file_name": str(photo), "annotations": []} | dict(
        zip(("width", "height"), Image.open(photo).size, strict=True)
    )
    for is_train, patches in ((True, 48), (False, 192)):
        features = PseudoGTMapper(run.config(), is_train, prepared={})(entry)["features"]
        assert features[0].numel() == pytest.approx(patches, rel=0.15)
    assert detector.view(photo, detector.classes[:1]).maps.shape[1:] == features.shape[1:]
    (found,) = detector.predict(photo, threshold=0)
    assert found.image_size == (entry["height"], entry["width"])
