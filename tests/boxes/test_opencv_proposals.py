import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from capdet_d2.boxes.opencv_proposals import edge_boxes, selective_search
from capdet_d2.errors import CapdetError

IN_PHOTO, IN_MAP = [20, 30, 70, 70], [100, 40, 140, 100]
METHODS = [edge_boxes, selective_search]


def photo(scale=1):
    image = np.full((120, 160, 3), 200, np.uint8)
    image[30:70, 20:70] = (180, 30, 30)
    return image.repeat(scale, 0).repeat(scale, 1)


def finds(boxes, target, iou=0.7):
    return bool(box_iou(boxes, torch.tensor([target])).max() > iou)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1, 12])
def test_a_plain_object_is_found_in_the_photos_own_pixels(method, scale):
    boxes = method(photo(scale), 5)
    assert len(boxes) <= 5 and boxes.dtype == torch.float32
    assert finds(boxes, [scale * value for value in IN_PHOTO], iou=0.85)


@pytest.mark.parametrize("method", METHODS)
def test_a_busy_photo_gives_the_same_valid_boxes_each_time(method):
    image = np.random.default_rng(0).integers(256, size=(8, 10, 3), dtype=np.uint8).repeat(12, 0).repeat(12, 1)
    boxes = method(image, 20)
    assert len(boxes) == 20 and torch.equal(boxes, method(image, 20))
    assert (boxes >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all()
    assert (boxes[:, 2:] <= torch.tensor([120, 96])).all()
    assert method(image, 0).shape == (0, 4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 9000), (16, 16), (90, 70)])
def test_blank_and_tiny_photos_give_the_whole_photo(method, height, width):
    assert method(np.zeros((height, width, 3), np.uint8), 10).tolist() == [[0, 0, width, height]]


@pytest.mark.parametrize(("weight", "expected"), [(0, [True, False]), (0.5, [True, True]), (1, [False, True])])
def test_the_weight_moves_from_the_photos_edges_to_the_maps(weight, expected):
    maps = np.zeros((2, 12, 16))
    maps[1, 4:10, 10:14] = 0.01
    boxes = edge_boxes(photo(), 30, maps=maps, map_weight=weight)
    assert [finds(boxes, IN_PHOTO), finds(boxes, IN_MAP)] == expected


@pytest.mark.parametrize("classes", [0, 2])
def test_maps_that_say_nothing_leave_the_photos_edges(classes):
    assert finds(edge_boxes(photo(), 5, maps=np.ones((classes, 3, 4)), map_weight=0.5), IN_PHOTO)


def test_a_weight_is_a_share():
    with pytest.raises(CapdetError, match="between 0 and 1"):
        edge_boxes(photo(), 5, map_weight=2)


@pytest.mark.parametrize(("threshold", "found"), [(0.05, True), (1e9, False)])
def test_a_structured_edge_model_is_used(tmp_path, threshold, found):
    # A forest of one stump: an edge wherever the gradient at the patch's centre passes the threshold.
    centre = [16 * row + column for row in range(6, 10) for column in range(6, 10)]
    options = {"stride": 2, "shrinkNumber": 2, "patchSize": 32, "patchInnerSize": 16, "selfsimilarityGridSize": 5}
    options |= {"numberOfGradientOrientations": 4, "numberOfTrees": 1, "numberOfTreesToEvaluate": 1}
    options |= {"gradientSmoothingRadius": 0, "gradientNormalizationRadius": 4}
    options |= {"regFeatureSmoothingRadius": 2, "ssFeatureSmoothingRadius": 8}
    forest = {"childs": [[2, 0, 0]], "featureIds": [[3 * 256 + 8 * 16 + 8, 0, 0]], "thresholds": [[threshold, 0, 0]]}
    forest |= {"edgeBoundaries": [[0, 0, 0, 4 * len(centre)]], "edgeBins": [4 * centre]}
    path = tmp_path / "model.json"
    path.write_text(json.dumps({"options": options, **forest}))
    assert finds(edge_boxes(photo(), 20, edge_model=path), IN_PHOTO, iou=0.5) == found


@pytest.mark.parametrize("content", [None, "", "no model", "%YAML:1.0\n---\nother: 1\n"])
def test_a_wrong_edge_model_is_refused(tmp_path, content):
    path = tmp_path / "model.yml"
    if content is not None:
        path.write_text(content)
    with pytest.raises(CapdetError, match="structured-edge model"):
        edge_boxes(photo(), 5, edge_model=path)


@pytest.mark.parametrize(
    ("module", "message"), [(None, "needs OpenCV "), (SimpleNamespace(__version__="4.9.0"), "contrib.*==4.9.0")]
)
def test_a_missing_or_plain_opencv_is_explained(monkeypatch, module, message):
    monkeypatch.setitem(sys.modules, "cv2", module)
    with pytest.raises(CapdetError, match=message):
        selective_search(np.zeros((64, 64, 3), np.uint8), 5)
