# Faster R-CNN with the factorized head, on a frozen encoder's stored features.
# capdet_d2/config.py explains the CAPDET keys and holds their defaults.
VERSION: 2
SEED: 0
MODEL:
  META_ARCHITECTURE: StoredFeatureRCNN
  PIXEL_MEAN: [0.0, 0.0, 0.0]
  PIXEL_STD: [1.0, 1.0, 1.0]
  BACKBONE:
    NAME: build_cam_backbone
  ANCHOR_GENERATOR:
    SIZES: [[32, 72, 160, 320]]
    OFFSET: 0.5
  RPN:
    IN_FEATURES: [features]
    IOU_THRESHOLDS: [0.3, 0.6]
    BATCH_SIZE_PER_IMAGE: 128
    PRE_NMS_TOPK_TRAIN: 1500
    POST_NMS_TOPK_TRAIN: 128
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    NAME: FactorizedROIHeads
    IN_FEATURES: [features]
    BATCH_SIZE_PER_IMAGE: 64
    POSITIVE_FRACTION: 0.35
    SCORE_THRESH_TEST: 0.002
    NMS_THRESH_TEST: 0.55
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    FC_DIM: 256
    POOLER_RESOLUTION: 6
    CLS_AGNOSTIC_BBOX_REG: true
INPUT:
  FORMAT: RGB
  # These sizes apply only to models that train on pixels.
  MIN_SIZE_TRAIN: [336]
  MAX_SIZE_TRAIN: 560
  MIN_SIZE_TEST: 336
  MAX_SIZE_TEST: 560
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 4
  MAX_ITER: 0
  BASE_LR: 0.0004
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  CHECKPOINT_PERIOD: 250
CAPDET:
  HEAD:
    POOLER_CONTEXT: 1.5
    SHAPE_PLANES: true
    MAP_BOX_SHARE: 0.75
