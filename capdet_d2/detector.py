"""A trained detector, for use from Python."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor

import capdet_d2.modeling  # noqa: F401  (registers the parts)
from capdet_d2.boxes.selection import View, select_boxes
from capdet_d2.boxes.views import Viewer
from capdet_d2.encoders.store import decode
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.engine.mapper import PseudoGTMapper
from capdet_d2.errors import CapdetError
from capdet_d2.maps import MapModel
from capdet_d2.progress import prefetched
from capdet_d2.readers import load_photo
from capdet_d2.records import read_stored
from capdet_d2.run_folder import RunFolder, RunInfo

# A file, a PIL image, or an RGB array [H, W, 3].
PhotoLike = str | Path | Image.Image | np.ndarray


class Detector:
    """Finds the run's classes, or any frequent word of its captions, from pixels alone."""

    def __init__(self, cfg: CfgNode, info: RunInfo) -> None:
        self.cfg, self.info = cfg, info
        self.classes = [entry.name for entry in info.classes]
        weights = read_stored(Path(cfg.MODEL.WEIGHTS))
        self.model = build_model(cfg).eval().requires_grad_(False)
        try:
            self.model.load_state_dict(weights)
        except RuntimeError:
            raise CapdetError(f"{cfg.MODEL.WEIGHTS} does not fit the run's config.yaml. Was either replaced?") from None
        self._mapper = PseudoGTMapper(cfg, is_train=False)

    @classmethod
    def load(cls, run: str | Path, overrides: Sequence[Any] = ()) -> "Detector":
        """`overrides` are KEY VALUE pairs, such as `["MODEL.DEVICE", "cpu"]`."""
        folder = RunFolder(run)
        return cls(folder.config(list(overrides)), folder.finished_info())

    def predict(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        classes: Sequence[str] | None = None,
        threshold: float | None = None,
    ) -> list[Instances]:
        """One `Instances` a photo, best first, in the upright photo's pixels. `pred_classes` index `classes`.

        `classes` are by default the run's. Without a `threshold`, each has its own; 0 keeps every box.
        """
        return list(self.stream(photos, classes, threshold))

    def stream(
        self,
        photos: PhotoLike | Iterable[PhotoLike],
        classes: Sequence[str] | None = None,
        threshold: float | None = None,
    ) -> Iterator[Instances]:
        """As `predict`, one photo at a time. The next photos are decoded meanwhile."""
        words = self._word_indices(classes)
        floors = torch.tensor([self._threshold(word) if threshold is None else threshold for word in words.tolist()])
        photos = [photos] if isinstance(photos, PhotoLike) else photos
        return (self._detect(*loaded, words, floors) for loaded in prefetched(self._load, photos))

    def view(self, photo: PhotoLike, words: Sequence[str]) -> View:
        """The photo with `maps` [len(words), rows, columns]."""
        decoded, size, _ = self._load(photo)
        return self._view(decoded, size, self._encode(decoded, size), self._word_indices(words))

    @cached_property
    def _viewer(self) -> Viewer:
        own = getattr(self.model.backbone, "map_model", None)
        model = own or MapModel.from_record(read_stored(Path(self.cfg.CAPDET.MAPS.WEIGHTS)))
        return Viewer(self.cfg, model.to(self.cfg.MODEL.DEVICE))

    def _word_indices(self, classes: Sequence[str] | None) -> Tensor:
        if classes is None:
            return torch.arange(len(self.classes))
        return self._viewer.model.find([classes] if isinstance(classes, str) else classes).cpu()

    def _threshold(self, word: int) -> float:
        return self.info.classes[word].threshold if word < len(self.classes) else self.info.word_threshold

    def _load(self, source: PhotoLike) -> tuple[Image.Image, tuple[int, int], Tensor]:
        """The photo, its true size, and the pixels that the model starts from."""
        encoder = self._mapper.encoder
        if isinstance(source, str | Path) and encoder:
            photo, size = decode(Path(source))
        else:
            photo = load_photo(Image.fromarray(source) if isinstance(source, np.ndarray) else source)
            size = photo.size
        return photo, size, encoder.pixels(photo, size) if encoder else self._mapper.image_input(np.asarray(photo))[0]

    def _encode(self, photo: Image.Image, size: tuple[int, int]) -> Tensor:
        encoder = build_encoder(self.cfg)
        return encoder(encoder.pixels(photo, size)[None])[0][0].float()

    @torch.no_grad()
    def _detect(
        self, photo: Image.Image, size: tuple[int, int], pixels: Tensor, words: Tensor, floors: Tensor
    ) -> Instances:
        encoder = self._mapper.encoder
        grid = encoder(pixels[None])[0][0].float() if encoder else None
        inputs = {"image": pixels} if grid is None else {"features": grid.permute(2, 0, 1)}
        found = self.model([inputs | {"width": size[0], "height": size[1]}])[0]["instances"].to("cpu")
        # A class without a box to learn from can only be a false alarm.
        learned = torch.tensor([entry.pseudo_boxes > 0 for entry in self.info.classes])[found.pred_classes]
        rows, columns = ((found.pred_classes[:, None] == words) & learned[:, None]).nonzero().unbind(1)
        found = found[rows]
        found.pred_classes = columns
        others = (words >= len(self.classes)).nonzero()[:, 0]
        if len(others):
            by_maps = self._find_words(photo, size, self._encode(photo, size) if grid is None else grid, words[others])
            by_maps.pred_classes = others[by_maps.pred_classes]
            found = Instances(found.image_size, **{name: found.get(name) for name in by_maps.get_fields()})
            found = Instances.cat([found, by_maps])
        order = found.scores.argsort(descending=True, stable=True)
        return found[order[found.scores[order] >= floors[found.pred_classes[order]]]]

    def _view(self, photo: Image.Image, size: tuple[int, int], grid: Tensor, words: Tensor) -> View:
        draw = partial(self._viewer.model.word_maps, words=words.to(grid.device))
        return self._viewer.view("", photo, size, grid, draw)

    def _find_words(self, photo: Image.Image, size: tuple[int, int], grid: Tensor, words: Tensor) -> Instances:
        """The detector learned other words as background, so their boxes come from the maps, as pseudo boxes do."""
        settings = self.cfg.CAPDET.BOXES.clone()
        if settings.PROPOSALS == "proposal_file":  # It lists only the training photos.
            settings.PROPOSALS = "edge_boxes"
        settings.TOP_K *= len(words)
        found = select_boxes(self._view(photo, size, grid, words), settings)
        presence = self._viewer.model.presence(self._viewer.patches(grid), words.to(grid.device)).cpu()
        return Instances(
            size[::-1],
            pred_boxes=Boxes(found.boxes * torch.tensor(size * 2)),
            scores=(found.scores * presence[found.columns]).clamp(0, 1),
            pred_classes=found.columns,
        )
