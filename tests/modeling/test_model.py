import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torchvision.ops import roi_align

from capdet_d2 import CapdetError, Detector, prepare
from capdet_d2.boxes.criteria import box_means
from capdet_d2.modeling.pooler import MatrixPooler, box_averages
from capdet_d2.modeling.shape_pooler import ShapePooler
from capdet_d2.readers import load_photo


def random_boxes(count, width, height):
    corner = torch.rand(count, 2) * torch.tensor([width, height]) / 2
    return torch.cat([corner, corner + (0.1 + 0.4 * torch.rand(count, 2)) * torch.tensor([width, height])], dim=1)


@pytest.mark.parametrize("counts", [(0, 0), (1, 1), (5, 5), (0, 5)])
@pytest.mark.parametrize("kind", ["features", "image"])
@pytest.mark.parametrize("config", ["default", "pure"])
def test_losses_and_gradients_are_finite(tiny_config, counts, kind, config):
    torch.manual_seed(0)
    model = build_model(prepare(tiny_config(config, "MODEL.MASK_ON", False)).cfg).train()
    inputs = []
    for count, (rows, columns) in zip(counts, [(6, 8), (7, 5)], strict=True):
        size = (16 * rows, 16 * columns)
        truth = Instances(size, gt_boxes=Boxes(random_boxes(count, *size[::-1])), gt_classes=torch.arange(count))
        features = torch.randn(sum(model.backbone.encoder.widths), rows, columns)
        inputs.append({kind: features if kind == "features" else 255 * torch.rand(3, *size), "instances": truth})
    with EventStorage():
        losses = model(inputs)
    sum(losses.values()).backward()
    assert {"loss_mil", "loss_objectness", "loss_box_reg"} <= set(losses)
    assert all(loss.isfinite() for loss in losses.values())
    assert (losses["loss_mil"] > 0) == any(counts)
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())


def test_the_head_has_one_objectness_one_box_and_c_classes(tiny_config):
    assert build_model(prepare(tiny_config()).cfg).roi_heads.outputs.out_features == 1 + 4 + 6
    model = build_model(prepare(tiny_config("pure")).cfg)
    predictor = model.roi_heads.box_predictor
    assert (predictor.cls_score.out_features, predictor.bbox_pred.out_features) == (6 + 1, 4)
    assert not any("encoder" in name or "giveaway" in name for name in model.state_dict())


def test_the_backbone_maps_any_word_onto_its_object(small_run, val_scenes):
    import json

    truth = json.loads((val_scenes / "instances.json").read_text())
    backbone, hits = Detector.load(small_run).model.backbone, []
    for box in truth["annotations"][:8]:
        photo = load_photo(val_scenes / "images" / truth["images"][box["image_id"] - 1]["file_name"]).resize((256, 192))
        pixels = torch.tensor(list(photo.tobytes())).view(1, 192, 256, 3).permute(0, 3, 1, 2).float()
        word = truth["categories"][box["category_id"] - 1]["name"].upper()
        activation = backbone.word_maps(pixels, [word])[0, 0]
        x, y, width, height = box["bbox"]
        inside = box_means(activation[None], torch.tensor([[x, y, x + width, y + height]]) / 25)
        hits.append(inside > 1.5 * activation.mean())
    assert sum(hits) >= 7
    with pytest.raises(CapdetError, match=r"nearest that it knows: .*mushroom"):
        backbone.word_maps(pixels, ["mushrom"])


def test_the_matrix_pooler_is_roi_align():
    torch.manual_seed(0)
    grid, boxes = torch.randn(1, 5, 12, 15), 16 + random_boxes(20, 200, 150)
    expected = roi_align(grid, [boxes], 4, 1 / 16, 2, aligned=True)
    torch.testing.assert_close(MatrixPooler(4, 16)([grid], [Boxes(boxes)]), expected, atol=1e-5, rtol=0)


def test_box_averages_agree_with_integral_images():
    torch.manual_seed(0)
    maps, boxes = torch.rand(3, 9, 11), random_boxes(20, 11, 9)
    torch.testing.assert_close(box_averages(maps, boxes), box_means(maps, boxes))


def test_shape_planes_show_the_box_s_own_object_and_not_its_neighbour():
    owner = torch.zeros(12, 12)
    owner[3:9, 3:6], owner[3:9, 6:9] = 1, 2
    same = (owner.view(-1, 1, 1) == owner).float()[None]
    levels = [torch.zeros(1, 1, 12, 12), (owner > 0).float()[None, None], 10 * same, 10 * same]
    pooled = ShapePooler(3, 1)(levels, [Boxes(torch.tensor([[3.0, 3, 6, 9]]))])
    class_map, _, binding = torch.pixel_shuffle(pooled[:, 1:], 2)[0][:, 3]
    # The row runs over the background, the object and its neighbour.
    assert class_map[0] < 0 < class_map[2] <= class_map[5] + 1e-4
    assert max(binding[0], binding[5]) < 0 < binding[2]
