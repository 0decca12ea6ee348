import copy

import pytest
import torch
from PIL import Image, ImageDraw
from torchvision.ops import box_iou

from capdet_d2.config_files import load_config
from capdet_d2.encoders.vision import IMAGENET, Parts
from capdet_d2.pipeline.photos import gather_photos
from capdet_d2.pipeline.prepare import open_store
from capdet_d2.pipeline.segments import outline_real_boxes
from capdet_d2.segments.distinct import Segments
from capdet_d2.segments.prompts import SIDE, Questions, ask, odd_points
from capdet_d2.segments.segmenter import Outlines, build_segmenter
from capdet_d2.storage.stages import Timings

DISCS = torch.tensor([[20.0, 70, 80, 130], [80, 70, 140, 130], [140, 70, 200, 130]])


@pytest.fixture(scope="module")
def segmenter():
    settings = load_config().CAPDET.BOXES.SEGMENTER
    return build_segmenter(settings, torch.float32, torch.device("cpu"))


@pytest.fixture(scope="module")
def pixels(segmenter):
    photo = Image.new("RGB", (224, 224), "wheat")
    for box in DISCS.tolist():
        ImageDraw.Draw(photo).ellipse(box, "firebrick", "black", 2)
    return segmenter.pixels(photo)


def test_outlines_are_those_of_the_library_s_own_forward(segmenter, pixels):
    points, boxes = torch.tensor([[0.2, 0.45], [0.5, 0.1]]), DISCS[1:] / 224
    photo = segmenter.unpacked(segmenter.embed([pixels]))
    answers = [segmenter.outline(photo, prompts[None]) for prompts in (points, boxes)]
    own = Outlines(*(torch.cat(field, dim=1)[0] for field in zip(*answers, strict=True)))
    mean, std = (255 * torch.tensor(values)[:, None, None] for values in IMAGENET.values())
    prompts = {"input_points": 448 * points[None, :, None]}, {"input_boxes": 448 * boxes[None]}
    library = copy.deepcopy(segmenter.model)
    library.set_attn_implementation("sdpa")
    theirs = [library(pixel_values=((pixels - mean) / std)[None], **prompt) for prompt in prompts]
    masks = torch.cat([output.pred_masks[0] for output in theirs]) > 0
    assert ((own.logits > 0) == masks).float().mean() > 0.998
    torch.testing.assert_close(own.quality, torch.cat([output.iou_scores[0] for output in theirs]), atol=0.02, rtol=0)


def test_touching_objects_under_one_map_each_get_a_segment(segmenter, pixels):
    maps, plain = torch.zeros(1, 16, 16), torch.zeros(16, 16, 4)
    maps[0, 5:9, 1:15] = 1
    questions = Questions.of(maps, torch.zeros(0, 4), Parts(*[plain] * 4))
    (outlines,) = ask(segmenter, segmenter.unpacked(segmenter.embed([pixels])), [questions], 32)
    assert box_iou(DISCS / 224, Segments.of(outlines).boxes()).amax(1).min() > 0.8


def test_a_batch_answers_each_photo_as_it_is_answered_alone(tiny_config):
    torch.manual_seed(0)
    segmenter = build_segmenter(tiny_config().CAPDET.BOXES.SEGMENTER, torch.float32, torch.device("cpu"))
    photos = list(torch.randint(256, (3, 3, 64, 64), dtype=torch.uint8))
    wanted = torch.rand(3, SIDE**2) * torch.tensor(
        [[1], [0], [1]]
    )  # The second has nothing to explain, and leaves early.
    boxes = (torch.rand(count, 4).sort().values for count in (2, 0, 5))
    questions = list(map(Questions, wanted, torch.rand(3, 16, 2), boxes))
    embeddings = segmenter.embed(photos)
    together = list(ask(segmenter, segmenter.unpacked(embeddings), questions, 32))
    assert [len(own.quality) for own in together] == [32 + 16 + 2, 16 + 16, 32 + 16 + 5]
    for photo, embedding, own, outlines in zip(photos, embeddings, questions, together, strict=True):
        torch.testing.assert_close(segmenter.embed([photo])[0], embedding, atol=1, rtol=0)
        (alone,) = ask(segmenter, segmenter.unpacked([embedding]), [own], 32)
        torch.testing.assert_close(outlines.logits, alone.logits, atol=1e-4 * float(alone.logits.std()), rtol=1e-3)


def test_the_first_odd_point_is_a_small_thing_that_the_map_leaves_out():
    torch.manual_seed(0)
    patches = torch.randn(2, 64)[(torch.arange(12) < 6).long()].expand(10, 12, 64).clone()
    patches[7, 2] = 3 * torch.randn(64)
    first = odd_points(Parts(patches, patches, patches, patches), torch.zeros(10, 12))[0]
    assert first.tolist() == pytest.approx([2.5 / 12, 7.5 / 10], abs=0.01)


def test_equal_answers_become_one_segment_with_their_votes():
    logits = torch.full((3, 3, 16, 16), -5.0)
    logits[:, 2, 2:10, 4:12], logits[0, 1, 2:6, 4:12], logits[1, 0, 12:, :4] = 5, 5, 5
    quality = torch.tensor([[0.9, 0.5, 0.9], [0.1, 0.9, 0.8], [0.9, 0.9, 0.7]])
    found = Segments.from_record(Segments.of(Outlines(logits, quality)).to_record())
    assert (16 * found.boxes()).tolist() == [[4, 2, 12, 10], [4, 2, 12, 6]]
    assert found.votes.tolist() == [3, 1]


def test_real_boxes_get_the_same_masks_in_batches(tiny_config, val_scenes, tmp_path, monkeypatch):
    cfg = tiny_config("default", "CAPDET.PRECISION", "float32")
    cfg.CAPDET.DATASETS = [
        {"name": "boxed", "images": str(val_scenes / "images"), "boxes": str(val_scenes / "instances.json")}
    ]
    cfg.DATASETS.TRAIN = ("boxed",)
    store, photos = open_store(cfg, gather_photos(cfg), Timings())
    for entry in photos.entries:
        for box in entry.boxes:
            box.pop("segmentation", None)
    found = []
    for size in (1, 5):
        monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / str(size)))
        monkeypatch.setattr("capdet_d2.pipeline.segments.batch_size", lambda _, size=size: size)
        found.append(torch.cat(list(outline_real_boxes(cfg, photos, store, Timings()).values())))
    assert found[0].any() and (found[0] == found[1]).float().mean() > 0.99
