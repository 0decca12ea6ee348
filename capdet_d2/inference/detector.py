"""A trained detector, for use from Python."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import Metadata
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.modeling import GeneralizedRCNN, build_model, detector_postprocess
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

import capdet_d2.modeling  # noqa: F401  (registers the parts)
from capdet_d2.boxes.selection import MASK_SIZE, Selected, View, select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import for_prediction
from capdet_d2.config_files import load_config, setting_pairs
from capdet_d2.encoders.store import DECODE_AT_LEAST
from capdet_d2.encoders.vision import VisionEncoder, build_encoder
from capdet_d2.errors import CapdetError
from capdet_d2.inference.inputs import image_input, reads_features
from capdet_d2.inference.objects import Objects, PhotoLike, upright_photo
from capdet_d2.inference.predictor import Finding, Predictor, Threshold
from capdet_d2.inference.result import Result, as_objects
from capdet_d2.inference.tiles import Tile, Tiling, check_tiles, crop, size_of, window_of
from capdet_d2.maps import MapModel
from capdet_d2.readers import ReadOptions, UnreadablePhoto, load_photo, photo_size
from capdet_d2.storage.records import Record, read_stored
from capdet_d2.storage.run_folder import RunFolder, RunInfo
from capdet_d2.threads import prefetched, side_by_side

PACKED_ENCODER = "encoder"  # The folder in which a packed run keeps an encoder that is not on the hub.
Overrides = Sequence[Any] | Mapping[str, Any]


class _Crop(NamedTuple):
    """The part `box` of a photo, as decoded and as the pixels that the model starts from."""

    photo: Image.Image
    box: Tile
    pixels: Tensor

    @property
    def size(self) -> tuple[int, int]:
        return size_of(self.box)


class Detector(Predictor[Result]):
    """Finds the run's classes, or any frequent word of its captions, from pixels alone.

    Get one from `Detector.train` or `Detector.load`.

    Attributes:
        classes: The names of the run's classes.
        thresholds: The lowest score that is kept by default, by class.
    """

    def __init__(self, cfg: CfgNode, info: RunInfo | None = None, weights: Record | None = None) -> None:
        if info is None:
            raise CapdetError("Get a detector from Detector.load(run) or Detector.train(images, captions, output=run).")
        cfg = for_prediction(cfg)
        self.cfg, self.info = cfg, info
        self.classes = [entry.name for entry in info.classes]
        self.thresholds = {entry.name: entry.threshold for entry in info.classes}
        self._word_threshold = info.word_threshold
        self._class_indices = {name: index for index, name in enumerate(self.classes)}
        weights = weights or read_stored(Path(cfg.MODEL.WEIGHTS))
        self.model = build_model(cfg).eval().requires_grad_(False)
        try:
            self.model.load_state_dict(weights)
        except RuntimeError:
            raise CapdetError(f"{cfg.MODEL.WEIGHTS} does not fit the run's config.yaml. Was either replaced?") from None
        self._tiling = Tiling.of(cfg.CAPDET.TILING)
        self._resize = T.AugmentationList(build_augmentation(cfg, is_train=False))

    @classmethod
    def train(
        cls,
        images: str | Path,
        captions: str | Path | None = None,
        *,
        output: str | Path,
        classes: str | Path | Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        boxes: str | Path | None = None,
        config: str | Path = "default",
        overrides: Overrides = (),
        overwrite: bool = False,
        **options: Any,
    ) -> "Detector":
        """Trains as `capdet train` does, with its progress, summary and report, and gives the detector.

        The same call goes on where it stopped, or finds the run finished.

        Args:
            images: The folder of photos.
            captions: The file of captions or tags. By default they are looked for in `images`.
            output: The folder for the run.
            classes: A list of names, a dict of their synonyms, or a classes file. By default from the captions.
            boxes: COCO, YOLO or VOC boxes for some of the photos.
            config: A shipped config's name, or a YAML file.
            overrides: Settings to change, such as `{"SEED": 1}`.
            overwrite: Replace another run that `output` holds.
            **options: How to read the captions. They are named as the flags are: `tags=True`, `encoding="cp1251"`.

        Example:
            from capdet_d2 import Detector

            detector = Detector.train("photos", "captions.csv", classes="classes.txt", output="runs/mine")
        """
        # Here, so that prediction imports no training.
        from capdet_d2.engine.whole_run import add_inputs, path_argument, train_and_report

        known = [field.name for field in fields(ReadOptions)]
        if unknown := options.keys() - known:
            raise CapdetError(
                f"Detector.train has no argument {min(unknown)}. Its options are {', '.join(known)}; "
                "settings go in `overrides`."
            )
        cfg = load_config(config, setting_pairs(overrides))
        add_inputs(cfg, images, captions, classes, boxes, ReadOptions(**options))
        cfg.OUTPUT_DIR = path_argument("output", output)
        return cls.load(train_and_report(cfg, overwrite=overwrite).path, ["MODEL.DEVICE", cfg.MODEL.DEVICE])

    @classmethod
    def load(cls, run: str | Path, overrides: Overrides = ()) -> "Detector":
        """The detector of a finished run. It uses a GPU if there is one.

        Args:
            run: The `output` of a training, or a folder from `capdet export --format hub`.
            overrides: Settings to change, as a dict or as a list of keys and values in turn.

        Example:
            detector = Detector.load("runs/mine", {"MODEL.DEVICE": "cpu"})
        """
        folder = RunFolder(run)
        if folder.path.suffix == ".onnx" and folder.path.is_file():
            raise CapdetError(f"{run} is an exported model, and no run. Load it with capdet_d2.OnnxDetector.")
        cfg = folder.config(setting_pairs(overrides))
        if cfg.CAPDET.ENCODER.NAME == PACKED_ENCODER and (folder.path / PACKED_ENCODER).is_dir():
            cfg.CAPDET.ENCODER.NAME = str(folder.path.absolute() / PACKED_ENCODER)
        return cls(cfg, folder.finished_info())

    @property
    def metadata(self) -> Metadata:
        """The class names, for Detectron2's `Visualizer`."""
        return Metadata(name="capdet", thing_classes=self.classes)

    def examine(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        classes: Sequence[str] | None = None,
        threshold: Threshold = None,
        tiles: int = 1,
        maps: Sequence[str] = (),
        masks: bool | None = None,
    ) -> Iterator[Finding | UnreadablePhoto]:
        check_tiles(tiles)
        if masks is None:
            masks = hasattr(getattr(self.model, "roi_heads", None), "mask_head")
        if masks and not self.cfg.MODEL.MASK_ON:
            raise CapdetError("This run was trained without masks. Train one with the default config to get them.")
        names = self._names(classes)
        words, mapped = self._word_indices(names), self._word_indices(maps)
        floors = torch.from_numpy(self._floors(names, threshold))

        def load(source: PhotoLike) -> list[_Crop] | UnreadablePhoto:
            try:
                return self._load(source, tiles)
            except UnreadablePhoto as error:
                return error

        def examine(crops: list[_Crop] | UnreadablePhoto) -> Finding | UnreadablePhoto:
            if isinstance(crops, UnreadablePhoto):
                return crops
            return self._examine(crops, names, words, floors, mapped, bool(masks))

        return side_by_side(examine, prefetched(load, [photos] if isinstance(photos, PhotoLike) else photos))

    def view(self, photo: PhotoLike, words: Sequence[str]) -> View:
        """Where the model sees each word in a photo, supposing that it is there.

        Args:
            photo: A file, a PIL image or an RGB array.
            words: Classes, or frequent words of the training captions.

        Example:
            maps = detector.view("photo.jpg", ["fish"]).maps  # [words, rows, columns]
        """
        (crop,) = self._load(photo)
        return self._view(crop, self._encode(crop), self._word_indices(words))

    def ranked_boxes(self, view: View) -> Selected:
        """The boxes that the view's maps give, best first, picked as pseudo boxes are."""
        settings = self.cfg.CAPDET.BOXES.clone()
        # A file lists only the training photos, and prediction does without the segmenter.
        instead = {"proposal_file": "edge_boxes", "segments": "instances"}
        settings.PROPOSALS = instead.get(settings.PROPOSALS, settings.PROPOSALS)
        settings.TOP_K *= len(view.maps)
        return select_boxes(view, settings)

    @cached_property
    def learned(self) -> Tensor:
        """For each class, whether it had a box to learn from. Any other can only be a false alarm."""
        return torch.tensor([entry.pseudo_boxes > 0 for entry in self.info.classes])

    @cached_property
    def _viewer(self) -> Viewer:
        own = getattr(self.model.backbone, "map_model", None)
        model = own or MapModel.from_record(read_stored(Path(self.cfg.CAPDET.MAPS.WEIGHTS)))
        return Viewer(self.cfg, model.to(self.cfg.MODEL.DEVICE))

    def _word_indices(self, classes: Sequence[str] | None) -> Tensor:
        names = self._names(classes)
        if set(names) <= self._class_indices.keys():
            return torch.tensor([self._class_indices[name] for name in names], dtype=torch.long)
        return self._viewer.model.find(names).cpu()

    def _known_as(self, names: Sequence[str]) -> Sequence[str]:
        indices = self._word_indices(names).tolist()
        return [
            self.classes[own] if own < len(self.classes) else name for name, own in zip(names, indices, strict=True)
        ]

    def _result(self, objects: Objects) -> Result:
        return Result.of(objects)

    def _load(self, source: PhotoLike, tiles: int = 1) -> list[_Crop]:
        """The whole photo, then its tiles."""
        if isinstance(source, str | Path) and reads_features(self.cfg):
            photo, size = load_photo(source, at_least=DECODE_AT_LEAST * tiles), photo_size(source)
        else:
            photo = upright_photo(source)
            size = photo.size
        crops = []
        for index, box in enumerate(dict.fromkeys([(0, 0, *size), *self._tiling.boxes(*size, tiles)])):
            width, height = (max(round(side * photo.width / size[0]), 1) for side in size_of(box))
            part = crop(photo, window_of(box, size), (width, height)) if index else photo
            if reads_features(self.cfg):
                pixels = self._encoder.pixels(part, size_of(box))
            else:
                pixels = image_input(np.asarray(part), self._resize, self.cfg.INPUT.FORMAT)[0]
            crops.append(_Crop(part, box, pixels))
        return crops

    @cached_property
    def _encoder(self) -> VisionEncoder:
        return build_encoder(self.cfg)

    def _encode(self, crop: _Crop) -> Tensor:
        pixels = crop.pixels if reads_features(self.cfg) else self._encoder.pixels(crop.photo, crop.size)
        return self._encoder(pixels[None])[0][0].float()

    @torch.no_grad()
    def _examine(
        self, crops: list[_Crop], names: list[str], words: Tensor, floors: Tensor, mapped: Tensor, masks: bool
    ) -> Finding:
        whole, *tiles = crops
        grid = self._encode(whole) if len(mapped) else None
        found = self._detect(whole, words, masks, grid)
        if tiles:
            by_tile = {tile.box: self._detect(tile, words, masks) for tile in tiles}
            found = self._tiling.merge(found, by_tile, self.cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST)
        order = found.scores.argsort(descending=True, stable=True)
        kept = as_objects(found[order[found.scores[order] >= floors[found.pred_classes[order]]]], names)
        if grid is None:
            return Finding(whole.photo, kept)
        return Finding(whole.photo, kept, self._view(whole, grid, mapped), self._presence(grid, mapped).tolist())

    def _detect(self, crop: _Crop, words: Tensor, masks: bool, grid: Tensor | None = None) -> Instances:
        """In the crop's own pixels. Any masks are "box_masks", which span their box, since few will be kept."""
        others = (words >= len(self.classes)).nonzero()[:, 0]
        if grid is None and (reads_features(self.cfg) or len(others)):
            grid = self._encode(crop)
        if grid is not None and reads_features(self.cfg):
            found = self._run({"features": grid.permute(2, 0, 1)})
        else:
            found = self._run({"image": crop.pixels})
        own = {name: found.get(name) for name in ("pred_boxes", "scores", "pred_classes")}
        if masks:
            own["box_masks"] = F.interpolate(found.pred_masks.float(), (MASK_SIZE,) * 2, mode="bilinear")[:, 0]
        found = detector_postprocess(Instances(found.image_size, **own), *crop.size[::-1]).to("cpu")
        is_wanted = (found.pred_classes[:, None] == words) & self.learned[found.pred_classes, None]
        rows, columns = is_wanted.nonzero().unbind(1)
        found = found[rows]
        found.pred_classes = columns
        if grid is not None and len(others):
            by_maps = self._find_words(crop, grid, words[others])
            by_maps.pred_classes = others[by_maps.pred_classes]
            found = Instances.cat([found, by_maps])  # It keeps the fields of the first.
        return found

    def _run(self, inputs: dict[str, Tensor]) -> Instances:
        if isinstance(self.model, GeneralizedRCNN):
            return self.model.inference([inputs], do_postprocess=False)[0]
        return self.model([inputs])[0]["instances"]

    def _view(self, crop: _Crop, grid: Tensor, words: Tensor) -> View:
        draw = partial(self._viewer.model.word_maps, words=words.to(grid.device))
        return self._viewer.view("", lambda: crop.photo, crop.size, grid, draw)

    def _presence(self, grid: Tensor, words: Tensor) -> Tensor:
        return self._viewer.model.presence(self._viewer.patches(grid), words.to(grid.device)).cpu()

    def _find_words(self, crop: _Crop, grid: Tensor, words: Tensor) -> Instances:
        """The detector learned other words as background, so their boxes come from the maps, as pseudo boxes do."""
        found = self.ranked_boxes(self._view(crop, grid, words))
        return Instances(
            crop.size[::-1],
            pred_boxes=Boxes(found.boxes * torch.tensor(crop.size * 2)),
            scores=(found.scores * self._presence(grid, words)[found.columns]).clamp(0, 1),
            pred_classes=found.columns,
            box_masks=found.masks / 255,
        )
