import json
import logging

import pytest
import torch
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from capdet_d2 import CapdetError, PseudoGTMapper, prepare
from capdet_d2.boxes.views import Viewer
from capdet_d2.encoders.store import decode
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.maps import PrototypeMaps
from capdet_d2.maps.triplet import RegionWordModel
from capdet_d2.maps.triplet_maps import match_captions


@pytest.fixture
def paper_config(tiny_config, glove_file, val_scenes, workspace):
    """paper.yaml on a GloVe file, with the true boxes as candidates, since EdgeBoxes is slow."""
    truth = json.loads((val_scenes / "instances.json").read_text())
    names = {image["id"]: image["file_name"] for image in truth["images"]}
    entries = [{"file_name": names[box["image_id"]], "bbox": box["bbox"]} for box in truth["annotations"]]
    entries += [{"file_name": name, "bbox": [0, 0, 20, 20]} for name in names.values()]
    (workspace / "proposals.json").write_text(json.dumps(entries))
    boxes = ["CAPDET.BOXES.PROPOSALS", "proposal_file", "CAPDET.BOXES.PROPOSAL_FILE", str(workspace / "proposals.json")]
    return lambda *overrides: tiny_config("paper", "CAPDET.TRIPLET.WORD_VECTORS", glove_file, *boxes, *overrides)


def test_the_papers_method_trains_with_mil_as_its_only_class_loss(tiny_config, train_and_predict):
    logged, _ = train_and_predict(tiny_config("paper", "CAPDET.BOXES.PROPOSAL_COUNT", 20))
    assert logged["loss_mil"] > 0
    assert "loss_cls" not in logged and "loss_triplet" not in logged


def test_a_glove_file_sets_the_words_width_and_retrieval_is_logged(paper_config, caplog, tmp_path):
    # Another file's content, so that the maps are not in the cache.
    (tmp_path / "own.txt").write_text(f"{tmp_path.parent.name} 1.0 2.0 3.0\n")
    with caplog.at_level(logging.INFO, "capdet_d2"):
        prepared = prepare(paper_config("CAPDET.TRIPLET.WORD_VECTORS", str(tmp_path / "own.txt")))
    assert "in-batch retrieval" in caplog.text
    assert build_model(prepared.cfg).backbone.map_model.matcher.word_embedding.embedding_dim == 3


def test_joint_training_trains_and_predicts(paper_config, train_and_predict):
    logged, _ = train_and_predict(paper_config("CAPDET.TRIPLET.JOINT_WEIGHT", 1.0))
    assert logged["loss_triplet"] > 0 and 0 <= logged["triplet/retrieval"] <= 1


def test_the_joint_loss_is_weighted_and_reaches_the_neck(paper_config):
    values = []
    for weight in (1.0, 3.0):
        prepared = prepare(paper_config("CAPDET.TRIPLET.JOINT_WEIGHT", weight))
        mapper = PseudoGTMapper(prepared.cfg, prepared={}, feature_flip="none")
        batch = [mapper(entry | {"captions": entry["captions"][:1]}) for entry in prepared.dicts[:4]]
        torch.manual_seed(0)
        model = build_model(prepared.cfg)
        with EventStorage():
            values.append(model(batch)["loss_triplet"])
    values[1].backward()
    assert values[1].item() == pytest.approx(3 * values[0].item())
    assert model.backbone.neck.features.weight.grad.abs().sum() > 0


def test_padding_and_photos_without_captions_change_no_loss():
    torch.manual_seed(0)
    matcher, regions, captions = RegionWordModel(4, torch.randn(5, 3)), torch.randn(4, 6, 4), [[0, 1], [2], [3, 4]]
    plain = match_captions(matcher, regions[:3, :4], captions, 0.5)
    padded = match_captions(matcher, regions, [*captions, []], 0.5, (torch.arange(6) < 4).expand(4, -1))
    torch.testing.assert_close(padded, plain)
    assert plain[0] > 0
    assert match_captions(matcher, regions, [[]] * 4, 0.5)[0] == 0


def test_joint_training_needs_the_papers_maps(tiny_config):
    with pytest.raises(CapdetError, match="TripletMaps"):
        build_model(tiny_config("default", "CAPDET.TRIPLET.JOINT_WEIGHT", 1.0))


def test_maps_at_several_resolutions_are_averaged_at_the_finest(tiny_config, val_scenes):
    cfg = tiny_config("paper", "CAPDET.MAPS.SCALES", [1.0, 2.0])
    encoder, (photo, size) = build_encoder(cfg), decode(min((val_scenes / "images").iterdir()))
    grid = encoder(encoder.pixels(photo, size)[None])[0][0].float()
    viewer = Viewer(cfg, PrototypeMaps({"ball": ()}, 1, encoder.widths[0]))
    maps = viewer.view(
        "", photo.copy, size, grid, lambda patches, _: torch.full((len(patches), 1), 1.0 * len(patches))
    ).maps
    coarse, fine = grid.shape[:2].numel(), maps.numel()
    assert fine == pytest.approx(4 * coarse, rel=0.25)
    torch.testing.assert_close(maps, torch.full_like(maps, (coarse + fine) / 2))
