"""DINOv2 in OpenVINO, against transformers' own."""

import multiprocessing
import pickle
import subprocess
import sys

import pytest
import torch
import transformers
from PIL import Image

from capdet_d2.config_files import load_config
from capdet_d2.encoders import dinov2
from capdet_d2.encoders.compiled import has_int8
from capdet_d2.encoders.vision import VisionEncoder, build_encoder
from capdet_d2.errors import CapdetError
from capdet_d2.threads import side_by_side

PARTS = {"middle_layers": [1, 2], "instance_heads": [(2, 1), (1, 0)]}


def save_model(folder, kind="Dinov2WithRegisters", **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14, "image_size": 70}
    model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes, **settings))
    for weight in model.parameters():  # Biases start at 0 and scales at 1, which would hide a wrong fold.
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    transformers.BitImageProcessor(image_mean=[0.3, 0.5, 0.6], image_std=[0.2, 0.3, 0.4]).save_pretrained(folder)
    return str(folder)


def pixels(rows=3, columns=7, count=2):
    return torch.randint(256, (count, 3, 14 * rows, 14 * columns), generator=torch.Generator().manual_seed(1)).byte()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("tiny"))


@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters"])
def test_it_gives_the_features_of_transformers_under_the_same_identity(tmp_path, kind):
    name = save_model(tmp_path, kind)
    ours, theirs = (VisionEncoder(name, precision="float32", runtime=own, **PARTS) for own in ("openvino", "torch"))
    assert ours.compiled and not theirs.compiled
    assert (ours.widths, ours.identity) == (theirs.widths, theirs.identity)
    for shape in ((3, 7), (5, 5), (8, 2)):
        torch.testing.assert_close(ours(pixels(*shape)), theirs(pixels(*shape)), atol=1e-3, rtol=1e-3)


def test_a_model_of_another_build_is_left_to_transformers(tmp_path):
    encoder = VisionEncoder(save_model(tmp_path, use_swiglu_ffn=True), precision="int8", runtime="openvino")
    assert not encoder.compiled and "int8" not in encoder.identity
    assert encoder(pixels())[0].shape == (2, 3, 7, 32)


def test_the_default_encoder_stays_close_in_8_bits(val_scenes):
    if not has_int8():
        pytest.skip("needs a processor with VNNI")
    rough, exact = (
        build_encoder(load_config("default", ["MODEL.DEVICE", "cpu", "CAPDET.ENCODER.PATCHES", 96, *settings]))
        for settings in (["CAPDET.PRECISION", "int8"], ["CAPDET.PRECISION", "float32", "CAPDET.RUNTIME", "torch"])
    )
    assert "int8" in rough.identity
    scene = exact.pixels(Image.open(min((val_scenes / "images").iterdir())))[None]
    for part, true in zip(*(exact.split(own(scene)[0].float()) for own in (rough, exact)), strict=True):
        assert (part - true).norm() < 0.2 * true.norm()
    assert rough(torch.zeros_like(scene))[0].isfinite().all()


def test_a_compiled_graph_is_kept_and_a_damaged_one_is_replaced(tiny, tmp_path, monkeypatch):
    if not has_int8():
        pytest.skip("needs a processor with VNNI")
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path))
    built, graph = [], dinov2.CompiledDinov2._graph
    monkeypatch.setattr(dinov2.CompiledDinov2, "_graph", lambda self: built.append(1) or graph(self))

    def features(**parts):
        return VisionEncoder(tiny, precision="int8", **parts)(pixels())[0]

    first = features(**PARTS)
    assert features(**PARTS).equal(first) and len(built) == 1
    (kept,) = (tmp_path / "compiled").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9] + bytes(range(9)))
    assert features(**PARTS).equal(first) and len(built) == 2
    assert features().shape[-1] == 32
    monkeypatch.setenv("CAPDET_CACHE", str(kept))  # No folder can be made there.
    assert features(**PARTS).equal(first)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_copies_and_forked_workers_get_the_same_features(tiny, request):
    encoder, photos = VisionEncoder(tiny, precision="float32"), [pixels(rows, 4, 1) for rows in range(2, 10)]
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(2)
    expected = list(map(encoder, photos))
    torch.testing.assert_close(list(side_by_side(encoder, photos)), expected)
    torch.testing.assert_close(pickle.loads(pickle.dumps(encoder))(photos[0]), expected[0])
    if "fork" in multiprocessing.get_all_start_methods():
        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
        loader = torch.utils.data.DataLoader(photos, collate_fn=lambda own: encoder(own[0]), **options)
        torch.testing.assert_close(list(loader), expected)


def test_openvino_is_imported_without_its_usage_reports():
    code = (
        "import sys; from capdet_d2.extras import optional; optional('openvino', '').convert_model; print(*sys.modules)"
    )
    start = "import __main__; __main__.__file__ = 'capdet'"  # As the command, which does not wait for torch.
    modules = subprocess.check_output([sys.executable, "-c", f"{start}; {code}"], text=True).split()
    assert "openvino" in modules and not [name for name in modules if name.startswith("openvino_telemetry")]


def test_an_unknown_runtime_is_refused(tiny):
    with pytest.raises(CapdetError, match="auto, torch or openvino"):
        VisionEncoder(tiny, runtime="tensorrt")
