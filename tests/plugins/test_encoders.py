"""Each family lays out its features in its own way. Small random members stand in for the large ones."""

import pytest
import timm
import torch
import transformers

from capdet_d2 import CapdetError
from capdet_d2.encoders.vision import VisionEncoder

NO_EXTRAS = ["CAPDET.ENCODER.MIDDLE_LAYERS", [], "CAPDET.ENCODER.INSTANCE_HEADS", []]
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TRANSFORMERS = {
    "vit": SMALL,
    "clip_vision_model": SMALL,
    "siglip_vision_model": SMALL,
    "convnext": {"hidden_sizes": [8] * 4, "depths": [1] * 4},
    "swin": {"embed_dim": 4, "depths": [1] * 4, "num_heads": [1] * 4},
}
TIMM = {
    "vit_tiny_patch16_224": {"depth": 1},
    "vit_small_patch14_reg4_dinov2": {"depth": 1},
    "swin_tiny_patch4_window7_224": {"embed_dim": 6, "depths": [1] * 4, "num_heads": [1] * 4},
    "mobilenetv1_100": {},
}


def save_random(name, folder):
    torch.manual_seed(0)
    if name in TIMM:
        model = timm.create_model(name, **TIMM[name])
        timm.models._hub.save_for_hf(model, folder, model_args=TIMM[name], safe_serialization=True)
    else:
        config = transformers.AutoConfig.for_model(name, **TRANSFORMERS[name])
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        transformers.BitImageProcessorPil().save_pretrained(folder)


@pytest.mark.parametrize("name", [*TRANSFORMERS, *TIMM])
def test_a_change_in_one_corner_shows_in_that_corner(name, tmp_path):
    save_random(name, tmp_path)
    encoder = VisionEncoder(str(tmp_path), middle_layers=[1], precision="float32")
    side = encoder.patch_size
    pixels = 255 * torch.rand(1, 3, 15 * side, 21 * side).repeat(2, 1, 1, 1)
    pixels[1, :, -3 * side :, : 3 * side] = 255
    grids = encoder(pixels)[0]
    assert grids.shape == (2, 15, 21, sum(encoder.widths))
    for change in encoder.split(grids[0] - grids[1])[:2]:
        row, column = divmod(int(change.norm(dim=-1).argmax()), 21)
        assert row >= 10 and column < 5


@pytest.mark.parametrize("name", ["convnext", "swin", "mobilenetv1_100", "vit_tiny_patch16_224"])
def test_attention_heads_that_cannot_be_read_are_named(name, tmp_path):
    save_random(name, tmp_path)
    with pytest.raises(CapdetError, match="INSTANCE_HEADS"):
        VisionEncoder(str(tmp_path), instance_heads=[[1, 0]])(torch.zeros(1, 3, 64, 64))


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "timm/resnet18.a1_in1k"])
def test_an_encoder_by_name_trains_and_predicts(tiny_config, train_and_predict, name):
    logged, _ = train_and_predict(tiny_config("default", "CAPDET.ENCODER.NAME", name, *NO_EXTRAS))
    assert logged["loss_mil"] > 0


def test_a_plain_vit_trains_and_predicts(tiny_config, train_and_predict, tmp_path):
    save_random("vit", tmp_path / "vit")
    logged, _ = train_and_predict(tiny_config("default", "CAPDET.ENCODER.NAME", str(tmp_path / "vit"), *NO_EXTRAS))
    assert logged["loss_mil"] > 0
