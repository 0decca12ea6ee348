"""A captioned collection, read and encoded, from which priors are fitted."""

from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from capdet_d2.config import with_capdet_settings
from capdet_d2.encoders.store import FeatureStore
from capdet_d2.errors import CapdetError
from capdet_d2.messages import examples
from capdet_d2.pipeline.photos import TrainingPhotos, gather_photos
from capdet_d2.pipeline.prepare import open_store
from capdet_d2.pipeline.words import label_photos
from capdet_d2.priors.calibration import mention_levels
from capdet_d2.priors.estimator import Estimator, Evidence
from capdet_d2.priors.prior import Prior, photo_keys, summaries
from capdet_d2.priors.regions import Regions, class_view, pseudo_regions, region_view
from capdet_d2.priors.settings import DEFAULT_METHOD, Method
from capdet_d2.priors.text_features import text_features
from capdet_d2.progress import say
from capdet_d2.storage.stages import Timings


@dataclass(frozen=True)
class Corpus:
    cfg: CfgNode
    photos: TrainingPhotos
    store: FeatureStore
    evidence: Evidence

    @classmethod
    def read(cls, cfg: CfgNode) -> "Corpus":
        """The photos of `DATASETS.TRAIN`, with the mentions and features that training would use."""
        cfg, timings = with_capdet_settings(cfg), Timings()
        photos = gather_photos(cfg)
        classes = photos.listed_classes
        if not classes:
            raise CapdetError("A prior needs a list of classes. Register the dataset with the detector's.")
        is_known = mention_levels(label_photos(cfg, photos, classes, timings).mentions.strength).any(0)
        unknown = [name for name, known in zip(classes, is_known, strict=True) if not known]
        advice = "Give the captions' words for a class in the classes file, as 'name: word, word'."
        if not is_known.any():
            raise CapdetError(f"No caption mentions any of the classes ({examples(unknown, 10)}). {advice}")
        if unknown:
            listed = examples(unknown, len(unknown))
            say(f"No caption mentions these classes, so soft rescoring leaves them alone: {listed}. {advice}")
        store, photos = open_store(cfg, photos, timings)
        cfg.CAPDET.ENCODER.REVISION = store.encoder.source.revision
        levels = mention_levels(label_photos(cfg, photos, classes, timings).mentions.strength)
        keys = photo_keys([entry.digest for entry in photos.entries])
        return cls(cfg, photos, store, Evidence(summaries(store), keys, levels, np.ones(len(keys), bool)))

    def fit(self, method: Method = DEFAULT_METHOD, regions: dict[int, Regions] | None = None) -> Prior:
        """Only the 3-view methods read `regions`, and without them take pseudo boxes."""
        classes, views, viewed = self.photos.listed_classes, [], None
        if method.name != "neighbours":
            captions = [entry.photo.captions for entry in self.photos.entries]
            views = [text_features(method.text, captions, self.cfg.CAPDET.TRIPLET.WORD_VECTORS)]
        if method.needs_boxes:
            regions = regions or pseudo_regions(self.cfg, self.photos)
            viewed = np.array(list(regions))
            by_class = method.name == "cca3-classes"
            views = [
                views[0][viewed],
                class_view(regions, len(classes)) if by_class else region_view(regions, self.store),
            ]
        return Prior(classes, self.cfg, Estimator.fit(self.evidence, views, viewed))
