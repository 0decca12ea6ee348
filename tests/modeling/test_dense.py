import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_model
from detectron2.structures import Boxes, ImageList, Instances, PolygonMasks
from detectron2.utils.events import EventStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import batched_nms, box_iou

from capdet_d2 import prepare
from capdet_d2.boxes.geometry import iou
from capdet_d2.labels import IGNORED
from capdet_d2.modeling import DenseProposals, FactorizedDenseHeads
from capdet_d2.modeling.dense.suppression import Suppression
from capdet_d2.modeling.dense.targets import Targets


def random_boxes(*shape):
    corner = 10 * torch.rand(*shape, 2)
    return torch.cat([corner, corner + 2 + 6 * torch.rand(*shape, 2)], dim=-1)


def test_overlaps_are_torchvision_s():
    torch.manual_seed(0)
    first, second = random_boxes(20), random_boxes(30)
    torch.testing.assert_close(iou(first[:, None], second), box_iou(first, second))


@pytest.mark.parametrize("seed", range(10))
def test_suppression_keeps_what_greedy_nms_does(seed):
    torch.manual_seed(seed)
    boxes, classes = random_boxes(2, 80), torch.randint(3, (2, 80))
    scores = torch.rand(2, 80).sort(descending=True).values
    _, kept = Suppression(overlap=0.5, nested_weight=1.0)(boxes, scores, classes)
    for own in range(2):
        expected = batched_nms(boxes[own], scores[own], classes[own], 0.5)
        assert kept[own].nonzero()[:, 0].tolist() == expected.tolist()
        assert len(expected) < 80


def test_a_box_inside_a_better_one_of_its_class_loses_most_of_its_score():
    boxes = torch.tensor([[[0.0, 0, 10, 20], [1, 1, 9, 8], [1, 1, 9, 8], [20, 0, 30, 20]]])
    moved, scores = Suppression()(boxes, torch.tensor([[0.9, 0.8, 0.7, 0.6]]), torch.tensor([[0, 0, 1, 0]]))
    torch.testing.assert_close(scores, torch.tensor([[0.9, 0.8 * 0.4, 0.7, 0.6]]))
    torch.testing.assert_close(moved, boxes)


def test_an_ignored_box_is_not_trained_against():
    generator = DenseProposals(in_feature="features", channels=4, stride=1, train_count=4, test_share=0.5)
    logits = torch.zeros(1, 20, 20, requires_grad=True)
    fields = {"gt_classes": torch.zeros(2).long(), "gt_weights": torch.tensor([1, IGNORED])}
    truth = Instances((10, 10), gt_boxes=Boxes(torch.tensor([[0.0, 0, 4, 4], [6, 6, 10, 10]])), **fields)
    boxes = torch.tensor([0.0, 0, 4, 4]).expand(1, 400, 4)
    generator.losses(logits, boxes, Targets.of([truth], 1))["loss_rpn_cls"].backward()
    on_object, on_ignored, on_background = logits.grad[0, 4, 4], logits.grad[0, 16, 16], logits.grad[0, 4, 16]
    assert on_object < 0 == on_ignored < on_background


def test_the_two_stages_learn_to_find_and_outline_a_crowd():
    """144 touching objects of two classes, each a wedge, in features that show them plainly."""
    torch.manual_seed(0)
    classes, pattern = torch.randint(2, (12, 12)), torch.randn(2, 16, 2, 2)
    grid = pattern[classes].permute(2, 0, 3, 1, 4).reshape(1, 16, 24, 24)
    corners = 2.0 * torch.cartesian_prod(torch.arange(12), torch.arange(12)).flip(1)
    wedges = PolygonMasks([[[x, y, x + 2, y, x, y + 2]] for x, y in corners.tolist()])
    boxes = torch.cat([corners, corners + 2], dim=1)
    truth = [Instances((24, 24), gt_boxes=Boxes(boxes), gt_classes=classes.flatten(), gt_masks=wedges)]
    shapes = dict.fromkeys(("features", "patches"), ShapeSpec(channels=16, stride=1))
    first = DenseProposals(in_feature="features", channels=16, stride=1, train_count=32, test_share=0.5)
    second = FactorizedDenseHeads(shapes, num_classes=2, hidden=32, mask_size=8, least_score=0.5)
    images, features = ImageList(grid, [(24, 24)]), {"features": grid, "patches": grid}
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], 5e-3)
    for _ in range(150):
        proposals, losses = first(images, features, truth)
        optimizer.zero_grad()
        sum((losses | second(images, features, proposals, truth)[1]).values()).backward()
        optimizer.step()
    (found,), _ = second.eval()(images, features, first.eval()(images, features)[0])
    overlap, nearest = box_iou(boxes, found.pred_boxes.tensor).max(1)
    assert len(found) == 144 and overlap.min() > 0.5
    assert found.pred_classes[nearest].tolist() == classes.flatten().tolist()
    assert found.pred_masks[:, 0, 1, 1].min() > 0.5 > found.pred_masks[:, 0, -2, -2].max()


@pytest.fixture
def model(tiny_config):
    torch.manual_seed(0)
    return build_model(prepare(tiny_config("default", "CAPDET.PRECISION", "float32")).cfg).eval().requires_grad_(False)


def test_a_batch_gives_each_photo_the_boxes_that_it_gets_alone(model):
    inputs = [{"features": torch.randn(sum(model.backbone.encoder.widths), 6, 8)} for _ in range(3)]
    for own, together in zip(inputs, model.inference(inputs, do_postprocess=False), strict=True):
        (alone,) = model.inference([own], do_postprocess=False)
        assert len(alone)
        torch.testing.assert_close(together.scores, alone.scores, atol=1e-4, rtol=0)
        torch.testing.assert_close(together.pred_boxes.tensor, alone.pred_boxes.tensor, atol=1e-2, rtol=0)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__.partition(".")[0])
        return function(*args, **kwargs or {})


def test_detection_takes_the_same_steps_for_any_batch_and_never_waits_for_a_value(model):
    def steps(photos):
        with Operations() as seen:
            features = model.backbone(
                torch.randn(photos, sum(model.backbone.encoder.widths), 6, 8, device=model.device)
            )
            generator = model.proposal_generator
            model.roi_heads.detect(features, *generator.peaks(*generator.predict(features)))
        return seen.names

    few, many = steps(2), steps(5)
    assert few == many
    assert not {"_local_scalar_dense", "nonzero", "masked_select"} & set(many)


def test_photos_without_boxes_train_beside_others(model):
    model.train().requires_grad_(True)
    empty = {"gt_boxes": Boxes(torch.zeros(0, 4)), "gt_classes": torch.zeros(0).long()}
    photo = {"features": torch.randn(sum(model.backbone.encoder.widths), 6, 8)}
    with EventStorage():
        losses = model([photo | {"instances": Instances((96, 128), **empty)}] * 2)
    assert losses["loss_objectness"] > 0 == losses["loss_box_reg"] == losses["loss_mask"]
