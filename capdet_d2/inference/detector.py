"""A trained detector, for use from Python."""

import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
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
from torch.nn.utils.rnn import pad_sequence

import capdet_d2.modeling  # noqa: F401  (registers the parts)
from capdet_d2.boxes.selection import MASK_SIZE, Selected, View, select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import for_prediction
from capdet_d2.config_files import load_config, setting_pairs
from capdet_d2.encoders.store import DECODE_AT_LEAST
from capdet_d2.encoders.vision import VisionEncoder, build_encoder, stack_pixels
from capdet_d2.errors import CapdetError
from capdet_d2.inference import dense
from capdet_d2.inference.batches import batch_size, in_batches
from capdet_d2.inference.hardware import choose_quickest
from capdet_d2.inference.inputs import image_input, reads_features
from capdet_d2.inference.objects import Objects, PhotoLike, upright_photo
from capdet_d2.inference.predictor import Finding, Predictor, Threshold
from capdet_d2.inference.result import Result, as_instances, as_objects
from capdet_d2.inference.tiles import Tile, Tiling, check_tiles, crop, size_of, window_of
from capdet_d2.maps import MapModel
from capdet_d2.readers import ReadOptions, UnreadablePhoto, load_photo, photo_size
from capdet_d2.storage.files import digest, file_digest
from capdet_d2.storage.records import Record, read_stored
from capdet_d2.storage.run_folder import RunFolder, RunInfo
from capdet_d2.threads import decoded_ahead, prefetched, side_by_side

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


_Loaded = list[_Crop] | UnreadablePhoto


class _Stored(NamedTuple):
    number: int
    grid: Tensor
    size: tuple[int, int]


class _Query(NamedTuple):
    """What to look for. `words` and `floors` are each name's index among the maps' words, and its lowest score."""

    names: list[str]
    words: Tensor
    floors: np.ndarray
    is_wanted: np.ndarray  # [classes, names]
    masks: bool

    def keep(
        self, boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, size: tuple[int, int]
    ) -> tuple[np.ndarray, Objects]:
        """The rows of the head's detections that answer it, and their objects."""
        is_found = (scores >= self.floors.min(initial=1)) & (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        found = np.flatnonzero(is_found)
        rows, labels = (self.is_wanted[classes[found].astype(int)] & (scores[found, None] >= self.floors)).nonzero()
        rows = found[rows]
        return rows, Objects(boxes[rows], scores[rows], labels, self.names, size)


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
        self._batch_size = (
            batch_size(self.model.device, cfg.CAPDET.ENCODER.PATCHES) if dense.is_dense(self.model) else 1
        )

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
        """The detector of a finished run. It uses a GPU if there is one, Apple's included.

        Args:
            run: The `output` of a training, or a folder from `capdet export --format hub`.
            overrides: Settings to change, as a dict or as a list of keys and values in turn.

        Example:
            detector = Detector.load("runs/mine", {"MODEL.DEVICE": "cpu"})
        """
        folder = RunFolder(run)
        if folder.path.suffix == ".onnx" and folder.path.is_file():
            raise CapdetError(f"{run} is an exported model, and no run. Load it with capdet_d2.OnnxDetector.")
        cfg = folder.config(pairs := setting_pairs(overrides))
        choose_quickest(cfg, keep_device="MODEL.DEVICE" in pairs[::2])
        if cfg.CAPDET.ENCODER.NAME == PACKED_ENCODER and (folder.path / PACKED_ENCODER).is_dir():
            cfg.CAPDET.ENCODER.NAME = str(folder.path.absolute() / PACKED_ENCODER)
        return cls(cfg, folder.finished_info())

    @cached_property
    def encoder(self) -> VisionEncoder:
        """The run's encoder, with any layers that were trained, at the resolution of prediction."""
        own = getattr(self.model.backbone, "encoder", None)
        return own if isinstance(own, VisionEncoder) else build_encoder(self.cfg)

    @property
    def identity(self) -> str:
        maps = Path(self.cfg.CAPDET.MAPS.WEIGHTS)
        weights = [
            zlib.crc32(own.cpu().flatten().view(torch.uint8).numpy().data)
            for own in self.model.state_dict().values()
            if own.numel()
        ]
        return digest(str(self.cfg), self.thresholds, weights, maps.is_file() and file_digest(maps))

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
        query, mapped = self._query(classes, threshold, masks), self._word_indices(maps)

        def load(source: PhotoLike) -> _Loaded:
            try:
                return self._load(source, tiles)
            except UnreadablePhoto as error:
                return error

        def examine(batch: list[Any]) -> list[Any]:
            return batch if isinstance(batch[0], UnreadablePhoto) else self._examine(batch, query, mapped)

        sources = [photos] if isinstance(photos, PhotoLike) else photos
        if self._batch_size == 1:
            return side_by_side(lambda loaded: examine([loaded])[0], prefetched(load, sources))
        return in_batches(examine, decoded_ahead(load, sources), self._batch_size, _shapes, _bytes)

    def detect_stored(
        self,
        grids: Iterable[Tensor],
        sizes: Iterable[tuple[int, int]],
        threshold: Threshold = None,
        masks: bool = False,
        allowed: Tensor | np.ndarray | None = None,
    ) -> Iterator[Objects]:
        """Each photo's objects, from features that were encoded before. An accelerator takes them in batches.

        Args:
            grids: [rows, columns, channels] from `encoder`, at any resolution and on any device.
            sizes: Each photo's width and height, which its boxes are given in.
            threshold: As for `predict`.
            masks: Also give `box_masks`.
            allowed: bool [photos, classes]: the only classes that each photo can hold. They then share all of a box's
                probability. It needs the dense head.
        """
        if not reads_features(self.cfg):
            raise CapdetError("This detector starts from pixels, and cannot read stored features.")
        if allowed is not None and not dense.is_dense(self.model):
            raise CapdetError("Only FactorizedDenseHeads can be told which classes a photo holds.")
        query = self._query(None, threshold, masks)

        def detect(batch: list[_Stored]) -> list[Objects]:
            stacked = torch.stack([own.grid for own in batch]).to(self.model.device)
            classes = None if allowed is None else torch.as_tensor(allowed[[own.number for own in batch]])
            return self._from_grids(stacked, [own.size for own in batch], query, classes)

        stored = (_Stored(number, *pair) for number, pair in enumerate(zip(grids, sizes, strict=True)))
        if self._batch_size == 1:
            return side_by_side(lambda own: detect([own])[0], stored)
        return in_batches(detect, stored, self._batch_size, lambda own: own.grid.shape, lambda own: own.grid.nbytes)

    def view(self, photo: PhotoLike, words: Sequence[str]) -> View:
        """Where the model sees each word in a photo, supposing that it is there.

        Args:
            photo: A file, a PIL image or an RGB array.
            words: Classes, or frequent words of the training captions.

        Example:
            maps = detector.view("photo.jpg", ["fish"]).maps  # [words, rows, columns]
        """
        (crop,) = self._load(photo)
        return self._view(crop, self._encode([crop])[0].float(), self._word_indices(words))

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

    def _query(self, classes: Sequence[str] | None, threshold: Threshold, masks: bool | None) -> _Query:
        if masks is None:
            masks = hasattr(getattr(self.model, "roi_heads", None), "mask_head")
        if masks and not self.cfg.MODEL.MASK_ON:
            raise CapdetError("This run was trained without masks. Train one with the default config to get them.")
        names = self._names(classes)
        words, floors = self._word_indices(names), self._floors(names, threshold)
        is_wanted = (torch.arange(len(self.classes))[:, None] == words) & self.learned[:, None]
        return _Query(names, words, floors, is_wanted.numpy(), bool(masks))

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
            photo = load_photo(source, at_least=DECODE_AT_LEAST * tiles)
            size = photo.size if min(photo.size) < DECODE_AT_LEAST * tiles else photo_size(source)
        else:
            photo = upright_photo(source)
            size = photo.size
        crops = []
        for index, box in enumerate(dict.fromkeys([(0, 0, *size), *self._tiling.boxes(*size, tiles)])):
            width, height = (max(round(side * photo.width / size[0]), 1) for side in size_of(box))
            part = crop(photo, window_of(box, size), (width, height)) if index else photo
            if reads_features(self.cfg):
                pixels = self.encoder.pixels(part, size_of(box))
            else:
                pixels = image_input(np.asarray(part), self._resize, self.cfg.INPUT.FORMAT)[0]
            crops.append(_Crop(part, box, pixels))
        return crops

    def _encode(self, crops: Sequence[_Crop]) -> Tensor:
        """[B, rows, columns, D] for crops of one shape."""
        pixels = [own.pixels if reads_features(self.cfg) else self.encoder.pixels(own.photo, own.size) for own in crops]
        return self.encoder(stack_pixels(pixels, self.encoder.device))[0]

    @torch.no_grad()
    def _examine(self, photos: list[list[_Crop]], query: _Query, mapped: Tensor) -> list[Finding]:
        """For photos whose crops have the same shapes."""
        wholes, *tiles = zip(*photos, strict=True)
        grids = self._encode(wholes) if len(mapped) else None
        parts = self._detect(wholes, query, grids), *(self._detect(crops, query) for crops in tiles)
        findings = []
        for index, (crops, *found) in enumerate(zip(photos, *parts, strict=True)):
            finding = Finding(crops[0].photo, self._merge(crops, found) if tiles else found[0])
            if grids is not None:
                grid = grids[index].float()
                view, presence = self._view(crops[0], grid, mapped), self._presence(grid, mapped).tolist()
                finding = finding._replace(view=view, presence=presence)
            findings.append(finding)
        return findings

    def _merge(self, crops: list[_Crop], found: list[Objects]) -> Objects:
        whole, *tiles = map(as_instances, found)
        by_tile = {crop.box: own for crop, own in zip(crops[1:], tiles, strict=True)}
        merged = self._tiling.merge(whole, by_tile, self.cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST)
        return as_objects(merged, found[0].names)

    def _detect(self, crops: Sequence[_Crop], query: _Query, grids: Tensor | None = None) -> list[Objects]:
        """In each crop's own pixels."""
        others = (query.words >= len(self.classes)).nonzero()[:, 0]
        if grids is None and (reads_features(self.cfg) or len(others)):
            grids = self._encode(crops)
        if grids is not None and reads_features(self.cfg):
            found = self._from_grids(grids, [crop.size for crop in crops], query)
        else:
            found = [self._from_input({"image": crop.pixels}, crop.size, query) for crop in crops]
        if grids is not None and len(others):
            for index, own in enumerate(crops):
                by_maps = self._find_words(own, grids[index].float(), query.words[others])
                by_maps.pred_classes = others[by_maps.pred_classes]
                # It keeps the fields of the first.
                both = as_objects(Instances.cat([as_instances(found[index]), by_maps]), query.names)
                order = np.argsort(-both.scores, kind="stable")
                found[index] = both[order[(both.scores >= query.floors[both.labels])[order]]]
        return found

    @torch.no_grad()
    def _from_grids(
        self, grids: Tensor, sizes: Sequence[tuple[int, int]], query: _Query, allowed: Tensor | None = None
    ) -> list[Objects]:
        """The dense head waits for the device once a batch, and once more for the masks of the boxes that are kept."""
        grids = grids.permute(0, 3, 1, 2)
        if not dense.is_dense(self.model):
            pairs = zip(grids.float(), sizes, strict=True)
            return [self._from_input({"features": grid}, size, query) for grid, size in pairs]
        allowed = None if allowed is None else allowed.to(grids.device)
        with dense.autocast(self.model):
            (cells, scores, classes), features = dense.detect(self.model, grids.to(self.encoder.dtype), allowed)
        table = torch.cat([cells, scores[..., None], classes[..., None].float()], dim=-1).cpu().numpy()
        shares = (table[..., :4] / np.array((grids.shape[3], grids.shape[2]) * 2, np.float32)).clip(0, 1)
        rows, found = [], []
        for own, boxes, size in zip(table, shares, sizes, strict=True):
            kept, objects = query.keep(boxes * np.array([*size, *size], np.float32), own[:, 4], own[:, 5], size)
            rows.append(torch.from_numpy(own[kept, :4]))
            found.append(objects)
        if not query.masks:
            return found
        boxes = pad_sequence([*rows, torch.zeros(1, 4)], batch_first=True)[:-1].to(grids.device)  # Never empty.
        with dense.autocast(self.model):
            masks = _box_masks(self.model.roi_heads.masks(features, boxes).sigmoid())
        return [replace(own, box_masks=masks[index, : len(own)].copy()) for index, own in enumerate(found)]

    def _from_input(self, inputs: dict[str, Tensor], size: tuple[int, int], query: _Query) -> Objects:
        found = self._run(inputs)
        own = {name: found.get(name) for name in ("pred_boxes", "scores", "pred_classes")}
        own["rows"] = torch.arange(len(found), device=found.scores.device)
        scaled = detector_postprocess(Instances(found.image_size, **own), *size[::-1]).to("cpu")
        scaled = scaled[scaled.scores.argsort(descending=True, stable=True)]
        boxes, scores, classes = (own.numpy() for own in (scaled.pred_boxes.tensor, scaled.scores, scaled.pred_classes))
        kept, objects = query.keep(boxes, scores, classes, size)
        if not query.masks:
            return objects
        return replace(objects, box_masks=_box_masks(found.pred_masks[scaled.rows[kept]])[:, 0])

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


def _box_masks(masks: Tensor) -> np.ndarray:
    """Masks [A, B, S, S] that span their boxes, at the size that all outputs have."""
    return F.interpolate(masks.float(), (MASK_SIZE,) * 2, mode="bilinear").cpu().numpy()


def _shapes(loaded: _Loaded) -> Hashable:
    return None if isinstance(loaded, UnreadablePhoto) else tuple(crop.pixels.shape for crop in loaded)


def _bytes(loaded: _Loaded) -> int:
    if isinstance(loaded, UnreadablePhoto):
        return 0
    return sum(4 * crop.photo.width * crop.photo.height + crop.pixels.nbytes for crop in loaded)
