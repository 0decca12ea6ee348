"""Detectors trained on human boxes, to measure against. They are never parts of ours.

found = OwlVit("bfloat16").detect(paths, ["dog", "kite"])  # for each photo, [(label, score, xywh), ...]
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert

from capdet_d2.boxes.geometry import take
from capdet_d2.encoders import attention
from capdet_d2.encoders.hub import HubModel, choose_dtype
from capdet_d2.encoders.vision import stack_pixels, to_pixels
from capdet_d2.errors import CapdetError
from capdet_d2.inference.batches import in_batches
from capdet_d2.readers import load_photo
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import PhotoStage, Stage
from capdet_d2.text import match_names
from capdet_d2.threads import decoded_ahead

MOST_DETECTIONS = 100  # As many as COCO's evaluation reads.
# Normalised pixels [B, 3, H, W] -> scores [B, boxes, classes], and boxes as centre and size in shares of the photo.
Scorer = Callable[[Tensor], tuple[Tensor, Tensor]]


class Detection(NamedTuple):
    label: int  # An index into the class names.
    score: float
    bbox: list[float]  # x, y, width, height in the upright photo's pixels.


class Peer(ABC):
    """`dtype` is auto, float32 or bfloat16."""

    title: ClassVar[str]
    hub_name: ClassVar[str]

    def __init__(self, dtype: str = "auto", device: str = "cpu") -> None:
        self.source = HubModel.find(self.hub_name)
        self.device = torch.device(device)
        self.dtype = choose_dtype(dtype, self.device)
        self._scorers: dict[tuple[str, ...], Scorer] = {}

    def detect(
        self, paths: Sequence[Path], class_names: Sequence[str], *, cached: bool = True
    ) -> list[list[Detection]]:
        """Each photo's best pairs of a box and a class. To time the model, call it once, then with `cached=False`."""
        names = tuple(class_names)

        def compute(photos: list[Image.Image]) -> list[Record]:
            return [self._detect(photo, names) for photo in photos]

        if not cached:
            return [_as_detections(self._detect(load_photo(path), names)) for path in paths]
        stage = Stage(self.title, 2, self.source, self.dtype, names)
        keys = [file_digest(Path(path)) for path in paths]
        found = PhotoStage(stage, keys, lambda index: load_photo(paths[index]), compute)
        return list(found.collect(lambda _, record: _as_detections(record)))

    def detect_in_batches(self, paths: Sequence[Path], class_names: Sequence[str], size: int) -> list[list[Detection]]:
        """As one would on a GPU, with as many threads to decode as ours has. For a peer that has one input size."""
        input_size = self._input_size(1, 1)

        def load(path: Path) -> tuple[Tensor, tuple[int, int]]:
            photo = load_photo(path)
            return to_pixels(photo, *input_size), photo.size

        def detect(batch: list[tuple[Tensor, tuple[int, int]]]) -> list[list[Detection]]:
            pixels, sizes = zip(*batch, strict=True)
            return list(map(_as_detections, self._score(pixels, sizes, tuple(class_names))))

        return list(in_batches(detect, decoded_ahead(load, paths), size, lambda _: None, lambda _: 0))

    @abstractmethod
    def _input_size(self, width: int, height: int) -> tuple[int, int]:
        """Height and width."""

    @abstractmethod
    def _scorer(self, names: tuple[str, ...]) -> Scorer: ...

    def _load(self, architecture: Any) -> Any:
        return self.source.load(architecture.from_pretrained, dtype=self.dtype).to(self.device).eval()

    @cached_property
    def _mean_and_std(self) -> Tensor:
        from transformers.image_processing_base import ImageProcessingMixin

        settings = self.source.load(ImageProcessingMixin.get_image_processor_dict)[0]
        return 255 * torch.tensor([settings["image_mean"], settings["image_std"]])[:, :, None, None]

    def _detect(self, photo: Image.Image, names: tuple[str, ...]) -> Record:
        return self._score([to_pixels(photo, *self._input_size(*photo.size))], [photo.size], names)[0]

    @torch.no_grad()
    def _score(
        self, pixels: Sequence[Tensor], sizes: Sequence[tuple[int, int]], names: tuple[str, ...]
    ) -> list[Record]:
        if names not in self._scorers:
            self._scorers[names] = self._scorer(names)
        mean, std = self._mean_and_std.to(self.device)
        scores, boxes = self._scorers[names](((stack_pixels(pixels, self.device) - mean) / std).to(self.dtype))
        best, places = scores.flatten(1).topk(min(MOST_DETECTIONS, scores[0].numel()))
        corners = box_convert(take(boxes, places // len(names)).float(), "cxcywh", "xyxy").clamp(0, 1).cpu()
        boxes = box_convert(corners * torch.tensor(sizes).repeat(1, 2)[:, None], "xyxy", "xywh")
        labels, best = (places % len(names)).cpu(), best.cpu()
        return [
            {"labels": labels[index, :count], "scores": best[index, :count], "boxes": boxes[index, :count]}
            for index, count in enumerate(best.count_nonzero(1).tolist())
        ]


class OwlVit(Peer):
    """Finds any names, from one prompt each."""

    title = "OWL-ViT"
    hub_name = "google/owlvit-base-patch32"

    @cached_property
    def model(self) -> Any:
        from transformers import OwlViTForObjectDetection

        model = self._load(OwlViTForObjectDetection)
        attention.use_for(model.owlvit.vision_model)  # Our encoder's quicker kernel, so that timings compare fairly.
        return model

    def _input_size(self, width: int, height: int) -> tuple[int, int]:
        return (self.model.config.vision_config.image_size,) * 2

    def _scorer(self, names: tuple[str, ...]) -> Scorer:
        from transformers import AutoTokenizer

        prompts = [f"a photo of a {name}" for name in names]
        tokens = self.source.load(AutoTokenizer.from_pretrained)(
            prompts, padding="max_length", truncation=True, max_length=16, return_tensors="pt"
        ).to(self.device)
        # The model's own forward would embed the prompts again for every photo.
        queries = self.model.owlvit.text_projection(self.model.owlvit.text_model(**tokens).pooler_output)

        def score(pixels: Tensor) -> tuple[Tensor, Tensor]:
            grid = self.model.image_embedder(pixels)[0]
            patches = grid.flatten(1, 2)
            logits = self.model.class_predictor(patches, queries.expand(len(pixels), -1, -1))[0]
            return logits.float().sigmoid(), self.model.box_predictor(patches, grid)

        return score


class Detr(Peer):
    """Finds those of the names that are COCO's. It was trained on COCO's train2017."""

    title = "DETR-R50"
    hub_name = "facebook/detr-resnet-50"
    shorter_side = 480  # The smallest that it was trained at. Its published figures use 800.

    @cached_property
    def model(self) -> Any:
        from transformers import DetrForObjectDetection

        return self._load(DetrForObjectDetection).to(memory_format=torch.channels_last)

    def _input_size(self, width: int, height: int) -> tuple[int, int]:
        scale = self.shorter_side / max(min(width, height), 0.6 * max(width, height))
        return max(round(height * scale), 1), max(round(width * scale), 1)

    def _scorer(self, names: tuple[str, ...]) -> Scorer:
        own = {name: number for number, name in self.model.config.id2label.items()}
        matched = match_names(names, list(own))
        if unknown := [name for name in names if name not in matched]:
            raise CapdetError(f"{self.title} has no class for {', '.join(unknown)}. Leave them out.")
        columns = [own[matched[name]] for name in names]

        def score(pixels: Tensor) -> tuple[Tensor, Tensor]:
            output = self.model(pixel_values=pixels.contiguous(memory_format=torch.channels_last))
            # As in its own evaluation, a query gives one detection: that of its likeliest class.
            scores = output.logits.float().softmax(-1)[..., :-1]
            return (scores * (scores == scores.amax(-1, keepdim=True)))[..., columns], output.pred_boxes

        return score


def _as_detections(record: Record) -> list[Detection]:
    return list(map(Detection, *(record[name].tolist() for name in ("labels", "scores", "boxes"))))
