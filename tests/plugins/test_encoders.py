"""Each family lays out its features in its own way. Small random members stand in for the large ones."""

import json

import huggingface_hub
import pytest
import timm
import torch
import transformers
from PIL import Image

from capdet_d2 import CapdetError
from capdet_d2.encoders.hub import HubModel
from capdet_d2.encoders.store import FeatureStore
from capdet_d2.encoders.vision import VisionEncoder
from capdet_d2.storage.files import file_digest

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
        transformers.BitImageProcessor().save_pretrained(folder)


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


@pytest.mark.parametrize("bias", ["use_relative_position_bias", "use_shared_relative_position_bias"])
def test_beit_keeps_its_position_bias(bias, tmp_path):
    torch.manual_seed(0)
    model = transformers.BeitModel(transformers.BeitConfig(**SMALL, image_size=64, **{bias: True})).eval()
    for weights in model.parameters():
        torch.nn.init.normal_(weights)
    model.save_pretrained(tmp_path)
    transformers.BitImageProcessor(image_mean=[0] * 3, image_std=[1] * 3).save_pretrained(tmp_path)
    encoder, pixels = VisionEncoder(str(tmp_path), precision="float32"), torch.rand(1, 3, 64, 64)
    expected = model(pixels).last_hidden_state[:, 1:]
    torch.testing.assert_close(encoder(255 * pixels)[0].flatten(1, 2), expected, atol=1e-3, rtol=1e-3)
    assert bias in encoder.identity


def test_a_photo_that_was_edited_after_its_digest_is_not_stored(tmp_path):
    save_random("vit", tmp_path / "vit")
    photo = tmp_path / "photo.png"
    Image.new("RGB", (32, 32), "red").save(photo)
    store = FeatureStore("features", VisionEncoder(str(tmp_path / "vit"), patches=4), [photo], [file_digest(photo)])
    Image.new("RGB", (32, 32), "blue").save(photo)
    for read in (store.fill, lambda: store.grid(0), lambda: store.photo(0)):
        with pytest.raises(CapdetError, match=r"photo\.png was changed"):
            read()
    assert not store.entries.path(0).exists()


@pytest.mark.parametrize("loader", ["AutoConfig", "AutoModel", "AutoTokenizer"])
def test_no_loader_offers_to_run_a_folder_s_code(loader, tmp_path, monkeypatch):
    code = {"AutoConfig": "own.Own", "AutoModel": "own.Own", "AutoTokenizer": ["own.Own", None]}
    for name in ("config.json", "tokenizer_config.json"):
        (tmp_path / name).write_text(json.dumps({"model_type": "own", "auto_map": code}))
    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "no")
    with pytest.raises(CapdetError, match="code of its own"):
        HubModel.find(str(tmp_path)).load(getattr(transformers, loader).from_pretrained)
    assert not asked


def test_a_config_that_names_kernels_to_download_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"vision_config": {"_attn_implementation": "some/kernels"}}))
    with pytest.raises(CapdetError, match="code of its own"):
        HubModel.find(str(tmp_path)).load(lambda *arguments, **options: None)


def test_offline_a_downloaded_model_asks_nothing_and_another_fails_at_the_first_try(tmp_path, monkeypatch):
    save_random("vit", tmp_path / "models--some--vit/snapshots" / (revision := "a" * 40))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    tries = []

    def no_network(client, request, **options):
        if "/some/" in str(request.url):
            tries.append(request)
        raise OSError("Network is unreachable")

    monkeypatch.setattr(type(huggingface_hub.get_session()), "send", no_network)
    assert VisionEncoder("some/vit", revision=revision).widths[0] == SMALL["hidden_size"]
    assert not tries
    with pytest.raises(CapdetError, match="cannot be reached"):
        HubModel.find("some/other")
    assert len(tries) == 1


def test_an_old_pytorch_is_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.1"))
    with pytest.raises(CapdetError, match=r"PyTorch 2\.6 or later"):
        VisionEncoder("any")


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
