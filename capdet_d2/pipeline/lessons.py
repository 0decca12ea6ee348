"""What a round of training learns from: each photo's boxes and labels, and other pictures of the photos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from capdet_d2.encoders.store import FeatureStore, photos_that_fit
from capdet_d2.encoders.trained import starting_encoder
from capdet_d2.pipeline.collages import has_fresh_views, view_zoom
from capdet_d2.pipeline.knowledge import Knowledge, is_misled, without_misled
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.views import Pictures, draw_views
from capdet_d2.pipeline.words import Classes, Labelled
from capdet_d2.readers.unpacked import with_own_file
from capdet_d2.storage.sequences import Keyed, Lazy, chained, picked
from capdet_d2.storage.stages import Timings

Dict = dict[str, Any]
Dicts = Sequence[Dict]
VIEWS_A_BOXED_PHOTO = 20
BOXED_SHARE = 1 / 3  # Of the views. Below it, those of photos with real boxes are repeated.


@dataclass(frozen=True)
class Prepared:
    """`dicts`, `held_out` and `is_first` have a row for each of `photos`. `cfg` has all that the stages decided.

    The photos that `is_first` flags have pseudo boxes from the start. A dict that is "pending" waits for a detector's.
    The dicts are kept in a file, and read when they are asked for.
    """

    cfg: CfgNode
    classes: Classes
    photos: TrainingPhotos
    labelled: Labelled
    store: FeatureStore
    held_out: np.ndarray
    is_first: np.ndarray
    dicts: Dicts
    knowledge: Mapping[int, Knowledge]  # By index, for the photos of which the user knows something.
    timings: Timings
    tiles: Dicts = field(default_factory=list)
    overruled: set[int] = field(default_factory=set)  # Classes whose pseudo boxes have proved wrong.
    first_round: "Prepared | None" = None  # As it was before any detector relabelled the photos.

    def steps(self, batch_size: int) -> int:
        """`SOLVER.MAX_ITER`, or a schedule that fits the data."""
        train = self.cfg.CAPDET.TRAIN
        if self.cfg.SOLVER.MAX_ITER:
            return self.cfg.SOLVER.MAX_ITER
        if has_fresh_views(self.cfg):  # As many as with stored views.
            views, photos = self.cfg.CAPDET.VIEWS, sum(map(len, self._teachers))
            pictures = photos + len(self.tiles) + min(max(views.PER_PHOTO * photos, views.FEWEST), views.MOST)
        else:
            pictures = len(self.lessons())
        return max(round(train.EPOCHS * pictures / batch_size), train.MIN_STEPS)

    def training_dicts(self) -> list[Dict]:
        """`lessons` in memory, for any mapper."""
        return list(map(with_own_file, self.lessons()))

    def lessons(self) -> Dicts:
        """The photos that train and their views, each as often as it is to be seen."""
        captioned, boxed = self.teaching()
        repeats = self.cfg.CAPDET.TRAIN.BOXED_REPEATS if captioned else 1
        others, of_boxed = self._views
        if has_fresh_views(self.cfg):
            wanted = round(BOXED_SHARE / (1 - BOXED_SHARE) * (len(self.dicts) - len(boxed)) / max(len(boxed), 1))
            return chained([captioned, others, *[boxed] * min(max(wanted, 1), VIEWS_A_BOXED_PHOTO)])
        view_repeats = min(
            max(round(BOXED_SHARE * len(others) / max((1 - BOXED_SHARE) * len(of_boxed), 1)), 1), repeats
        )
        return chained([captioned, *[boxed] * repeats, others, *[of_boxed] * view_repeats])

    @property
    def views(self) -> Dicts:
        """Other pictures of the photos, tiles among them."""
        return chained(self._views)

    def teaching(self) -> tuple[Dicts, Dicts]:
        """The photos that train: those with captions alone, and those with real boxes."""
        captioned, boxed = (picked(self.dicts, indices) for indices in self._teachers)
        return captioned, Lazy(self._without_misled, boxed)

    def _without_misled(self, own: Dict) -> Dict:
        return own | {"annotations": without_misled(own["annotations"], self.overruled)}

    @cached_property
    def _teachers(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of `teaching`."""
        teaches = np.array([not held and self._teaches(index) for index, held in enumerate(self.held_out)])
        return np.flatnonzero(teaches & ~self.photos.has_knowledge), np.flatnonzero(teaches & self.photos.has_knowledge)

    def _teaches(self, index: int) -> bool:
        """A photo without boxes must be known to be empty."""
        own, told = self.dicts[index], self.knowledge.get(index)
        if told is not None and (told.real or self.photos.entries[index].boxes is not None):
            return True
        if own.get("pending") or any(is_misled(box, self.overruled) for box in own["annotations"]):
            return False
        return bool(own["annotations"]) or (not own["present"] and (self.photos.tagged[index] or not own["doubtful"]))

    @cached_property
    def _views(self) -> tuple[Dicts, Dicts]:
        """Of the captioned photos, and of those with real boxes.

        A photo's partners in a view depend neither on the round nor on corrections, so each view is encoded once.
        """
        settings, encoder = self.cfg.CAPDET, starting_encoder(self.cfg)
        tiles = [own for own in self.tiles if not any(is_misled(box, self.overruled) for box in own["annotations"])]
        if not settings.VIEWS.PER_PHOTO or has_fresh_views(self.cfg):
            return tiles, []
        room = photos_that_fit(encoder, settings.ENCODER.STORE_GB) - len(self.store) - len(self.tiles)
        pictures = Pictures(encoder, max(room, 0), self.timings)
        zoom = view_zoom(self.cfg)
        captioned, boxed = self.teaching()
        fewest = min(settings.VIEWS.FEWEST, VIEWS_A_BOXED_PHOTO * len(boxed)) if captioned else settings.VIEWS.FEWEST
        count = min(max(settings.VIEWS.PER_PHOTO * len(boxed), fewest), settings.VIEWS.MOST)
        of_boxed = pictures.labelled(draw_views(encoder, boxed, count, zoom))

        trains = ~self.held_out & ~self.photos.has_given_boxes
        total = min(max(settings.VIEWS.PER_PHOTO * trains.sum(), settings.VIEWS.FEWEST), settings.VIEWS.MOST)
        digests = self.photos.digests
        usable = Keyed(picked(digests, np.concatenate(self._teachers)), chained([captioned, boxed]))
        views = []
        for group in (np.flatnonzero(trains & self.is_first), np.flatnonzero(trains & ~self.is_first)):
            if not any(digests[index] in usable for index in group):
                continue
            photos = Lazy(lambda index: usable.get(digests[index]) or self.dicts[index], group)
            # In a large collection the first photos are few, and the early detector still needs its views.
            count = max(
                round(total * len(photos) / trains.sum()), min(settings.VIEWS.PER_PHOTO * len(photos), total // 2)
            )
            drawn = draw_views(encoder, photos, count, zoom)
            views += [view for view in drawn if all(piece.photo["digest"] in usable for piece in view.pieces)]
        return chained([tiles, pictures.labelled(views)]), of_boxed


def first_photos(digests: Sequence[str], present: np.ndarray, count: int, per_class: int) -> np.ndarray:
    """Flags `count` photos, and more until each class has `per_class`. Added photos move few of them."""
    order, chosen = np.argsort(digests), np.zeros(len(digests), bool)
    chosen[order[:count]] = True
    for column in present.T:
        chosen[order[column[order]][:per_class]] = True
    return chosen
