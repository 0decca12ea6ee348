"""The dataset mapper: pseudo boxes and caption labels, with stored features or with pixels."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetMapper
from detectron2.data import detection_utils as utils
from detectron2.data import transforms as T
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import get_worker_info

from capdet_d2.boxes.outlines import box_outline
from capdet_d2.config import for_prediction, has_dense_head, with_capdet_settings
from capdet_d2.data.datasets import dataset_dicts, register_config_datasets
from capdet_d2.encoders.store import FeatureStore
from capdet_d2.encoders.trained import starting_encoder
from capdet_d2.encoders.vision import CELL, VisionEncoder, grid_size
from capdet_d2.inference.inputs import image_input, reads_features
from capdet_d2.labels import ABSENT, DOUBTFUL, IGNORED, PRESENT
from capdet_d2.pipeline.prepare import prepare
from capdet_d2.readers import load_photo
from capdet_d2.readers.unpacked import with_own_file
from capdet_d2.storage.files import file_digest
from capdet_d2.storage.stages import HOST


class PseudoGTMapper(DatasetMapper):
    """Maps a dict to "instances" and either "features" [D, rows, columns], given an `encoder`, or an "image".

    A dict with captions alone takes its boxes and labels from `prepared`, by file name. Built from a config, the
    mapper prepares them itself. Each instance carries the photo's labels as `gt_photo_labels`.
    Unless the `encoder_is_final`, the model's own may differ, and so gets an "image" of the same cells.
    A `weighted` mapper keeps crowds and alternative boxes too, and adds `gt_weights` and `gt_outlined`.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        num_classes: int,
        prepared: Mapping[str, dict[str, Any]] | None = None,
        encoder: VisionEncoder | None = None,
        encoder_is_final: bool = True,
        feature_scales: Sequence[float] = (1.0, 1.0),
        feature_flip: str = "horizontal",
        weighted: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(is_train, **kwargs)
        self.num_classes, self.prepared, self.encoder = num_classes, prepared or {}, encoder
        self.encoder_is_final = encoder_is_final
        self.feature_scales, self.feature_flip, self.weighted = feature_scales, feature_flip, weighted

    @classmethod
    def from_config(
        cls, cfg: CfgNode, is_train: bool = True, prepared: Mapping[str, dict[str, Any]] | None = None
    ) -> dict[str, Any]:
        cfg = with_capdet_settings(cfg) if is_train else for_prediction(cfg)
        if is_train and prepared is None and _has_captions(cfg):
            result = prepare(cfg)
            cfg, prepared = result.cfg, {entry["file_name"]: entry for entry in map(with_own_file, result.dicts)}
        return super().from_config(cfg, is_train) | {
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "prepared": prepared,
            "encoder": starting_encoder(cfg) if reads_features(cfg) else None,
            "encoder_is_final": is_train or not cfg.CAPDET.ENCODER.TRAINED_LAYERS,
            "feature_scales": cfg.CAPDET.TRAIN.FEATURE_SCALES,
            "feature_flip": cfg.INPUT.RANDOM_FLIP,
            "weighted": has_dense_head(cfg),
        }

    def __call__(self, dataset_dict: dict[str, Any]) -> dict[str, Any] | None:
        entry = dataset_dict | self.prepared.get(dataset_dict["file_name"], {})
        if self.is_train and "annotations" not in entry:
            return None  # A photo that turned out to be damaged. Detectron2 draws another.
        transforms, shape = self._add_features(entry, self.encoder) if self.encoder else self._add_image(entry)
        annotations = entry.pop("annotations", [])
        entry.pop("crop", None)
        if self.is_train:
            entry["annotations"] = [dict(box) for box in annotations]
            (self._transform_weighted if self.weighted else self._transform_annotations)(entry, transforms, shape)
            labels = photo_labels(entry | {"annotations": annotations}, self.num_classes)
            entry["instances"].gt_photo_labels = labels.expand(len(entry["instances"]), -1)
        return entry

    def _transform_weighted(self, entry: dict[str, Any], transforms: T.TransformList, shape: tuple[int, ...]) -> None:
        boxes = entry.pop("annotations")
        outlined, weights = list(map(is_outlined, boxes)), list(map(weight_of, boxes))
        for box in boxes:
            if not self.use_instance_mask:
                box.pop("segmentation", None)
            elif not is_outlined(box):
                box["segmentation"] = [box_outline([0, 0, 1, 1])]
            utils.transform_instance_annotations(box, transforms, shape)
        instances = utils.annotations_to_instances(boxes, shape)
        instances.gt_weights = torch.tensor(weights, dtype=torch.float32)
        instances.gt_outlined = torch.tensor(outlined, dtype=torch.bool) & (instances.gt_weights > 0)
        entry["instances"] = utils.filter_empty_instances(instances, by_mask=False)

    def _add_image(
        self, entry: dict[str, Any], instead: Sequence[T.Augmentation] = ()
    ) -> tuple[T.TransformList, tuple[int, ...]]:
        rgb = np.asarray(entry["crop"]() if "crop" in entry else load_photo(entry["file_name"]))
        utils.check_image_size(entry, rgb)
        augmentations = T.AugmentationList(instead) if instead else self.augmentations
        entry["image"], transforms = image_input(rgb, augmentations, self.image_format)
        return transforms, tuple(entry["image"].shape[1:])

    def _add_features(self, entry: dict[str, Any], encoder: VisionEncoder) -> tuple[T.TransformList, tuple[int, ...]]:
        name, source = ("views", entry["crop"]) if "crop" in entry else ("features", Path(entry["file_name"]))
        digest = entry.get("digest") or file_digest(source)
        store = FeatureStore(name, encoder, [source], [digest], capacity=int(entry.get("stored", False)))
        # A loader's worker is forked, and so cannot use a GPU.
        can_encode = encoder.device == HOST or get_worker_info() is None
        if not self.encoder_is_final or not (can_encode or store.entries.stored(0)):
            rows, columns = grid_size(entry["width"], entry["height"], encoder.patches)
            flips = [own for own in self.augmentations.augs if isinstance(own, T.RandomFlip)]
            return self._add_image(entry, [T.Resize((rows * CELL, columns * CELL), Image.Resampling.BICUBIC), *flips])
        features = store.grid(0, encoder.dtype, HOST).permute(2, 0, 1)
        if self.is_train and (scale := random.uniform(*self.feature_scales)) != 1:
            size = [max(round(side * scale), 2) for side in features.shape[1:]]
            # Blended features would show what no photo does.
            features = F.interpolate(features[None], size, mode="nearest-exact")[0]
        height, width = features.shape[1] * CELL, features.shape[2] * CELL
        transforms = [T.ResizeTransform(entry["height"], entry["width"], height, width)]
        if self.is_train and self.feature_flip != "none" and random.random() < 0.5:
            is_horizontal = self.feature_flip == "horizontal"
            features = features.flip(2 if is_horizontal else 1)
            transforms.append(T.HFlipTransform(width) if is_horizontal else T.VFlipTransform(height))
        entry["features"] = features
        return T.TransformList(transforms), (height, width)


def weight_of(box: dict[str, Any]) -> float:
    return float(box.get("weight", IGNORED if box.get("iscrowd") else 1))


def is_outlined(box: dict[str, Any]) -> bool:
    return box.get("outlined", isinstance(box.get("segmentation"), list))


def photo_labels(entry: dict[str, Any], classes: int) -> torch.Tensor:
    labels = torch.full((classes,), ABSENT, dtype=torch.int8)
    labels[entry.get("doubtful", [])] = DOUBTFUL
    labels[entry.get("present", [box["category_id"] for box in entry["annotations"]])] = PRESENT
    return labels


def _has_captions(cfg: CfgNode) -> bool:
    register_config_datasets(cfg, cfg.DATASETS.TRAIN)
    return any("captions" in entry for name in cfg.DATASETS.TRAIN for entry in dataset_dicts(name)[:1])
