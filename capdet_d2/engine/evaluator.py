"""Detectron2's evaluators, for a dataset whose classes are spelled or ordered unlike the model's."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from detectron2.data import MetadataCatalog
from detectron2.evaluation import COCOEvaluator, DatasetEvaluator, PascalVOCDetectionEvaluator
from detectron2.utils import comm

from capdet_d2.data.datasets import dataset_dicts, is_voc
from capdet_d2.errors import CapdetError
from capdet_d2.progress import say
from capdet_d2.storage.files import written_in_place
from capdet_d2.text import match_names


class MatchedEvaluator(DatasetEvaluator):
    """VOC's metric for a dataset in VOC's layout, and COCO's for any other. `classes` are the model's."""

    def __init__(self, dataset_name: str, classes: Sequence[str], output_dir: str) -> None:
        self.stock = _stock_evaluator(dataset_name, output_dir)
        self.files = [Path(output_dir, name) for name in ("coco_instances_results.json", "instances_predictions.pth")]
        theirs = list(MetadataCatalog.get(dataset_name).thing_classes)
        classes = classes or theirs  # A model that was not trained from captions has the dataset's.
        matched = match_names(classes, theirs)
        self.their_ids = torch.tensor([theirs.index(matched[name]) if name in matched else -1 for name in classes])
        if unmatched := [name for name in theirs if name not in matched.values()]:
            say(f"The model has no class for these of {dataset_name}, which score 0: {', '.join(unmatched)}")

    def reset(self) -> None:
        self.stock.reset()

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        renamed = []
        for output in outputs:
            instances = output["instances"].to("cpu")
            instances.pred_classes = self.their_ids[instances.pred_classes]
            renamed.append({"instances": instances[instances.pred_classes >= 0]})
        self.stock.process(inputs, renamed)

    def evaluate(self) -> Any:
        with ExitStack() as held:
            for path in self.files if comm.is_main_process() else ():
                held.enter_context(written_in_place(path))
            return self.stock.evaluate()


def _stock_evaluator(dataset_name: str, output_dir: str) -> DatasetEvaluator:
    if is_voc(dataset_name):
        return PascalVOCDetectionEvaluator(dataset_name)
    dicts = dataset_dicts(dataset_name)
    if any("captions" in entry and "annotations" not in entry for entry in dicts):
        raise CapdetError(f"{dataset_name} has captions and no boxes, so it cannot be in DATASETS.TEST.")
    # Left to itself, the evaluator scores a model's masks even where the truth has none.
    has_masks = any("segmentation" in box for entry in dicts for box in entry.get("annotations", ()))
    return COCOEvaluator(dataset_name, tasks=None if has_masks else ("bbox",), output_dir=output_dir)
