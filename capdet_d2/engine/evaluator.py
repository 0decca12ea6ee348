"""Detectron2's COCO evaluator, for a dataset whose classes are spelled or ordered unlike the model's."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.data import MetadataCatalog
from detectron2.evaluation import COCOEvaluator

from capdet_d2.progress import say
from capdet_d2.text import match_names


class MatchedCOCOEvaluator(COCOEvaluator):
    def __init__(self, dataset_name: str, classes: Sequence[str], **kwargs: Any) -> None:
        super().__init__(dataset_name, **kwargs)
        theirs = list(MetadataCatalog.get(dataset_name).thing_classes)
        matched = match_names(classes, theirs)
        self.their_ids = torch.tensor([theirs.index(matched[name]) if name in matched else -1 for name in classes])
        if unmatched := [name for name in theirs if name not in matched.values()]:
            say(f"The model has no class for these of {dataset_name}, which score 0: {', '.join(unmatched)}")

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        renamed = []
        for output in outputs:
            instances = output["instances"].to("cpu")
            instances.pred_classes = self.their_ids[instances.pred_classes]
            renamed.append({"instances": instances[instances.pred_classes >= 0]})
        super().process(inputs, renamed)
