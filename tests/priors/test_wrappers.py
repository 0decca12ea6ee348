import pytest
import torch
from detectron2.data.detection_utils import read_image
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators, inference_on_dataset
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import nn

from capdet_d2.errors import CapdetError
from capdet_d2.priors.prior import Prior
from capdet_d2.priors.settings import Rule
from capdet_d2.priors.wrappers import EvaluatorWithPrior, ModelWithPrior, Rescorer


class Model(nn.Module):
    """Finds each of `classes` once in every photo, in a box as wide as the class's number."""

    def __init__(self, classes):
        super().__init__()
        self.classes = torch.arange(classes)

    def forward(self, inputs):
        if self.training:
            return {"loss": torch.tensor(1.0)}
        fields = {"pred_boxes": Boxes(self.classes[:, None] * torch.tensor([0, 0, 1, 1])), "pred_classes": self.classes}
        return [{"instances": Instances((300, 400), scores=0.9 - self.classes / 100, **fields)} for _ in inputs]


class Recorder(DatasetEvaluator):
    def __init__(self, name):
        self.name = name

    def reset(self):
        self.scores = []

    def process(self, inputs, outputs):
        self.scores += [own["instances"].scores.tolist() for own in outputs]

    def evaluate(self):
        return {self.name: self.scores}


@pytest.fixture(scope="module")
def prior(prior_file):
    return Prior.load(prior_file)


@pytest.fixture
def photo(val_scenes):
    return {"file_name": str(val_scenes / "images/00001.jpg")}


def test_a_wrapped_model_is_rescored_best_first_and_trains_as_before(prior, photo):
    names = list(prior.classes)[::-1]
    model = ModelWithPrior(Model(len(names)).eval(), prior, names)
    found, plain = (own["instances"] for own in model([photo | {"captions": f"A {names[1]}."}, photo]))
    gains = found.scores[found.pred_classes.argsort()] - plain.scores[plain.pred_classes.argsort()]
    assert (gains > 0).nonzero().tolist() == [[1]]
    assert (found.scores.diff() <= 0).all()
    assert found.pred_boxes.tensor[:, 2].tolist() == found.pred_classes.tolist()
    assert model.train()([photo]) == {"loss": 1}


def test_a_wrapped_evaluator_sees_what_a_wrapped_model_gives_and_others_do_not(prior, prior_file, photo):
    names, model, batches = list(prior.classes), Model(len(prior.classes)).eval(), [[photo, photo], [photo]]
    evaluators = DatasetEvaluators([EvaluatorWithPrior(Recorder("with"), prior_file, names), Recorder("without")])
    seen = inference_on_dataset(model, batches, evaluators)
    assert seen["with"] == inference_on_dataset(ModelWithPrior(model, prior, names), batches, Recorder("own"))["own"]
    assert seen["without"] == [model([photo])[0]["instances"].scores.tolist()] * 3 != seen["with"]


@pytest.mark.parametrize("order", ["BGR", "RGB"])
def test_pixels_give_what_their_file_gives(prior, photo, tmp_path, order):
    path, names = tmp_path / "new.png", list(prior.classes)
    Image.open(photo["file_name"]).save(path)
    image = torch.from_numpy(read_image(str(path), order).copy()).permute(2, 0, 1)
    model = ModelWithPrior(Model(len(names)).eval(), prior, names, rule=Rule(neighbours=5), input_format=order)
    from_file, from_pixels = (own["instances"] for own in model([{"file_name": path}, {"image": image}]))
    assert from_pixels.scores.tolist() == pytest.approx(from_file.scores.tolist())


def test_a_photo_may_have_or_keep_no_detections(prior, photo):
    names = list(prior.classes)
    assert not len(ModelWithPrior(Model(0).eval(), prior, names)([photo])[0]["instances"])
    model = ModelWithPrior(Model(len(names)).eval(), prior, names, rule=Rule("mentioned"))
    assert not len(model([photo | {"captions": ["Nothing."]}])[0]["instances"])


def test_misuse_is_explained(prior, photo):
    names, outputs = list(prior.classes), Model(len(prior.classes)).eval()([photo])
    with pytest.raises(CapdetError, match="only 2 names"):
        Rescorer(prior, names[:2])([photo], outputs)
    with pytest.raises(CapdetError, match="needs the photo"):
        Rescorer(prior, names)([{}], outputs)
    with pytest.raises(CapdetError, match='no "instances"'):
        Rescorer(prior, names)([photo], [{"sem_seg": None}])
    with pytest.raises(CapdetError, match="BGR or RGB"):
        Rescorer(prior, names, input_format="YUV")
