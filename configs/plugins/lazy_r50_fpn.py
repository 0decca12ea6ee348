"""Detectron2's R50-FPN with the factorized predictor, for its tools/lazyconfig_train_net.py.

Set `dataloader.train.dataset.images`, `.captions` and `.classes`, and `model.roi_heads.num_classes`.
"""

import torch
from detectron2 import model_zoo
from detectron2.config import LazyCall as L
from detectron2.data import build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.solver import WarmupParamScheduler
from fvcore.common.param_scheduler import CosineParamScheduler

from capdet_d2 import PseudoGTMapper
from capdet_d2.engine.lazy import pseudo_box_dicts
from capdet_d2.modeling import FactorizedOutputLayers

model = model_zoo.get_config("common/models/mask_rcnn_fpn.py").model
for key in ("mask_in_features", "mask_pooler", "mask_head"):
    del model.roi_heads[key]
model.roi_heads.box_predictor._target_ = FactorizedOutputLayers
model.roi_heads.num_classes = "???"
# What timm's weights expect.
model.backbone.bottom_up.stages.stride_in_1x1 = False
model.backbone.bottom_up.freeze_at = 2
model.pixel_mean, model.pixel_std, model.input_format = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375], "RGB"

dataloader = {
    "train": L(build_detection_train_loader)(
        dataset=L(pseudo_box_dicts)(images="???", captions=None, classes="???", config="default", overrides=[]),
        mapper=L(PseudoGTMapper)(
            is_train=True,
            num_classes="${model.roi_heads.num_classes}",
            augmentations=[L(T.ResizeShortestEdge)(short_edge_length=480, max_size=800), L(T.RandomFlip)()],
            image_format="RGB",
        ),
        total_batch_size=4,
    )
}

optimizer = model_zoo.get_config("common/optim.py").SGD
del optimizer.momentum
optimizer._target_, optimizer.lr, optimizer.weight_decay = torch.optim.AdamW, 1e-4, 0.05
lr_multiplier = L(WarmupParamScheduler)(
    scheduler=L(CosineParamScheduler)(start_value=1, end_value=0), warmup_factor=0.001, warmup_length=0.05
)

train = model_zoo.get_config("common/train.py").train
train.init_checkpoint, train.max_iter = "hub://timm/resnet50.a1_in1k", 3000
train.device = "cuda" if torch.cuda.is_available() else "cpu"
