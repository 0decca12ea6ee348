# Detectron2's R50-C4 with the factorized head. The other ResNet configs start from this one.
VERSION: 2
SEED: 0
TEST:
  DETECTIONS_PER_IMAGE: 1000
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  # timm's ResNets stride in the 3x3 convolution, and take RGB with ImageNet's statistics.
  WEIGHTS: hub://timm/resnet50.a1_in1k
  RESNETS:
    STRIDE_IN_1X1: false
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  ROI_HEADS:
    NAME: FactorizedRes5ROIHeads
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [480]
  MAX_SIZE_TRAIN: 800
  MIN_SIZE_TEST: 480
  MAX_SIZE_TEST: 800
SOLVER:
  IMS_PER_BATCH: 4
  MAX_ITER: 0
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 200
  CHECKPOINT_PERIOD: 500
CAPDET:
  HEAD:
    # Detectron2's own pooler, and no say for the maps.
    POOLER_CONTEXT: 0.0
    SHAPE_PLANES: false
    MAP_BOX_SHARE: 0.0
  TRAIN:
    EPOCHS: 12.0  # As in Detectron2's 1x schedule.
    MIN_STEPS: 1500
