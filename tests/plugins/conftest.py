import json

import pytest
import torch

from capdet_d2 import Detector, train


@pytest.fixture(scope="session")
def narrow_resnet():
    """KEY VALUE pairs that keep R50's layout and make it quick."""
    sizes = {"STEM_OUT_CHANNELS": 8, "WIDTH_PER_GROUP": 2, "RES2_OUT_CHANNELS": 8}
    return [
        *(item for key, value in sizes.items() for item in (f"MODEL.RESNETS.{key}", value)),
        *("MODEL.WEIGHTS", "", "MODEL.FPN.OUT_CHANNELS", 8, "MODEL.ROI_MASK_HEAD.CONV_DIM", 8),
        *("MODEL.RESNETS.NORM", "BN", "MODEL.BACKBONE.FREEZE_AT", 0, "DATALOADER.NUM_WORKERS", 0),
        *("MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 16, "MODEL.RPN.POST_NMS_TOPK_TEST", 10),
        *("INPUT.MIN_SIZE_TRAIN", [96], "INPUT.MIN_SIZE_TEST", 96, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0),
    ]


@pytest.fixture(scope="session")
def glove_file(workspace):
    path = workspace / "vectors.txt"
    table = torch.randn(3, 8, generator=torch.Generator().manual_seed(0)).tolist()
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(("a", "the", "and"), table, strict=True)]
    path.write_text("\n".join(lines))
    return str(path)


@pytest.fixture
def train_and_predict(val_scenes):
    """Trains a config, checks its predictions on a photo, and returns the last logged values and those predictions."""

    def run(cfg):
        folder = train(cfg).path
        logged = json.loads((folder / "metrics.json").read_text().splitlines()[-1])
        detector = Detector.load(folder)
        (found,) = detector.predict([min((val_scenes / "images").iterdir())], threshold=0)
        assert len(found) and found.pred_boxes.inside_box(found.image_size, 1).all()
        assert found.pred_classes.max() < len(detector.classes)
        assert found.scores.min() >= 0 and found.scores.max() <= 1
        return logged, found

    return run
