import pytest
import timm
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model

from capdet_d2 import CapdetError
from capdet_d2.config_files import load_config
from capdet_d2.engine.checkpoints import SafeCheckpointer

R18 = [
    *("MODEL.WEIGHTS", "hub://timm/resnet18.a1_in1k", "MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64),
    *("MODEL.FPN.OUT_CHANNELS", 8, "MODEL.ROI_BOX_HEAD.FC_DIM", 8),
]


def loaded(name, overrides=(), checkpointer=SafeCheckpointer):
    cfg = load_config(f"plugins/{name}", [*overrides, "MODEL.DEVICE", "cpu"])
    model = build_model(cfg).eval()
    checkpointer(model).load(cfg.MODEL.WEIGHTS)
    return model


def assert_equals_timm(name, model, last_stage):
    reference = timm.create_model(name, pretrained=True).eval()
    pixels = torch.rand(3, 64, 96, generator=torch.Generator().manual_seed(0))
    mean, std = (torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        found = last_stage(model.preprocess_image([{"image": 255 * pixels}]).tensor)
        torch.testing.assert_close(found, reference.forward_features(((pixels - mean) / std)[None]), atol=2e-3, rtol=0)


def test_a_c4_model_computes_timms_features_with_res5_in_its_head():
    model = loaded("r50_c4")
    assert_equals_timm("resnet50.a1_in1k", model, lambda x: model.roi_heads.res5(model.backbone(x)["res4"]))


def test_detectron2s_own_checkpointer_fills_an_fpn():
    model = loaded("r50_fpn", R18, DetectionCheckpointer)
    assert_equals_timm("resnet18.a1_in1k", model, lambda x: model.backbone.bottom_up(x)["res5"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["MODEL.RESNETS.STRIDE_IN_1X1", True, *R18[-4:]], "STRIDE_IN_1X1"),
        ([*R18, "INPUT.FORMAT", "BGR"], "RGB"),
        ([*R18, "MODEL.PIXEL_STD", [1.0, 1.0, 1.0]], r"PIXEL_STD \[58.395"),
        ([*R18, "MODEL.RESNETS.DEPTH", 34], "another ResNet"),
        ([*R18, "MODEL.WEIGHTS", "hub://facebook/dinov2-with-registers-small"], "not a plain timm ResNet"),
    ],
)
def test_a_model_that_would_compute_something_else_is_refused(overrides, message):
    with pytest.raises(CapdetError, match=message):
        loaded("r50_fpn", overrides)


def test_training_starts_from_the_hubs_weights(tiny_config, train_and_predict):
    small = ["INPUT.MIN_SIZE_TRAIN", [64], "INPUT.MIN_SIZE_TEST", 64, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0]
    cfg = tiny_config("plugins/r50_fpn", *R18, *small, "SOLVER.MAX_ITER", 2, "DATALOADER.NUM_WORKERS", 0)
    train_and_predict(cfg)
    trained = torch.load(f"{cfg.OUTPUT_DIR}/model_final.pth", weights_only=True)["model"]
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert torch.equal(trained["backbone.bottom_up.stem.conv1.weight"], reference.conv1.weight)
