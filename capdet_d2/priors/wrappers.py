"""A prior on any Detectron2 model or evaluator."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.evaluation import DatasetEvaluator
from PIL import Image
from torch import nn

from capdet_d2.errors import CapdetError
from capdet_d2.priors.estimator import apply_weights
from capdet_d2.priors.prior import Prior, Query
from capdet_d2.priors.settings import DEFAULT_RULE, Rule

Batch = list[dict[str, Any]]


class Rescorer:
    """Turns a model's inputs and outputs into new outputs. `classes` are the names of its `pred_classes`.

    An input needs a "file_name", or else an "image" in `input_format`. It may have "captions".
    """

    def __init__(
        self, prior: Prior | str | Path, classes: Sequence[str], rule: Rule = DEFAULT_RULE, input_format: str = "BGR"
    ) -> None:
        if input_format not in ("BGR", "RGB"):
            raise CapdetError(f"input_format must be BGR or RGB, not {input_format!r}.")
        self.prior = prior if isinstance(prior, Prior) else Prior.load(prior)
        self.columns = self.prior.columns(list(classes))
        self.rule, self.input_format = rule, input_format

    def __call__(self, inputs: Batch, outputs: Batch) -> Batch:
        weights = self.prior.weights([self._query(own) for own in inputs], self.rule, keep_features=False)
        return [self._rescored(output, own[self.columns]) for output, own in zip(outputs, weights, strict=True)]

    def _query(self, inputs: dict[str, Any]) -> Query:
        captions = inputs.get("captions")
        captions, tagged = [captions] if isinstance(captions, str) else captions, inputs.get("tagged", False)
        if "file_name" in inputs:
            return Query(Path(inputs["file_name"]), captions, tagged)
        if "image" not in inputs:
            raise CapdetError('The prior needs the photo: give each input a "file_name" or an "image".')
        pixels = inputs["image"].flip(0) if self.input_format == "BGR" else inputs["image"]
        return Query(Image.fromarray(pixels.permute(1, 2, 0).byte().cpu().numpy()).copy, captions, tagged)

    def _rescored(self, output: dict[str, Any], weights: np.ndarray) -> dict[str, Any]:
        if "instances" not in output:
            raise CapdetError(f'The prior rescores detections, and the model gives no "instances": only {[*output]}.')
        instances = output["instances"]
        classes = instances.pred_classes.cpu().numpy()
        if classes.max(initial=0) >= len(weights):
            raise CapdetError(
                f"The model predicts class {classes.max()}, but only {len(weights)} names were given. "
                "Give the names of all its classes, in its order."
            )
        kept, scores = apply_weights(instances.scores.detach().double().cpu().numpy(), weights[classes])
        order = np.argsort(-scores, kind="stable")
        instances = instances[torch.from_numpy(kept[order]).to(instances.scores.device)]
        instances.scores = torch.from_numpy(scores[order]).to(instances.scores)
        return output | {"instances": instances}


class ModelWithPrior(nn.Module):
    """`model`, rescored at inference and unchanged in training. Load its weights first. See `Rescorer`."""

    def __init__(self, model: nn.Module, prior: Prior | str | Path, classes: Sequence[str], **options: Any) -> None:
        super().__init__()
        self.model, self.rescorer = model, Rescorer(prior, classes, **options)
        self.training = model.training

    def forward(self, inputs: Batch) -> Any:
        outputs = self.model(inputs)
        return outputs if self.model.training else self.rescorer(inputs, outputs)


class EvaluatorWithPrior(DatasetEvaluator):
    """`evaluator`, on rescored outputs. Evaluators beside it still see the model's own. See `Rescorer`."""

    def __init__(
        self, evaluator: DatasetEvaluator, prior: Prior | str | Path, classes: Sequence[str], **options: Any
    ) -> None:
        self.evaluator, self.rescorer = evaluator, Rescorer(prior, classes, **options)

    def reset(self) -> None:
        self.evaluator.reset()

    def process(self, inputs: Batch, outputs: Batch) -> None:
        self.evaluator.process(inputs, self.rescorer(inputs, outputs))

    def evaluate(self) -> Any:
        return self.evaluator.evaluate()
