import json

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.config import LazyConfig, instantiate
from detectron2.data import build_detection_train_loader
from detectron2.engine import SimpleTrainer
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from pycocotools import mask as coco_mask

from capdet_d2 import CapdetError, PseudoGTMapper, Trainer, add_capdet_config, prepare, register_caption_dataset
from capdet_d2.config_files import SHIPPED, override
from capdet_d2.modeling import FactorizedOutputLayers


@pytest.mark.parametrize(
    ("name", "losses"),
    [
        ("r50_fpn", ["loss_mil"]),
        ("r50_c4", ["loss_mil"]),
        ("cascade_r50_fpn", ["loss_mil_stage0", "loss_mil_stage1", "loss_mil_stage2"]),
        ("mask_r50_fpn", ["loss_mil", "loss_mask"]),
    ],
)
def test_resnets_train_and_predict(tiny_config, narrow_resnet, train_and_predict, name, losses):
    logged, found = train_and_predict(tiny_config(f"plugins/{name}", *narrow_resnet))
    assert all(logged[loss] > 0 for loss in losses)
    assert found.has("pred_masks") == ("loss_mask" in losses)
    if found.has("pred_masks"):
        assert found.pred_masks.shape[1:] == found.image_size


@pytest.mark.parametrize("name", ["cam_stock_heads", "cam_pixels"])
def test_the_cam_backbone_under_stock_heads(tiny_config, train_and_predict, name):
    cfg = tiny_config(f"plugins/{name}", "INPUT.MIN_SIZE_TRAIN", [96], "INPUT.MIN_SIZE_TEST", 96)
    logged, found = train_and_predict(cfg)
    assert logged["loss_cls"] > 0 and "loss_mil" not in logged
    assert found.scores.dtype == torch.float32


def test_a_stock_backbone_cannot_read_stored_features(tiny_config):
    with pytest.raises(CapdetError, match="GeneralizedRCNN"):
        build_model(tiny_config("default", "MODEL.BACKBONE.NAME", "build_resnet_backbone"))


@pytest.mark.parametrize("as_polygon", [True, False])
def test_boxed_photos_bring_their_own_masks(tiny_config, narrow_resnet, val_scenes, tmp_path, as_polygon):
    truth = json.loads((val_scenes / "instances.json").read_text())
    image = truth["images"][0]
    triangle = [[0, 0, image["width"], 0, 0, image["height"]]]
    (runs,) = coco_mask.frPyObjects(triangle, image["height"], image["width"])
    box = {"id": 1, "image_id": image["id"], "category_id": truth["categories"][0]["id"]}
    box["bbox"] = [0, 0, image["width"], image["height"]]
    box["segmentation"] = triangle if as_polygon else runs | {"counts": runs["counts"].decode()}
    (tmp_path / "boxes.json").write_text(json.dumps(truth | {"images": [image], "annotations": [box]}))
    cfg = tiny_config("plugins/mask_r50_fpn", *narrow_resnet, "INPUT.RANDOM_FLIP", "none")
    cfg.CAPDET.DATASETS += [{"name": "boxed", "images": val_scenes / "images", "boxes": tmp_path / "boxes.json"}]
    cfg.DATASETS.TRAIN += ("boxed",)
    prepared = prepare(cfg)
    entry = next(entry for entry in prepared.dicts if entry["file_name"].endswith(image["file_name"]))
    (mask,) = PseudoGTMapper(prepared.cfg, prepared={})(entry)["instances"].gt_masks.tensor.numpy()
    rows, columns = np.indices(mask.shape) + 0.5
    assert (mask == (rows / mask.shape[0] + columns / mask.shape[1] < 1)).mean() > 0.98


def stock_fpn(narrow_resnet):
    cfg = model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml")
    cfg.merge_from_list([*narrow_resnet, "MODEL.DEVICE", "cpu", "MODEL.ROI_HEADS.NAME", "FactorizedROIHeads"])
    return cfg


def test_a_stock_config_needs_only_the_heads_name(narrow_resnet):
    torch.manual_seed(0)
    cfg = stock_fpn([*narrow_resnet, "MODEL.ROI_BOX_HEAD.FC_DIM", 32])
    assert "CAPDET" not in cfg
    model = build_model(cfg)
    target = Instances((64, 64), gt_boxes=Boxes(torch.tensor([[8.0, 8, 40, 48]])), gt_classes=torch.tensor([7]))
    batch = [{"image": 110 + torch.randn(3, 64, 64), "instances": target}]
    optimizer, history = torch.optim.Adam(model.roi_heads.parameters(), lr=0.01), []
    with EventStorage():
        for _ in range(10):
            losses = model(batch)
            optimizer.zero_grad()
            sum(losses.values()).backward()
            optimizer.step()
            history.append(losses["loss_mil"].item())
    assert history[-1] < history[0] / 2


def test_the_mapper_works_in_detectron2s_own_loader(narrow_resnet, tiny_settings, val_scenes):
    register_caption_dataset("own", val_scenes / "images", val_scenes / "captions.json", val_scenes / "classes.txt")
    cfg = stock_fpn(narrow_resnet)
    add_capdet_config(cfg)
    classes = len((val_scenes / "classes.txt").read_text().splitlines())
    override(cfg, [*tiny_settings, "MODEL.ROI_HEADS.NUM_CLASSES", classes])
    cfg.DATASETS.TRAIN = ("own",)
    batch = next(iter(build_detection_train_loader(cfg, mapper=PseudoGTMapper(cfg))))
    for photo in batch:
        assert min(photo["image"].shape[1:]) == 96
        assert photo["instances"].gt_photo_labels.shape[1] == classes
    with EventStorage():
        assert build_model(cfg)(batch)["loss_mil"] > 0


def test_the_lazy_config_trains_and_predicts(tiny_settings, val_scenes):
    cfg = LazyConfig.load(str(SHIPPED / "plugins" / "lazy_r50_fpn.py"))
    classes = (val_scenes / "classes.txt").read_text().splitlines()
    data = cfg.dataloader.train
    data.dataset.update(images=str(val_scenes / "images"), captions=str(val_scenes / "captions.json"))
    data.dataset.update(classes=classes, overrides=tiny_settings)
    data.mapper.augmentations[0].short_edge_length = 64
    cfg.model.roi_heads.update(num_classes=len(classes), batch_size_per_image=8)
    cfg.model.roi_heads.box_head.fc_dims, cfg.model.roi_heads.box_predictor.input_shape = [16], 16
    cfg.model.proposal_generator.post_nms_topk = (50, 10)
    cfg.optimizer.params.model = model = instantiate(cfg.model)
    assert isinstance(model.roi_heads.box_predictor, FactorizedOutputLayers)
    loader = iter(instantiate(data))  # Detectron2 0.6 never yields a batch from a second iterator.
    trainer = SimpleTrainer(model, loader, instantiate(cfg.optimizer))
    trainer.train(0, 2)
    assert trainer.storage.latest()["loss_mil"][0] > 0
    assert instantiate(cfg.lr_multiplier)(0.5) == pytest.approx(0.5)
    assert len(model.eval()(next(loader))[0]["instances"])


def test_a_mask_model_is_scored_on_boxes_where_the_truth_has_no_masks(tiny_config, narrow_resnet, val_scenes):
    cfg = tiny_config("plugins/mask_r50_fpn", *narrow_resnet, "TEST.DETECTIONS_PER_IMAGE", 1)
    cfg.CAPDET.DATASETS += [{"name": "val", "images": val_scenes / "images", "boxes": val_scenes / "instances.json"}]
    cfg.DATASETS.TEST = ("val",)
    cfg = prepare(cfg).cfg
    assert list(Trainer.test(cfg, build_model(cfg))) == ["bbox"]
