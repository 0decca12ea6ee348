"""A trained detector, for use from Python."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import Metadata
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.layers import paste_masks_in_image
from detectron2.modeling import GeneralizedRCNN, build_model, detector_postprocess
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

import capdet_d2.modeling  # noqa: F401  (registers the parts)
from capdet_d2.boxes.selection import MASK_SIZE, Selected, View, select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.config import for_prediction
from capdet_d2.encoders.store import DECODE_AT_LEAST
from capdet_d2.encoders.vision import VisionEncoder, build_encoder
from capdet_d2.errors import CapdetError
from capdet_d2.inference.inputs import image_input, reads_features
from capdet_d2.inference.tiles import Tile, Tiling, check_tiles, crop, size_of, window_of
from capdet_d2.maps import MapModel
from capdet_d2.readers import UnreadablePhoto, load_photo, photo_size
from capdet_d2.storage.records import Record, read_stored
from capdet_d2.storage.run_folder import RunFolder, RunInfo
from capdet_d2.threads import prefetched, side_by_side

# A file, a PIL image, or an RGB array [H, W, 3].
PhotoLike = str | Path | Image.Image | np.ndarray


class Finding(NamedTuple):
    """`photo` is upright and may be smaller than `instances.image_size`.

    `view` has the maps that were asked for, which suppose that their word is there. `presence` is how likely that is.
    """

    photo: Image.Image
    instances: Instances
    view: View | None = None
    presence: Sequence[float] = ()


class _Crop(NamedTuple):
    """The part `box` of a photo, as decoded and as the pixels that the model starts from."""

    photo: Image.Image
    box: Tile
    pixels: Tensor

    @property
    def size(self) -> tuple[int, int]:
        return size_of(self.box)


class Detector:
    """Finds the run's classes, or any frequent word of its captions, from pixels alone."""

    def __init__(self, cfg: CfgNode, info: RunInfo, weights: Record | None = None) -> None:
        cfg = for_prediction(cfg)
        self.cfg, self.info = cfg, info
        self.classes = [entry.name for entry in info.classes]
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
    def load(cls, run: str | Path, overrides: Sequence[Any] = ()) -> "Detector":
        """`overrides` are KEY VALUE pairs, such as `["MODEL.DEVICE", "cpu"]`."""
        folder = RunFolder(run)
        return cls(folder.config(list(overrides)), folder.finished_info())

    @property
    def metadata(self) -> Metadata:
        """The class names, for Detectron2's `Visualizer`."""
        return Metadata(name="capdet", thing_classes=self.classes)

    def predict(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        classes: Sequence[str] | None = None,
        threshold: float | None = None,
        tiles: int = 1,
        masks: bool | None = None,
    ) -> list[Instances]:
        """One `Instances` a photo, best first, in the upright photo's pixels. `pred_classes` index `classes`.

        `classes` are by default the run's. Without a `threshold`, each has its own; 0 keeps every box.
        With `tiles` above 1, it also looks at that many overlapping tiles along the photo, to find small objects.
        With `masks`, each also has `pred_masks`: bool [objects, height, width]. A Mask R-CNN gives them unasked.
        """
        return list(self.stream(photos, classes, threshold, tiles, masks))

    def stream(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        classes: Sequence[str] | None = None,
        threshold: float | None = None,
        tiles: int = 1,
        masks: bool | None = None,
    ) -> Iterator[Instances]:
        """As `predict`, one photo at a time. The next photos are decoded meanwhile."""
        return map(_instances, self.examine(photos, classes, threshold, tiles, masks=masks))

    def examine(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        classes: Sequence[str] | None = None,
        threshold: float | None = None,
        tiles: int = 1,
        maps: Sequence[str] = (),
        masks: bool | None = None,
    ) -> Iterator[Finding | UnreadablePhoto]:
        """As `stream`, with what pictures need. A photo that cannot be read yields its error, and the rest go on."""
        check_tiles(tiles)
        if masks is None:
            masks = hasattr(getattr(self.model, "roi_heads", None), "mask_head")
        if masks and not self.cfg.MODEL.MASK_ON:
            raise CapdetError("This run was trained without masks. Train one with the default config to get them.")
        words, mapped = self._word_indices(classes), self._word_indices(maps)
        floors = self._floors(words, threshold)

        def load(source: PhotoLike) -> list[_Crop] | UnreadablePhoto:
            try:
                return self._load(source, tiles)
            except UnreadablePhoto as error:
                return error

        def examine(crops: list[_Crop] | UnreadablePhoto) -> Finding | UnreadablePhoto:
            return (
                crops
                if isinstance(crops, UnreadablePhoto)
                else self._examine(crops, words, floors, mapped, bool(masks))
            )

        return side_by_side(examine, prefetched(load, [photos] if isinstance(photos, PhotoLike) else photos))

    def view(self, photo: PhotoLike, words: Sequence[str]) -> View:
        """The photo with `maps` [len(words), rows, columns]."""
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
        names = self.classes if classes is None else [classes] if isinstance(classes, str) else classes
        if set(names) <= self._class_indices.keys():
            return torch.tensor([self._class_indices[name] for name in names], dtype=torch.long)
        return self._viewer.model.find(names).cpu()

    def _floors(self, words: Tensor, threshold: float | None) -> Tensor:
        if threshold is None:
            own = [*(entry.threshold for entry in self.info.classes), self.info.word_threshold]
            return torch.tensor(own)[words.clamp(max=len(self.classes))]
        if not 0 <= threshold <= 1:
            raise CapdetError(f"The threshold must be from 0 to 1, as scores are, not {threshold:g}.")
        return torch.full(words.shape, float(threshold))

    def _load(self, source: PhotoLike, tiles: int = 1) -> list[_Crop]:
        """The whole photo, then its tiles."""
        if isinstance(source, str | Path) and reads_features(self.cfg):
            photo, size = load_photo(source, at_least=DECODE_AT_LEAST * tiles), photo_size(source)
        else:
            photo = load_photo(_from_array(source) if isinstance(source, np.ndarray) else source)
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
    def _examine(self, crops: list[_Crop], words: Tensor, floors: Tensor, mapped: Tensor, masks: bool) -> Finding:
        whole, *tiles = crops
        grid = self._encode(whole) if len(mapped) else None
        found = self._detect(whole, words, masks, grid)
        if tiles:
            by_tile = {tile.box: self._detect(tile, words, masks) for tile in tiles}
            found = self._tiling.merge(found, by_tile, self.cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST)
        order = found.scores.argsort(descending=True, stable=True)
        found = found[order[found.scores[order] >= floors[found.pred_classes[order]]]]
        if masks:
            found.pred_masks = paste_masks_in_image(found.box_masks, found.pred_boxes, found.image_size).bool()
            found.remove("box_masks")
        if grid is None:
            return Finding(whole.photo, found)
        return Finding(whole.photo, found, self._view(whole, grid, mapped), self._presence(grid, mapped).tolist())

    def _detect(self, crop: _Crop, words: Tensor, masks: bool, grid: Tensor | None = None) -> Instances:
        """In the crop's own pixels. Any masks are "box_masks", which span their box, since few will be kept."""
        others = (words >= len(self.classes)).nonzero()[:, 0]
        if grid is None and (reads_features(self.cfg) or len(others)):
            grid = self._encode(crop)
        if grid is not None and reads_features(self.cfg):
            found = self._run({"features": grid.permute(2, 0, 1)})
        else:
            found = self._run({"image": crop.pixels})
        fields = {name: found.get(name) for name in ("pred_boxes", "scores", "pred_classes")}
        if masks:
            fields["box_masks"] = F.interpolate(found.pred_masks.float(), (MASK_SIZE,) * 2, mode="bilinear")[:, 0]
        found = detector_postprocess(Instances(found.image_size, **fields), *crop.size[::-1]).to("cpu")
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


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or not array.size or not (array.ndim == 2 or array.shape[2:] in ((3,), (4,))):
        raise CapdetError(f"A photo as an array must be uint8 RGB [H, W, 3], not {array.dtype} {list(array.shape)}.")
    return Image.fromarray(array)


def _instances(result: Finding | UnreadablePhoto) -> Instances:
    if isinstance(result, UnreadablePhoto):
        raise result
    return result.instances
