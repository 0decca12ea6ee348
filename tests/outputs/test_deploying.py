"""An exported model in other runtimes and without torch, and a run packed for sharing."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import ModelCard
from packaging.requirements import Requirement
from PIL import Image

from capdet_d2 import CapdetError, Detector, OnnxDetector
from capdet_d2.extras import optional

ROOT = Path(__file__).parents[2]
RUNTIMES = ["onnxruntime", "openvino"]


@pytest.fixture(scope="module", autouse=True)
def no_usage_reports():
    """OpenVINO reports its import to its makers, if it finds this package."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "openvino_telemetry", None)
        yield


@pytest.fixture(scope="module")
def packed(capdet, small_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    capdet("export", small_run, "--format", "hub", "--output", folder)
    return folder


@pytest.fixture(scope="module")
def exact(small_run):
    return Detector.load(small_run, {"CAPDET.PRECISION": "float32"})


def assert_same(found, expected):
    assert found.labels.tolist() == expected.pred_classes.tolist() != []
    assert found.boxes == pytest.approx(expected.pred_boxes.tensor.numpy(), abs=0.005 * max(found.size))
    assert found.scores == pytest.approx(expected.scores.numpy(), abs=0.02)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_runtime_finds_the_detector_s_boxes_and_masks(packed, exact, lone_object, runtime):
    photos = [Image.open(lone_object[0]).resize(size) for size in [(400, 300), (260, 300), (1200, 700)]]
    results = OnnxDetector(packed, runtime).predict(photos, masks=True)
    for found, expected in zip(results, exact.predict(photos, masks=True), strict=True):
        assert_same(found, expected)
        assert (found.masks != expected.pred_masks.numpy()).sum() < 0.03 * found.masks.sum()


def test_openvino_s_own_choice_of_precision_finds_the_same_objects(packed, exact, lone_object):
    openvino = optional("openvino", "This test")

    photo = np.array(Image.open(lone_object[0]).resize((1200, 900)))
    boxes, scores, labels, _ = openvino.compile_model(packed / "model.onnx", "CPU")(photo).to_tuple()
    (expected,) = exact.predict(photo)
    assert (labels[0], scores[0]) == pytest.approx(
        (expected.pred_classes[0].item(), expected.scores[0].item()), abs=0.05
    )
    assert boxes[0] == pytest.approx(expected.pred_boxes.tensor[0].numpy(), abs=15)


def test_a_size_fixes_every_shape(capdet, small_run, exact, lone_object, tmp_path):
    capdet("export", small_run, "--format", "onnx", "--size", "400x300", "--output", tmp_path)
    graph = onnx.load(tmp_path / "model.onnx").graph
    values = [*graph.input, *graph.value_info, *graph.output]
    assert all(side.HasField("dim_value") for value in values for side in value.type.tensor_type.shape.dim)
    assert not {node.domain for node in graph.node} - {""}
    assert not {node.op_type for node in graph.node} & {"NonZero", "If", "Loop", "Shape", "Range"}
    photo, box = Image.open(lone_object[0]), np.array(lone_object[2])
    for runtime in RUNTIMES:
        model = OnnxDetector(tmp_path, runtime)
        assert_same(model.predict(photo)[0], exact.predict(photo)[0])
        assert model.predict(photo.resize((1000, 600)))[0].boxes[0] == pytest.approx(box * [2.5, 2, 2.5, 2], abs=50)
    for options, message in ({"masks": True}, "--masks"), ({"tiles": 2}, "tiles"), ({"classes": ["x"]}, "cannot find"):
        with pytest.raises(CapdetError, match=message):
            model.predict(photo, **options)


def link_with_requirements(line, folder, done):
    """Links an installed package into `folder`, as pip would install it."""
    wanted = Requirement(line)
    if wanted.name not in done and (wanted.marker is None or wanted.marker.evaluate({"extra": ""})):
        done.add(wanted.name)
        package = importlib.metadata.distribution(wanted.name)
        for top in {path.parts[0] for path in package.files} - {"..", "__pycache__"}:
            if not (folder / top).exists() and package.locate_file(top).exists():
                (folder / top).symlink_to(package.locate_file(top))
        for own in package.requires or ():
            link_with_requirements(own, folder, done)


def test_the_listed_packages_are_enough_to_predict_from_the_file(packed, lone_object, tmp_path):
    site, done = tmp_path / "site", set()
    site.mkdir()
    (site / "capdet_d2").symlink_to(ROOT / "capdet_d2")
    for line in (ROOT / "requirements-onnx.txt").read_text().splitlines()[1:]:
        link_with_requirements(line, site, done)
    assert not {"torch", "detectron2"} & done

    def capdet(*arguments):
        command = [sys.executable, "-S", "-c", "from capdet_d2.cli import main; main()", *map(str, arguments)]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)

    ran = capdet("predict", packed, lone_object[0], "--output", tmp_path, "--masks", "--crops", "--format", "yolo")
    assert ran.returncode == 0, ran.stderr
    best = json.loads((tmp_path / "predictions.json").read_text())[0]
    assert best["label"] == lone_object[1] and best["segmentation"]
    assert "needs Detectron2" in capdet("report", packed).stderr


def test_a_file_that_is_no_model_is_refused(refusal, lone_object, tmp_path):
    arguments = ["predict", tmp_path / "a.onnx", lone_object[0], "--output", tmp_path / "out"]
    assert "no file" in refusal(*arguments)
    (tmp_path / "a.onnx").write_text("no model")
    assert "cannot load" in refusal(*arguments)
    with pytest.raises(CapdetError, match="OnnxDetector"):
        Detector.load(tmp_path / "a.onnx")


def test_a_packed_run_predicts_as_the_run_and_as_its_card_says(packed, detector, lone_object, tmp_path, monkeypatch):
    card = ModelCard.load(packed / "README.md")
    assert (card.data.pipeline_tag, card.data.base_model) == ("object-detection", detector.cfg.CAPDET.ENCODER.NAME)
    for path in [*packed.iterdir(), lone_object[0]]:
        (tmp_path / ("photo.jpg" if path.suffix == ".jpg" else path.name)).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in card.text.split("```python")[1:]:
        exec(block.partition("```")[0], names)
    assert names["found"].rows() == detector.predict("photo.jpg")[0].rows()
    assert names["about"]["classes"] == detector.classes


def test_a_packed_run_tells_no_path_photo_or_caption(capdet, refusal, odd_run, workspace, tmp_path):
    folder, photo = odd_run[0], min(odd_run[0].glob("photos/0/*"))
    run = shutil.copytree(folder / "run", tmp_path / "run")
    info = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(info | {"skipped": [["private.jpg", "photo not found"]]}))
    capdet("export", run, "--format", "hub", "--output", tmp_path / "packed")
    moved = (tmp_path / "packed").rename(tmp_path / "moved")
    content = b"".join(path.read_bytes() for path in moved.rglob("*") if path.is_file())
    for private in (str(folder), str(workspace), str(tmp_path), str(ROOT), sys.prefix, "private.jpg", "6 * 7", ".png"):
        assert private.encode() not in content
    assert "<b" not in (moved / "README.md").read_text()
    first, second = (Detector.load(own).predict(photo, threshold=0)[0].rows() for own in (run, moved))
    assert first == second != []
    assert "holds a run" in refusal("export", run, "--format", "hub", "--output", run, "--overwrite")
